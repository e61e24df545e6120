"""Starting a job as a fork of its tool, which saves each job the start of Python and numpy."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import get_context
from typing import cast

from subtools.errors import SubtoolsError, describe
from subtools.system.processes import end_with_parent

log = logging.getLogger(__name__)


def can_fork() -> bool:
    """Whether this is a tool's own process, in which no library has started threads or chosen their number."""
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1" or "torch" in sys.modules or sys.stderr is not sys.__stderr__:
        return False
    # Python does not know of FFmpeg's threads, for which a fork would wait for ever.
    return os.path.isdir(tasks := "/proc/self/task") and len(os.listdir(tasks)) == 1


class Fork:
    """Runs `call` in a session of its own, with its output in the file `output`.

    It has the methods of `Popen`, so that one loop can watch forks and commands.
    """

    def __init__(self, call: Callable[[], None], output: int, environment: dict[str, str]) -> None:
        ready, announce = os.pipe()
        self._process = get_context("fork").Process(target=_run, args=(call, output, environment, announce))
        self._process.start()
        self.pid = cast(int, self._process.pid)
        os.close(announce)
        os.read(ready, 1)  # until it has its session, a signal to that would miss it
        os.close(ready)

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired("a job", timeout or 0)
        return self._process.exitcode


def _run(call: Callable[[], None], output: int, environment: dict[str, str], announce: int) -> None:
    os.setsid()
    end_with_parent(signal.SIGTERM)
    os.close(announce)
    for number, source in enumerate((os.open(os.devnull, os.O_RDONLY), output, output)):
        os.dup2(source, number)
    os.environ.update(environment)
    try:
        call()
    except (SubtoolsError, OSError) as error:
        log.error("%s", describe(error))
        sys.exit(1)
