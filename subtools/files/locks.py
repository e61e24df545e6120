"""Locking a directory against other writers."""

import fcntl
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from subtools.files import guard

log = logging.getLogger(__name__)

# Both by process and directory, so that a forked child starts with no locks.
_thread_locks: dict[object, threading.Lock] = {}
_holders: dict[object, int] = {}


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Be the only thread of any subtools process that writes in a directory.

    The lock ends with the process, however it ends. It is lockf's, as flock's (and so the filelock package's) would be
    kept by forked loader workers that outlive a killed parent. lockf does not tell threads apart, so they queue first.
    """
    guard.check_directory(directory, names=())
    directory.mkdir(parents=True, exist_ok=True)
    key = os.getpid(), guard.file_id(directory)
    if _holders.get(key) == threading.get_ident():  # nested: closing a second handle would end the outer lock
        yield
        return
    with _thread_locks.setdefault(key, threading.Lock()), open(directory / ".lock", "w") as handle:
        try:
            fcntl.lockf(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            log.warning("another process is writing in %s; waiting for it to end", directory)
            fcntl.lockf(handle, fcntl.LOCK_EX)
        except OSError:  # some cluster file systems have no locks
            pass
        _holders[key] = threading.get_ident()
        try:
            yield
        finally:
            del _holders[key]
