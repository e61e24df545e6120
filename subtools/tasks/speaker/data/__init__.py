"""Preparing a speaker corpus: its parts, its development speakers, and checks of its labels."""
