"""Locking a directory against other writers."""

import errno
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from subtools.files import guard

log = logging.getLogger(__name__)

_QUIET_WAIT = 1  # seconds
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_thread_locks: dict[tuple[int, Path], threading.RLock] = {}  # by process too, so that a forked child holds none


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Be the only thread of any subtools process that writes in a directory. Blocks may be nested.

    The lock ends with the process, however it ends, and a forked child does not keep it.
    """
    guard.check_directory(directory, names=())
    directory.mkdir(parents=True, exist_ok=True)
    with _acquire(directory):
        yield


def _acquire(directory: Path) -> AbstractContextManager[object]:
    import filelock  # here, as most tools lock nothing and it is slow to import

    file = directory.resolve() / ".lock"
    # A soft lock is a file whose holder may die without removing it.
    lock = filelock.FileLock(file, is_singleton=True, fallback_to_soft=False)
    try:
        return lock.acquire(timeout=_QUIET_WAIT)
    except filelock.Timeout:
        log.warning("another run is writing in %s; waiting for it to end", directory)
        return lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return _thread_locks.setdefault((os.getpid(), file), threading.RLock())  # as on some cluster file systems
