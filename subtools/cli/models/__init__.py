"""The tools that get a speaker model, describe it, test it and run it."""
