"""The tools of the four tasks other than speaker recognition."""
