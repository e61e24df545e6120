"""What each kind of recipe adds to the engine."""
