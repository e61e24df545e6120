"""Kaldi's extended file names: a path, `path:offset`, `command |`, `| command` and `-`."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, cast

from subtools.errors import DataError, SubtoolsError
from subtools.files import absolute
from subtools.files.atomic import atomic_write
from subtools.files.guard import is_named, note_input
from subtools.kaldi.pipes import Patience, WatchedPipe, open_command

# In the environment, so that jobs and loader workers inherit the choice.
ALLOW_PIPES = "SUBTOOLS_ALLOW_PIPES"

_NEVER_AN_OUTPUT = ("utt2spk", "spk2utt", "wav.scp", "segments", "text")  # of scores, trials or archives
_SUFFIXES = re.compile(r"(.*?)(?::(\d{1,18}))?(?:\[([-\d:, ]*)\])?", re.DOTALL | re.ASCII)


class Location(NamedTuple):
    """The value of an scp line, such as `a.ark:17[0:199]`."""

    path: str  # or a command, with its final |
    offset: int | None = None
    ranges: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Location":
        path, _, offset = text.rpartition(":")
        if path and offset.isascii() and offset.isdigit() and len(offset) <= 18:  # the usual form, without a regex
            return cls(path, int(offset))
        if not text.endswith("]"):
            return cls(text)
        match = _SUFFIXES.fullmatch(text)
        assert match
        return cls(match[1], int(match[2]) if match[2] else None, match[3])

    @property
    def is_pipe(self) -> bool:
        return self.path.endswith("|")

    def __str__(self) -> str:
        offset = "" if self.offset is None else f":{self.offset}"
        return self.path + offset + ("" if self.ranges is None else f"[{self.ranges}]")


def absolute_location(text: str) -> str:
    """A location that holds from any directory. A command is left as it is."""
    if text.startswith("/"):
        return text
    location = Location.parse(text)
    return text if location.is_pipe else str(location._replace(path=str(absolute(location.path))))


def check_pipe_allowed(command: str) -> None:
    if os.environ.get(ALLOW_PIPES) == "false":
        raise SubtoolsError(f"refused to run `{command}`: commands in tables are turned off by --allow-pipes false")


def open_file(path: str, offset: int | None = None) -> io.BufferedReader:
    try:
        # A fixed buffer, as that of newer Pythons is larger than a chunk of features.
        stream = cast(io.BufferedReader, open(path, "rb", 8192, opener=_open_without_waiting))  # noqa: SIM115
    except OSError as error:
        relative = "" if os.path.isabs(path) else f" (relative to {os.getcwd()})"
        raise DataError(f"cannot read {path}{relative}: {error.strerror}") from error
    note_input(path)
    try:
        if offset:
            stream.seek(offset)
    except OSError as error:
        stream.close()
        raise DataError(f"cannot go to byte {offset} of {path}: {error.strerror}") from error
    if stream.seekable():
        return stream
    return io.BufferedReader(WatchedPipe(stream, Patience(path, own=is_named(Path(path)))))


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a named pipe would wait, unwatched, for its writer. Only Linux lets the first read wait instead."""
    return os.open(path, flags | os.O_NONBLOCK if sys.platform == "linux" else flags)


@contextmanager
def open_input(location: Location) -> Iterator[io.BufferedReader]:
    """Open what a table names. A command that fails is an error, whatever it wrote first."""
    if location.is_pipe:
        check_pipe_allowed(location.path)
        with open_command(location.path) as stream:
            yield cast(io.BufferedReader, stream)
    else:
        with open_file(location.path, location.offset) as file:
            yield file


@contextmanager
def open_argument(name: str) -> Iterator[io.BufferedReader]:
    """Open what the command line names, where `-` is standard input and a command is the user's own."""
    if name == "-":
        yield cast(io.BufferedReader, sys.stdin.buffer)
    elif name.endswith("|"):
        with open_command(name, own=True) as stream:
            yield cast(io.BufferedReader, stream)
    else:
        with open_input(Location.parse(name)) as file:
            yield file


@contextmanager
def open_output(name: str) -> Iterator[IO[bytes]]:
    if name in ("-", "/dev/stdout"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif name.startswith("|"):
        with open_command(name, reading=False, own=True) as stream:
            yield stream
    elif os.path.basename(name) in _NEVER_AN_OUTPUT and os.path.exists(name):
        raise SubtoolsError(f"refused to overwrite {name}, which is a table of a data directory; check the arguments")
    else:
        with atomic_write(Path(name), binary=True) as stream:
            yield stream
