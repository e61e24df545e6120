"""Published models by name: the catalogue, their download, and the cache that keeps them."""

from subtools.tasks.speaker.published.cache import resolve_model
from subtools.tasks.speaker.published.names import resolve_backend

__all__ = ["resolve_backend", "resolve_model"]
