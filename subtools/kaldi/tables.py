"""Kaldi tables: one `key value` line per key, in C order."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from subtools.errors import SubtoolsError, excerpt
from subtools.files.atomic import atomic_write
from subtools.files.guard import note_input
from subtools.files.text import fields, read_lines, to_bytes
from subtools.kaldi.plain import NotPlain, plain_blocks


class TableCommand(str):
    """A table's value that may be a command. It knows its place, so that a refusal anywhere can name the line."""

    __slots__ = ("line", "table")
    line: int
    table: Path


def read_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield (line number, key, rest of the line), with no checks."""
    note_input(path)
    for number, line in read_lines(path):
        parts = fields(line, 1)
        value = parts[1] if len(parts) == 2 else ""
        if "|" in value:
            value = TableCommand(value)
            value.table, value.line = path, number
        yield number, parts[0], value


def read_table(path: Path, *, allow_empty: bool = False, one_word: bool = False) -> dict[str, str]:
    """Read a table in file order. `allow_empty` admits a key alone; `one_word` refuses a value with spaces."""
    note_input(path)
    with suppress(NotPlain, OSError):
        return _read_plain(path)
    table: dict[str, str] = {}
    for number, key, value in read_rows(path):
        if key in table:
            first = next((line for line, other, _ in read_rows(path) if other == key), "?")
            raise SubtoolsError(
                f"{path}: the key {key} is on lines {first} and {number}; remove one, or run `subtools fix-data`"
            )
        if not value and not allow_empty:
            raise SubtoolsError(f"{path}:{number}: {excerpt(key)} has no value; a line is `key value`, with a space")
        if one_word and (" " in value or "\t" in value):
            raise SubtoolsError(f"{path}:{number}: expected one word after {key}, found {excerpt(value)}")
        table[key] = value
    return table


def _read_plain(path: Path) -> dict[str, str]:
    table: dict[str, str] = {}
    lines = 0
    for block, ends in plain_blocks(path, 2):
        words = block.decode().split()
        table.update(zip(words[::2], words[1::2], strict=True))
        lines += len(ends)
        if len(table) < lines or b"|" in block:  # a repeated key, or a command
            raise NotPlain
    return table


def c_sorted(keys: Iterable[str]) -> list[str]:
    """Sort as `LC_ALL=C sort` does, by bytes."""
    ordered = list(keys)
    ordered.sort(key=None if all(map(str.isascii, ordered)) else to_bytes)
    return ordered


def write_rows(path: Path, rows: Iterable[tuple[str, object]]) -> None:
    """Write rows in the order given."""
    with atomic_write(path) as stream:
        for key, value in rows:
            line = f"{key} {value}" if value != "" else key
            if "\n" in line or "\r" in line:
                raise SubtoolsError(f"{path.name} cannot hold {excerpt(line)}, which has a line break; rename it")
            stream.write(line + "\n")


def write_table(path: Path, table: Mapping[str, object]) -> None:
    write_rows(path, ((key, table[key]) for key in c_sorted(table)))
