"""A trained speaker model: its description, its network, extraction of embeddings, and export."""
