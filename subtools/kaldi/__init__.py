"""Kaldi's file formats: tables, archives, option files, trial lists and data directories."""
