"""Phoneme recognition with joint CTC and attention."""
