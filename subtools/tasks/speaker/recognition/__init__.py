"""Decisions about voices: verification, stores of enrolled speakers, and identification."""
