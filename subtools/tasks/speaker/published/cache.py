"""From a model's name to its directory. A published model is downloaded and imported once, into a shared cache."""

import difflib
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from subtools.errors import SubtoolsError
from subtools.files import absolute
from subtools.files.atomic import new_directory
from subtools.files.locks import locked
from subtools.tasks.speaker.published.catalogue import HF, Release, catalogue

CACHE = "SUBTOOLS_CACHE"

_filling = threading.Lock()  # a lock on a file keeps out other processes only


def resolve_model(name_or_path: str | os.PathLike[str]) -> Path:
    """The model directory of an existing path, a name from the catalogue, or hf:owner/name[/file][@revision].

    A model that is in the cache costs no network and no import of torch. Nothing may write in its directory.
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
        _download(name)
    return cached_directory(name)


def cached_file(release: Release) -> Path:
    """The file of a release that is used as it is published, such as the segmentation model."""
    from subtools.tasks.speaker.published import download

    path = cached_directory(release.name) / release.files[0]
    if path.is_file():
        return path
    try:
        with _turn(release.name) as folder:
            if not path.is_file():  # or another job has fetched it meanwhile
                weights = download.download_release(release, folder)
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(weights, path)
                shutil.rmtree(folder)
    except SubtoolsError as error:
        address = download.url(release, release.files[0])
        raise SubtoolsError(f"{error}. To do without the download, fetch {address} and save it as {path}") from error
    return path


def is_name(name: str) -> bool:
    return name.startswith(HF) or name in catalogue()


def cached_directory(name: str) -> Path:
    """Where the cache has, or would have, the model of this name."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "subtools")
    root = Path(os.environ.get(CACHE) or usual).expanduser()
    return absolute(root) / "models" / re.sub(r"[^\w.@+-]", "--", name)


def keep(name: str, model: Path) -> None:
    """Copy a model directory into the cache, unless the name is there already."""
    with _turn(name):
        if not cached_directory(name).exists():
            copy_model(model, cached_directory(name))


def copy_model(model: Path, out: Path) -> None:
    with new_directory(out) as target:
        shutil.copytree(model, target, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)


def _unknown(name: str) -> str:
    near = difflib.get_close_matches(name.lower(), catalogue(), n=1)
    question = f"; did you mean {near[0]}?" if near else "."
    return (
        f"{name} does not exist, and is not the name of a published model{question} Give a name from "
        "`subtools list-models`, or a directory that `subtools train`, `import-model` or `export` has written"
    )


@contextmanager
def _turn(name: str) -> Iterator[Path]:
    """Be the only one to fill the cache for a name. Gives the folder for its downloads."""
    directory = cached_directory(name)
    folder = directory.parent.with_name("downloads") / directory.name
    try:
        with _filling, locked(folder):
            yield folder / "files"
    except OSError as error:
        raise SubtoolsError(
            f"cannot write {name} to the cache: {error}. To use another folder, name it in {CACHE}"
        ) from error


def _download(name: str) -> None:
    from subtools.tasks.speaker.published import download
    from subtools.tasks.speaker.published.recognition import import_known

    out = cached_directory(name)
    with _turn(name) as folder:
        if out.exists():  # another job has made it meanwhile
            return
        source = download.download(name, folder)
        try:
            if (folder / "config" / "model.json").is_file():  # a repository that holds a model directory of ours
                copy_model(folder, out)
            else:
                import_known(source, out, name)
        finally:
            shutil.rmtree(folder)  # also after a refusal, so that the next try does not meet the same file
