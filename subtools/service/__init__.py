"""The HTTP service of `subtools serve`."""
