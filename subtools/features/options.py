"""What the file of an extractor or a speech detector declares its options with."""

from pkgutil import resolve_name
from typing import Any

from subtools.errors import SubtoolsError
from subtools.settings import option

__all__ = ["option", "registry", "require"]


def registry(package: str, places: dict[str, str]) -> dict[str, Any]:
    """The classes that `places` names as `file.Class`, so that adding one takes one line."""
    return {name: resolve_name(f"{package}.{place.replace('.', ':')}") for name, place in places.items()}


def require(condition: bool, message: str) -> None:
    if not condition:
        raise SubtoolsError(message)
