"""Kaldi's extended file names: a path, `path:offset`, `command |`, `| command` and `-`."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple, cast

from subtools.errors import DataError, SubtoolsError, excerpt
from subtools.files import absolute
from subtools.files.atomic import atomic_write
from subtools.files.guard import is_named, note_input
from subtools.kaldi.decoders import Call, NotADecoder, parse_pipeline
from subtools.kaldi.pipes import Patience, WatchedPipe, open_command
from subtools.kaldi.tables import TableCommand

# Which commands a table may run: "true" for all, "false" for none; otherwise the usual decoders.
# It is in the environment, so that jobs and loader workers inherit the choice.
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
        return self.offset is None and self.path.endswith("|")

    def __str__(self) -> str:
        offset = "" if self.offset is None else f":{self.offset}"
        return self.path + offset + ("" if self.ranges is None else f"[{self.ranges}]")


def file_location(path: str | Path) -> str:
    """A whole file as a table's value. A name that would read as a command, an offset or a range gets the offset 0."""
    name = str(path)
    return f"{name}:0" if name.endswith(("|", "]", " ", "\t")) or Location.parse(name).offset is not None else name


def absolute_location(text: str) -> str:
    """A location that holds from any directory. A command is left as it is."""
    if text.startswith("/") or (location := Location.parse(text)).is_pipe:
        return text
    path = str(absolute(location.path))
    return str(location._replace(path=file_location(path) if path.endswith("|") and location.offset is None else path))


def check_commands(values: Iterable[str], where: str = "") -> None:
    """Refuse any of a table's values that may not run. `where` is their place, unless they know it."""
    for value in values:
        if "|" in value and Location.parse(value).is_pipe:
            _allowed_calls(value, where)


def _allowed_calls(value: str, where: str = "") -> list[Call] | None:
    """The decoders that a table's command calls, or None if the user lets a shell run it."""
    allowed = os.environ.get(ALLOW_PIPES)
    if allowed == "true":
        return None
    if allowed == "false":
        reason = "commands in tables are turned off by --allow-pipes false"
    else:
        try:
            return parse_pipeline(Location.parse(value).path)
        except NotADecoder as error:
            reason = f"{error}. If you trust this table, give --allow-pipes true, or set {ALLOW_PIPES}=true"
    if not where and isinstance(value, TableCommand):
        where = f"{value.table}:{value.line}"
    message = f"refused to run {excerpt(value, 200)}: {reason}"
    raise SubtoolsError(f"{where}: {message}" if where else message)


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
def open_input(value: str) -> Iterator[io.BufferedReader]:
    """Open what a table's value names. A command that fails is an error, whatever it wrote first."""
    location = Location.parse(value)
    if location.is_pipe:
        with open_command(location.path, _allowed_calls(value)) as stream:
            yield cast(io.BufferedReader, stream)
    else:
        with open_file(location.path, location.offset) as file:
            yield file


@contextmanager
def open_argument(name: str) -> Iterator[io.BufferedReader]:
    """Open what the user typed, where `-` is standard input. The name of a file is never a command."""
    if name == "-":
        yield cast(io.BufferedReader, sys.stdin.buffer)
    elif os.path.lexists(name):
        with open_file(name) as file:
            yield file
    elif name.endswith("|"):
        with open_command(name, own=True) as stream:
            yield cast(io.BufferedReader, stream)
    else:
        with open_input(name) as file:
            yield file


@contextmanager
def open_output(name: str | Path) -> Iterator[IO[bytes]]:
    """Open a file, or `-` or `| command` as the user typed them. A Path is never a command."""
    if str(name) in ("-", "/dev/stdout"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif isinstance(name, str) and name.startswith("|") and not os.path.lexists(name):
        with open_command(name, reading=False, own=True) as stream:
            yield stream
    elif os.path.basename(name) in _NEVER_AN_OUTPUT and os.path.exists(name):
        raise SubtoolsError(f"refused to overwrite {name}, which is a table of a data directory; check the arguments")
    else:
        with atomic_write(Path(name), binary=True) as stream:
            yield stream
