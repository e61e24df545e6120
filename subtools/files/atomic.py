"""Writing files so that an interruption leaves the old version or the new one, never a part of either."""

import errno
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from subtools.errors import SubtoolsError
from subtools.files import absolute, guard


@contextmanager
def atomic_write(path: Path, *, binary: bool = False, durable: bool = False) -> Iterator[IO[Any]]:
    """Write under a temporary name and rename. `durable` also survives a power cut, at the cost of a sync.

    A tool's declared inputs and outputs are under the guard of `subtools.files.guard`.
    """
    text: dict[str, Any] = {} if binary else {"encoding": "utf-8", "errors": "surrogateescape", "newline": "\n"}
    mode = "wb" if binary else "w"
    if path.is_dir():
        raise SubtoolsError(f"cannot write {path}: it is a directory; give the name of a file")
    # Renaming over a device, a named pipe or the link to a redirected stream would destroy it.
    if str(path).startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file()):
        with open(path, mode, **text) as stream:
            yield stream
        return
    if named := guard.is_named(path):
        guard.refuse_input(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_name(path)
    try:
        with open(temporary, mode, **text) as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        if named:
            guard.replace_named(temporary, path)
        else:
            temporary.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise SubtoolsError(
                f"cannot write {path}: {error.strerror}. Earlier files are whole; free some space and run again"
            ) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text)


@contextmanager
def scratch_directory(beside: Path) -> Iterator[Path]:
    """An empty directory on the file system of `beside`, so that its files can be renamed into place."""
    scratch = temporary_name(absolute(beside))
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def new_directory(path: Path) -> Iterator[Path]:
    """Gives a directory to fill, which becomes `path` only if that goes well. Nothing is ever replaced."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise SubtoolsError(f"{path} exists already; give a new name, or move it away")
    with scratch_directory(path) as scratch:
        yield scratch
        if not path.exists():
            scratch.rename(path)
            return
        for entry in list(scratch.iterdir()):  # it may be the current directory, a link or a mount
            shutil.move(entry, path / entry.name)


def temporary_name(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{threading.get_native_id()}.tmp")


def remove_leftovers(directory: Path) -> None:
    """Remove the temporary files of killed writers. Only for whoever holds the directory's lock."""
    for path in directory.glob(".*.[0-9]*.tmp"):
        if path.is_file():
            path.unlink()
