"""The cache of published models: where each lies, and the lock under which it is filled."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from subtools.errors import SubtoolsError
from subtools.files import cache_directory
from subtools.files.atomic import new_directory
from subtools.files.locks import locked
from subtools.tasks.speaker.published.catalogue import HF, catalogue


def is_name(name: str) -> bool:
    return name.startswith(HF) or name in catalogue()


def cached_directory(name: str) -> Path:
    """Where the cache has, or would have, the model of this name."""
    return cache_directory() / "models" / re.sub(r"[^\w.@+-]", "--", name)


@contextmanager
def filling(name: str) -> Iterator[Path]:
    """Be the only job that fills the cache for a name. Gives the folder for its downloads."""
    folder = cache_directory() / "downloads" / cached_directory(name).name
    try:
        with locked(folder):
            yield folder / "files"
    except OSError as error:
        raise SubtoolsError(
            f"cannot write {name} to the cache: {error}. To use another folder, name it in SUBTOOLS_CACHE"
        ) from error


def keep(name: str, model: Path) -> None:
    """Copy a model directory into the cache, unless the name is there already."""
    with filling(name):
        if not cached_directory(name).exists():
            copy_model(model, cached_directory(name))


def copy_model(model: Path, out: Path) -> None:
    with new_directory(out) as target:
        for entry in model.glob("[!.]*"):
            (shutil.copytree if entry.is_dir() else shutil.copyfile)(entry, target / entry.name)
