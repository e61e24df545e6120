"""The tools that turn x-vectors into scores and error rates."""
