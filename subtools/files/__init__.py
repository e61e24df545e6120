"""Reading and writing files safely. This module has what identifies a file: its path and its digest."""

import hashlib
import json
import os
from pathlib import Path


def absolute(path: str | Path) -> Path:
    """An absolute path that keeps symbolic links, which often name a mount that all of a cluster shares."""
    # Dropping "link/.." as text would name another place.
    return Path(path).resolve() if ".." in Path(path).parts else Path(path).absolute()


def cache_directory() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "subtools")
    return absolute(Path(os.environ.get("SUBTOOLS_CACHE") or usual).expanduser())


def digest(value: object) -> str:
    """A short fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]
