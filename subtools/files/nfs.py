"""Waiting for files that another machine has written."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from subtools.files.atomic import temporary_name


def refresh_listing(directory: Path) -> None:
    """Make NFS forget what it has cached of a directory, by changing it."""
    with suppress(OSError):
        (probe := temporary_name(directory / "probe")).touch()
        probe.unlink()


def wait_for(condition: Callable[[], object], directory: Path, seconds: float) -> bool:
    """Whether `condition` comes true in time, as another machine's files in `directory` show up here."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.2)
        refresh_listing(directory)
    return True
