"""Sounds and captions in one space, as in LAION's CLAP."""
