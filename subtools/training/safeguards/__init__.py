"""What stops a run safely: unreadable examples, NaNs, too large a model, and signals."""
