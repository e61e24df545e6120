"""From a name, as a user gives it, to the directory of a model or of its back end."""

import difflib
import os
import re
from pathlib import Path

from subtools.errors import SubtoolsError
from subtools.tasks.speaker.published.cache import cached_directory, is_name
from subtools.tasks.speaker.published.catalogue import HF, catalogue


def resolve_model(name_or_path: str | os.PathLike[str]) -> Path:
    """The model directory of an existing path, a name from the catalogue, or hf:owner/name[/file][@revision].

    A name is downloaded at its first use. Nothing may write in its directory, which is in the cache.
    """
    name, path = os.fspath(name_or_path), Path(name_or_path)
    if path.exists():
        return path
    if not is_name(name):
        if name == path.name:  # for a longer path, whatever opens it says that it does not exist
            raise SubtoolsError(_unknown(name))
        if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not path.parent.exists():
            raise SubtoolsError(f"{name} does not exist. For a repository on Hugging Face, give {HF}{name}")
        return path
    if not cached_directory(name).exists():
        from subtools.tasks.speaker.published.download import download_model

        download_model(name)
    return cached_directory(name)


def resolve_backend(name_or_path: str | os.PathLike[str]) -> Path:
    """A back end's directory, given as itself, as its model's directory, or as its model's name."""
    from subtools.backend.backend import MANIFEST
    from subtools.tasks.speaker.model.shipped import CALIBRATIONS, own_backend

    name, path = os.fspath(name_or_path), Path(name_or_path)
    if name in catalogue() and not path.exists() and (CALIBRATIONS / name).is_dir():
        return CALIBRATIONS / name  # which needs no download
    path = resolve_model(name) if is_name(name) else path
    if (path / MANIFEST).is_file() or not (path / "config" / "model.json").is_file():
        return path
    if backend := own_backend(path):
        return backend
    raise SubtoolsError(f"the model {name} has no back end; fit one with `subtools calibrate` or `train-backend`")


def _unknown(name: str) -> str:
    near = difflib.get_close_matches(name.lower(), catalogue(), n=1)
    question = f"; did you mean {near[0]}?" if near else "."
    return (
        f"{name} does not exist, and is not the name of a published model{question} Give a name from "
        "`subtools list-models`, or a directory that `subtools train`, `import-model` or `export` has written"
    )
