"""From vectors to scores and error rates."""
