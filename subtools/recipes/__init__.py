"""What recipes are built from: stages and when they are stale, and the records of runs."""
