"""The one reader of archives: an entry by its location, or all entries of an `ark:` or `scp:` specifier."""

import gzip
import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from subtools.arrays import Array
from subtools.errors import DataError, SubtoolsError, excerpt
from subtools.files.text import from_bytes
from subtools.kaldi.matrices import parse_ranges, read_array, read_shape, select
from subtools.kaldi.streams import Location, open_argument, open_file, open_input
from subtools.kaldi.tables import TableCommand, read_table

MAX_KEY = 4096  # bytes
# Kaldi's hints about order, flushing and buffering change nothing in the result.
_FLAGS = {"ark", "scp", "t", "b", "f", "nf", "o", "no", "s", "ns", "cs", "ncs", "p", "np", "bg"}

OnError = Callable[[str, DataError], None]


class Specifier(NamedTuple):
    """`ark:FILE`, `scp:FILE`, `ark,t,scp:ARK,SCP` and so on. A bare name is an scp if it ends so, else an archive."""

    ark: str | None
    scp: str | None
    flags: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, text: str) -> "Specifier":
        head, colon, rest = text.partition(":")
        flags = frozenset(flag.strip() for flag in head.split(","))
        names_a_file = "|" in text and os.path.lexists(text)  # as `ark:rm a |` could, from a wildcard
        if not colon or not flags & {"ark", "scp"} or names_a_file:
            return cls(None, text) if text.endswith(".scp") else cls(text, None)
        if unknown := flags - _FLAGS:
            raise SubtoolsError(f"{text}: unknown flag {min(unknown)!r}; write ark:FILE, ark,t:FILE or scp:FILE")
        if {"ark", "scp"} <= flags:
            ark, comma, scp = rest.partition(",")
            if not (ark and comma and scp) or head.index("scp") < head.index("ark"):
                raise SubtoolsError(f"{text}: write ark,scp:ARCHIVE,SCP")
            return cls(ark, scp, flags)
        name = rest.strip() or "-"
        return cls(name, None, flags) if "ark" in flags else cls(None, name, flags)


def read_entry(text: str, rows: range | None = None) -> Array:
    """The matrix or vector at a location such as `a.ark:17[3:5]`; `rows` count from the location's first row."""
    location = Location.parse(text)
    with open_input(text) as stream:
        return _read_at(stream, location, rows)


def entry_shape(text: str) -> tuple[int, ...]:
    location = Location.parse(text)
    if location.is_pipe or location.ranges is not None:
        return read_entry(text).shape
    with open_input(text) as stream:
        try:
            return read_shape(stream)
        except DataError as error:
            raise DataError(f"{location}: {error}") from error


def read_entries(rspecifier: str | Path, on_error: OnError | None = None) -> Iterator[tuple[str, Array]]:
    """Yield (key, array) in file order. An scp's bad entries go to `on_error`; nothing follows one in an ark.

    A string is a specifier as a user typed it, and may be a command. Give any other name as a Path.
    """
    if isinstance(rspecifier, Path) and not rspecifier.exists():
        raise DataError(f"cannot read {rspecifier}: No such file or directory")
    specifier = Specifier.parse(str(rspecifier))
    if specifier.ark and specifier.scp:
        raise SubtoolsError(f"{rspecifier}: read from ark: or from scp:, not from both")
    if specifier.scp:
        yield from read_locations(_read_scp(specifier.scp), on_error)
        return
    with open_argument(specifier.ark or "-") as source:
        is_gzip = source.peek(2).startswith(b"\x1f\x8b")
        stream: io.BufferedReader = io.BufferedReader(gzip.GzipFile(fileobj=source)) if is_gzip else source
        after = "at the start"
        while True:
            try:
                if (key := _read_key(stream)) is None:
                    return
                after = f"at the key {excerpt(key)}"
                array = read_array(stream)
            except (DataError, EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise DataError(f"{specifier.ark}, {after}: {error}") from error
            yield key, array
            after = f"after the key {excerpt(key)}"


def read_locations(table: dict[str, str], on_error: OnError | None = None) -> Iterator[tuple[str, Array]]:
    """Read an scp's entries, keeping an archive open while they lie in it."""
    with ExitStack() as stack:
        path, stream = None, None
        for key, text in table.items():
            location = Location.parse(text)
            try:
                if location.is_pipe or location.offset is None:
                    array = read_entry(text)
                else:
                    if stream is None or path != location.path:
                        stack.close()
                        stream = None
                        path, stream = location.path, stack.enter_context(open_file(location.path))
                    array = _read_at(stream, location, seek=True)
            except DataError as error:
                if on_error is None:
                    raise DataError(f"{key}: {error}") from error
                on_error(key, error)
                continue
            yield key, array


def _read_at(stream: io.BufferedReader, location: Location, rows: range | None = None, *, seek: bool = False) -> Array:
    try:
        if seek:
            stream.seek(location.offset or 0)
        own_rows, columns = parse_ranges(location.ranges)
        if own_rows is not None and rows is not None:
            if rows.stop > len(own_rows):
                raise DataError(f"rows {rows.start}:{rows.stop - 1} are out of range: it has {len(own_rows)} rows")
            rows = own_rows[rows.start : rows.stop]
        return select(read_array(stream, own_rows if rows is None else rows), columns=columns)
    except (DataError, OSError) as error:
        if location.offset and location.path.endswith(".gz"):
            raise DataError(f"{location}: an scp cannot point into a compressed file; unpack it with gunzip") from error
        raise DataError(f"{location}: {error}") from error


def _read_scp(name: str) -> dict[str, str]:
    if os.path.lexists(name) or not (name == "-" or name.endswith("|")):
        return read_table(Path(name))
    with tempfile.NamedTemporaryFile(suffix="-piped.scp") as copy:
        with open_argument(name) as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        table = read_table(Path(copy.name))
    for value in table.values():
        if isinstance(value, TableCommand):
            value.table = Path(name)
    return table


def _read_key(stream: io.BufferedReader) -> str | None:
    key = bytearray()
    while byte := stream.read(1):
        if byte in b" \t" and key:
            return from_bytes(bytes(key).removeprefix(b"\xef\xbb\xbf"))
        if byte.isspace() and not key:
            continue
        if byte < b" " or len(key) == MAX_KEY:
            raise DataError(
                "found no key where one should be; the file is damaged or not an archive. "
                "If it is compressed, read it through a command, such as 'ark:xz -dc FILE |'"
            )
        key += byte
    if key:
        raise DataError("the archive is cut short, inside a key")
    return None
