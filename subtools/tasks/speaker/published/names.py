"""From a name, as a user gives it, to the directory of a model or of its back end."""

import os
from pathlib import Path

from subtools.backend.backend import MANIFEST
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.model.shipped import CALIBRATIONS, own_backend
from subtools.tasks.speaker.published.cache import is_name, resolve_model
from subtools.tasks.speaker.published.catalogue import catalogue


def resolve_backend(name_or_path: str | os.PathLike[str]) -> Path:
    """A back end's directory, given as itself, as its model's directory, or as its model's name."""
    name, path = os.fspath(name_or_path), Path(name_or_path)
    if name in catalogue() and not path.exists() and (CALIBRATIONS / name).is_dir():
        return CALIBRATIONS / name  # which needs no download
    path = resolve_model(name) if is_name(name) else path
    if (path / MANIFEST).is_file() or not (path / "config" / "model.json").is_file():
        return path
    if backend := own_backend(path):
        return backend
    raise SubtoolsError(f"the model {name} has no back end; fit one with `subtools calibrate` or `train-backend`")
