"""Published models by name: the catalogue, their download, and the cache that keeps them."""

from subtools.tasks.speaker.published.names import resolve_backend, resolve_model

__all__ = ["resolve_backend", "resolve_model"]
