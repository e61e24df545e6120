"""The tools that make data directories and their features."""
