"""Runs of a recipe that share a work directory, and wait for each other where they must.

A run holds these locks:
  data     until stage 3, alone: those stages write what all models share
  readers  from stage 3 on, with others: a run waits for them all before it writes the data again
  model.N  from stage 3 on, alone: there is one for each model directory
  results  from stage 5 on, alone: exp/results.json is shared

A recipe is a shell script, and macOS has no flock program. So `subtools stage` takes each lock and leaves it with a
small process, which ends when the recipe's shell has ended in any way.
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
        with _open(record, "data") as data:
            if data.read() == _owner():  # no one can begin to write between these two steps
                with _open(record, "readers") as readers:
                    _wait(readers, fcntl.LOCK_SH, "is writing the data", record)
                    _keep(readers)
                data.truncate(0)
        if model:
            _take(record, f"model.{model}", "has the same model directory")
        if number >= _SCORING:
            _take(record, "results", "is writing its results")


def wait_for_readers(record: Path) -> None:
    """Before a stage writes what all models share, wait for the runs that train or test on it."""
    number, _ = _stage_of(record)
    if number is not None and number < _TRAINING:
        with suppress(OSError), _open(record, "readers") as readers:
            _wait(readers, fcntl.LOCK_EX, "still needs the data as it is", record)


def _stage_of(record: Path) -> tuple[int | None, str]:
    """The number and model of a running recipe's `<stage>.json` or `<stage>.<model>.json`. Else no number."""
    number, _, model = record.stem.partition(".")
    is_stage = _RECIPE_PID in os.environ and number.removeprefix("-").isdecimal()
    return int(number) if is_stage else None, model


def _owner() -> str:
    """Names this run. Containers may share a host name and a process id, but not its namespace."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    return f"{socket.gethostname()} {namespace} {os.environ[_RECIPE_PID]}"


def _open(record: Path, name: str) -> IO[str]:
    (folder := record.parent / ".locks").mkdir(parents=True, exist_ok=True)
    return open(os.open(folder / name, os.O_RDWR | os.O_CREAT, 0o666), "r+")


def _take(record: Path, name: str, doing: str) -> None:
    with _open(record, name) as lock:
        if not _try(lock, fcntl.LOCK_EX):
            if lock.read() == _owner():  # since an earlier stage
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
    """Hand a lock to a keeper. flock belongs to the open file, which the keeper gets as its standard input."""
    words = [sys.executable, "-I", "-S", __file__, os.environ[_RECIPE_PID], str(os.fstat(lock.fileno()).st_size)]
    quiet = subprocess.DEVNULL
    subprocess.Popen(words, stdin=lock, stdout=quiet, stderr=quiet, cwd="/", start_new_session=True)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    with suppress(OSError):  # it has ended, and its parent has not asked yet
        return b"\nState:\tZ" not in Path(f"/proc/{pid}/status").read_bytes()
    return True


if __name__ == "__main__":  # the keeper; emptying a lock's file tells it to let go early
    while _is_running(int(sys.argv[1])) and os.fstat(0).st_size >= int(sys.argv[2]):
        time.sleep(0.1)
