"""Runs of a recipe that share a work directory, and wait for each other where they must.

A run holds these locks:
  data     until stage 3, alone: those stages write what all models share
  readers  from stage 3 on, with others: a run waits for them all before it writes the data again
  model.N  from stage 3 on, alone: there is one for each model directory
  results  from stage 5 on, alone: exp/results.json is shared

These locks must outlive `subtools stage`, and end with the recipe's shell even after `kill -9`. filelock's end with
the process that took them, and a recipe's own copy of utils/recipe.sh cannot be made to hold one. So each is an flock,
which is handed to `lock_keeper`.
"""

import fcntl
import logging
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from subtools.recipes import lock_keeper

log = logging.getLogger(__name__)

_RECIPE_PID = "SUBTOOLS_RECIPE_PID"
_TRAINING, _SCORING = 3, 5
_QUIET_WAIT = 2  # seconds, in which the keepers of a run that has just ended let go


def wait_for_turn(record: Path) -> None:
    """Take the locks that the stage of `record` needs, until its recipe ends. Outside a recipe there are none."""
    number, model = _stage_of(record)
    if number is None:
        return
    with suppress(OSError):  # a directory that we may only read, or a file system without locks
        if number < _TRAINING:
            _take(record, "data", "is preparing the data")
            return
        _swap_data_for_readers(record)
        if model:
            _take(record, f"model.{model}", "has the same model directory")
        if number >= _SCORING:
            _take(record, "results", "is writing its results")


def _swap_data_for_readers(record: Path) -> None:
    """Become a reader before letting go of the data, so that no other run can begin to write in between."""
    with _open(record, "data") as data:
        if data.read() == _owner():
            with _open(record, "readers") as readers:
                _wait(readers, fcntl.LOCK_SH, "is writing the data", record)
                _keep(readers)
            data.truncate(0)  # its keeper lets go


def wait_for_readers(record: Path) -> None:
    """Before a stage writes what all models share, wait for the runs that train or test on it."""
    number, _ = _stage_of(record)
    if number is not None and number < _TRAINING:
        with suppress(OSError), _open(record, "readers") as readers:
            _wait(readers, fcntl.LOCK_EX, "still needs the data as it is", record)


def _stage_of(record: Path) -> tuple[int | None, str]:
    """The stage's number and model, from `<stage>.json` or `<stage>.<model>.json`. Outside a recipe, no number."""
    number, _, model = record.stem.partition(".")
    is_stage = _RECIPE_PID in os.environ and number.removeprefix("-").isdecimal()
    return int(number) if is_stage else None, model


def _owner() -> str:
    """A name for this run. It includes the namespace, as containers may share a host name and a process id."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return f"{socket.gethostname()} {namespace} {os.environ[_RECIPE_PID]}"


def _open(record: Path, name: str) -> IO[str]:
    (folder := record.parent / ".locks").mkdir(parents=True, exist_ok=True)
    return open(os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o666), "r+")


def _take(record: Path, name: str, doing: str) -> None:
    """Lock `name` for this run alone, and write the run's name in it. `doing` describes another holder."""
    with _open(record, name) as lock:
        if not _try(lock, fcntl.LOCK_EX):
            if lock.read() == _owner():  # this run has held it since an earlier stage
                return
            _wait(lock, fcntl.LOCK_EX, doing, record)
        lock.seek(0)
        lock.truncate()
        lock.write(_owner())
        lock.flush()
        _keep(lock)


def _try(lock: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(lock, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait(lock: IO[str], kind: int, doing: str, record: Path) -> None:
    deadline = time.monotonic() + _QUIET_WAIT
    while not _try(lock, kind):
        if time.monotonic() > deadline:
            log.warning("another run in %s %s; waiting for it", record.parent.parent, doing)
            fcntl.flock(lock, kind)
        time.sleep(0.05)


def _keep(lock: IO[str]) -> None:
    """Hand a lock to a keeper. An flock belongs to the open file, which the keeper gets as its standard input."""
    size, quiet = os.fstat(lock.fileno()).st_size, subprocess.DEVNULL
    command = [sys.executable, "-I", "-S", lock_keeper.__file__, os.environ[_RECIPE_PID], str(size)]
    subprocess.Popen(command, stdin=lock, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True)
