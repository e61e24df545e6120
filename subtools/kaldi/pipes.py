"""Running commands. One that stays silent is named, and at last given up, with all that it started."""

import io
import logging
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from subtools.errors import DataError, SubtoolsError, describe
from subtools.files.atomic import write_text
from subtools.kaldi.decoders import Call, Sounds
from subtools.kaldi.tables import TableCommand, read_rows

log = logging.getLogger(__name__)

# In the environment, so that jobs and loader workers inherit it: seconds of silence, or 0 for no limit.
PIPE_TIMEOUT = "SUBTOOLS_PIPE_TIMEOUT"
USUAL_TIMEOUT = 600
WARN_AFTER = 8.0  # seconds
MAX_PIPE_BYTES = 2**34

_CLOSED_BY_US = (0, -signal.SIGPIPE, 128 + signal.SIGPIPE)
_FFMPEG_CLOSED = (1, 224)  # by version, how FFmpeg ends when its reader has had enough, as `sox ... trim` soon has
_KALDI_FOLDERS = ("src/featbin", "tools/sph2pipe_v2.5", "tools/sph2pipe")  # in $KALDI_ROOT, searched after PATH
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
        if job:  # its tables are copies, whose line numbers mean nothing to the user
            rows = (row for scp in job[1].glob("*.scp") for row in read_rows(scp))
            message = next((f"{key}: {message}" for _, key, value in rows if value == self._source), message)
        elif isinstance(self._source, TableCommand):
            message = f"{self._source.table}:{self._source.line}: {message}"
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


def _status(processes: list[subprocess.Popen[bytes]], calls: list[Call] | None) -> int:
    """A pipeline's first failure. Unlike in a shell each decoder counts, or half a recording could pass as whole."""
    for at, process in enumerate(processes):
        is_early_ffmpeg = calls and at + 1 < len(calls) and calls[at].program == "ffmpeg"
        status = process.poll() or 0
        if status not in _CLOSED_BY_US and not (is_early_ffmpeg and status in _FFMPEG_CLOSED):
            return status
    return 0


def _start(stack: ExitStack, words: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a program that ends when `stack` is closed."""
    process = subprocess.Popen(words, **options)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def _start_calls(stack: ExitStack, calls: list[Call], text: str, **options: Any) -> list[subprocess.Popen[bytes]]:
    """Start decoders, each reading the one before."""
    processes: list[subprocess.Popen[bytes]] = []
    for call in calls:
        words, previous = _words(call, text, stack), processes[-1].stdout if processes else None
        try:
            stdin = stack.enter_context(open(call.stdin, "rb")) if call.stdin else previous  # noqa: SIM115
            processes.append(_start(stack, words, stdin=stdin or subprocess.DEVNULL, stdout=subprocess.PIPE, **options))
        except OSError as error:
            raise DataError(f"`{text}` cannot start: {describe(error)}") from error
        if previous:  # so that a program notices when its reader has gone
            previous.close()
    return processes


@contextmanager
def open_command(
    text: str, calls: list[Call] | None = None, *, reading: bool = True, own: bool = False
) -> Iterator[IO[bytes]]:
    """Read from `command |` or write to `| command`. With `calls`, those run in its place, and no shell reads `text`.

    Only the user's `own` command may use our standard input.
    """
    command = (text[:-1] if reading else text[1:]).strip()
    patience = Patience(text, own=own)
    with ExitStack() as stack:
        stderr = stack.enter_context(tempfile.TemporaryFile())
        # Outside our process group, a command could not use the terminal, as ssh does for a password.
        group = None if own and os.isatty(0) else stack.enter_context(_process_group())
        if calls:
            processes = _start_calls(stack, calls, text, stderr=stderr, process_group=group)
        else:
            source = None if own else subprocess.DEVNULL
            stdin, stdout = (source, subprocess.PIPE) if reading else (subprocess.PIPE, None)
            shell = ["/bin/sh", "-c", command]
            processes = [_start(stack, shell, stdin=stdin, stdout=stdout, stderr=stderr, process_group=group)]
        last = processes[-1]
        stream = io.BufferedReader(WatchedPipe(last.stdout, patience)) if last.stdout else last.stdin
        assert stream

        def close() -> None:
            with suppress(BrokenPipeError):
                stream.close()

        def failure() -> DataError:
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 500))
            said = " ".join(stderr.read().decode(errors="replace").split())
            ended = f"the command `{command}` ended with status {_status(processes, calls)}"
            return DataError(f"{ended}: {said}" if said else ended)

        try:
            yield stream
        except (DataError, BrokenPipeError) as error:
            close()
            # A failed command explains its unreadable output better than the output does.
            if (_has_ended(last, 1) and _status(processes, calls)) or isinstance(error, BrokenPipeError):
                raise failure() from error
            raise
        finally:
            close()
        patience.wait(lambda seconds: all(_has_ended(process, seconds) for process in processes))
        if _status(processes, calls):
            raise failure()


def copy_output(stream: IO[bytes], file: IO[bytes]) -> None:
    """Copy all that a command writes."""
    while block := stream.read(2**20):
        if file.write(block) + file.tell() > MAX_PIPE_BYTES:
            raise DataError(f"the command wrote more than the limit of {MAX_PIPE_BYTES >> 30} GiB")


def _words(call: Call, text: str, stack: ExitStack) -> list[str]:
    """A call's command line. Pipelines among its inputs are run now, into files that last until `stack` is closed."""

    def as_file(source: str | list[Call]) -> str:
        if isinstance(source, str):
            return source
        path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "input.wav")
        with open(path, "wb") as file, open_command(text, source) as stream:
            copy_output(stream, file)
        return path

    words = [_installed(call.program)]
    for word in call.arguments:
        words.append(word.prefix + ",".join(map(as_file, word.inputs)) if isinstance(word, Sounds) else word)
    return words


def _installed(program: str) -> str:
    """The user's own copy of a program. A relative folder of PATH is passed over, as it may be the data's."""
    folders = os.get_exec_path()
    if root := os.environ.get("KALDI_ROOT"):
        folders += [os.path.abspath(os.path.join(root, folder)) for folder in _KALDI_FOLDERS]
    if found := shutil.which(program, path=os.pathsep.join(filter(os.path.isabs, folders))):
        return found
    raise DataError(
        f"{program} is not on PATH; install it, or add its folder to PATH. (A folder that a table gives is not used, "
        "since the program there could have come with the data.)"
    )
