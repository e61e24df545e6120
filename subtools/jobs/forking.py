"""Starting a job as a fork of its tool, which saves each job the start of Python and numpy."""

import logging
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from subtools.errors import SubtoolsError, describe
from subtools.jobs.processes import end_with_parent, safe_to_fork

log = logging.getLogger(__name__)


def can_fork() -> bool:
    """Only a tool's own process, before any library has started threads or chosen how many."""
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1" or "torch" in sys.modules or sys.stderr is not sys.__stderr__:
        return False
    # Python does not know of FFmpeg's threads, for which a fork would wait for ever.
    return os.path.isdir(tasks := "/proc/self/task") and len(os.listdir(tasks)) == 1


class Fork:
    """Runs `call` in a session of its own, with its output in the file `output`. It is watched like a Popen."""

    def __init__(self, call: Callable[[], None], output: int, environment: dict[str, str]) -> None:
        sys.stdout.flush()
        ready, announce = os.pipe()
        self._status: int | None = None
        with safe_to_fork():
            self.pid = os.fork()
            if self.pid == 0:
                _run(call, output, environment, announce)
        os.close(announce)
        os.read(ready, 1)  # until it has its session, a signal to that would miss it
        os.close(ready)

    def poll(self) -> int | None:
        if self._status is None and (found := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._status = os.waitstatus_to_exitcode(found[1])
        return self._status

    def wait(self, timeout: float = float("inf")) -> int:
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("a job", timeout)
            time.sleep(0.01)
        return status


def _run(call: Callable[[], None], output: int, environment: dict[str, str], announce: int) -> NoReturn:
    status = 1
    try:
        os.setsid()
        end_with_parent(signal.SIGTERM)
        os.close(announce)
        for number, source in enumerate((os.open(os.devnull, os.O_RDONLY), output, output)):
            os.dup2(source, number)
        os.environ.update(environment)
        call()
        status = 0
    except (SubtoolsError, OSError) as error:
        log.error("%s", describe(error))
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # the tool's own clean-up is not for a job to run
