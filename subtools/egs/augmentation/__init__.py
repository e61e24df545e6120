"""Augmentation: of each chunk as it is loaded, and of whole data directories beforehand."""
