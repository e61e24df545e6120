"""Pipes to shell commands. One that stays silent is named, and at last given up, with all that it started."""

import io
import logging
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from subtools.errors import DataError, SubtoolsError
from subtools.files.atomic import write_text
from subtools.files.guard import named_scps
from subtools.kaldi.tables import read_rows

log = logging.getLogger(__name__)

# In the environment, so that jobs and loader workers inherit it: seconds of silence, or 0 for no limit.
PIPE_TIMEOUT = "SUBTOOLS_PIPE_TIMEOUT"
USUAL_TIMEOUT = 600
WARN_AFTER = 8.0  # seconds

_CLOSED_BY_US = (0, -signal.SIGPIPE, 128 + signal.SIGPIPE)
_job: ContextVar[tuple[Path, Path] | None] = ContextVar("job", default=None)


def report_silence_to(notice: Path, tables: Path) -> None:
    """In a job: find a silent pipe's utterance among `tables`, and leave the warning in `notice` for the tool."""
    _job.set((notice, tables))


class Patience:
    """Waits for a pipe. A table's pipe is given up after the timeout; the user's `own` only draws a warning."""

    def __init__(self, source: str, *, own: bool) -> None:
        self._source, self._limit = source, 0.0 if own else _timeout()

    def wait(self, ready: Callable[[float], object]) -> None:
        """`ready` waits for at most the seconds that it is given, and says whether the wait is over."""
        started, warned = time.monotonic(), False
        while not ready(min(WARN_AFTER, self._limit or WARN_AFTER)):
            silent = time.monotonic() - started
            if self._limit and silent >= self._limit:
                raise DataError(
                    f"`{self._source}` was silent for {self._limit:g} s and was given up. If it is only slow, "
                    f"set {PIPE_TIMEOUT} to more seconds"
                )
            if not warned:
                self._warn(silent)
                warned = True

    def _warn(self, seconds: float) -> None:
        job = _job.get()
        message = f"`{self._source}` has been silent for {seconds:.0f} s; still waiting"
        if self._limit:
            message += f", up to {self._limit:g} s ({PIPE_TIMEOUT})"
        rows = (row for scp in (job[1].glob("*.scp") if job else named_scps()) for row in read_rows(scp))
        with suppress(SubtoolsError, StopIteration):
            message = next(key for _, key, value in rows if value == self._source) + ": " + message
        log.warning("%s", message)
        if job:
            write_text(job[0], message)


def _timeout() -> float:
    text = os.environ.get(PIPE_TIMEOUT) or str(USUAL_TIMEOUT)
    if not text.replace(".", "", 1).isdecimal():
        raise SubtoolsError(f"{PIPE_TIMEOUT} must be a number of seconds, or 0 for no limit, not {text!r}")
    return float(text)


class WatchedPipe(io.RawIOBase):
    """The reading end of a pipe, on which each wait for data goes through a `Patience`."""

    def __init__(self, pipe: IO[bytes], patience: Patience) -> None:
        self._pipe, self._patience, self._poll = pipe, patience, select.poll()
        self._poll.register(pipe, select.POLLIN)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._patience.wait(lambda seconds: self._poll.poll(1000 * seconds))
        return os.readv(self._pipe.fileno(), [buffer])

    def close(self) -> None:
        self._pipe.close()
        super().close()


@contextmanager
def _process_group() -> Iterator[int]:
    """A process group that is killed when the block ends, or when this process does, even by SIGKILL."""
    with subprocess.Popen("read _; kill -9 0", shell=True, stdin=subprocess.PIPE, process_group=0) as keeper:
        try:
            yield keeper.pid
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(keeper.pid, signal.SIGKILL)


def _has_ended(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


@contextmanager
def open_command(text: str, *, reading: bool = True, own: bool = False) -> Iterator[IO[bytes]]:
    """Read from `command |` or write to `| command`. Only the user's `own` command may use our standard input."""
    command = (text[:-1] if reading else text[1:]).strip()
    patience = Patience(text, own=own)
    with ExitStack() as stack:
        stderr = stack.enter_context(tempfile.TemporaryFile())
        # Outside our process group, a command could not use the terminal, as ssh does for a password.
        group = None if own and os.isatty(0) else stack.enter_context(_process_group())
        source = None if own else subprocess.DEVNULL
        stdin, stdout = (source, subprocess.PIPE) if reading else (subprocess.PIPE, None)
        process = subprocess.Popen(command, shell=True, stdin=stdin, stdout=stdout, stderr=stderr, process_group=group)
        stack.callback(process.wait)
        stack.callback(process.kill)
        stream = io.BufferedReader(WatchedPipe(process.stdout, patience)) if process.stdout else process.stdin
        assert stream

        def close() -> None:
            with suppress(BrokenPipeError):
                stream.close()

        def failure() -> DataError:
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 500))
            said = " ".join(stderr.read().decode(errors="replace").split())
            ended = f"the command `{command}` ended with status {process.returncode or 0}"
            return DataError(f"{ended}: {said}" if said else ended)

        try:
            yield stream
        except (DataError, BrokenPipeError) as error:
            close()
            # A failed command explains its unreadable output better than the output does.
            failed = _has_ended(process, 1) and process.returncode not in _CLOSED_BY_US
            if failed or isinstance(error, BrokenPipeError):
                raise failure() from error
            raise
        finally:
            close()
        patience.wait(lambda seconds: _has_ended(process, seconds))
        if process.returncode not in _CLOSED_BY_US:
            raise failure()
