"""Training examples: chunk tables, their order and their loading."""
