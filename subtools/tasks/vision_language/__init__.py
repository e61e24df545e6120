"""Grounding and retrieval on precomputed image regions, in the design of ViLBERT."""
