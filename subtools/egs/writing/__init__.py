"""Stages 1 and 2 of a speaker recipe: filtering a data directory, and writing its egs."""
