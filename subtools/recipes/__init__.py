"""What recipes are built on: stages and their staleness, records of runs, `new-recipe` and `repeat-run`."""
