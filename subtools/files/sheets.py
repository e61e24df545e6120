"""Reading rows of cells as a program, a person or a spreadsheet saved them, and writing CSV."""

import csv
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from subtools.errors import DataError, SubtoolsError
from subtools.files.atomic import atomic_write
from subtools.files.guard import note_input
from subtools.files.text import fields, read_lines

Row = tuple[int, list[str]]

_PADDING = " \t\u00a0\u200b"
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def read_sheet(
    path: Path, *, spaces: bool = False, separator: str | None = None, encoding: str | None = None
) -> Iterator[Row]:
    """Yield (line number, cells) for each row that is not empty or a # comment.

    The separator (tab, semicolon, comma or bar) is detected, unless given. With `spaces`, white space may separate too.
    `encoding` is that of `read_lines`.
    """
    note_input(path)
    lines = read_lines(path, strip=False, encoding=encoding)
    head = list(islice(lines, 50))
    if head and (named := re.fullmatch(r'"?sep=(.)"?[,;\t]*', head[0][1].strip(" "), re.IGNORECASE)):
        head, separator = head[1:], named[1]
    else:
        separator = separator or _separator([line for _, line in head if not line.startswith("#")], spaces)
    lines = (row for row in chain(head, lines) if not row[1].startswith("# "))
    if separator == " ":
        for number, line in lines:
            yield number, fields(line.strip(" \t"))
        return
    for number, row in _tsv_rows(lines) if separator == "\t" else _csv_rows(path, lines, separator):
        cells = [_cell(text) for text in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _tsv_rows(lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
    """A line is a row. Corpora such as Common Voice write quotes as text, and Excel puts them around a whole cell."""
    for number, line in lines:
        cells = line.split("\t")
        yield number, [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]


def _csv_rows(path: Path, lines: Iterator[tuple[int, str]], separator: str) -> Iterator[Row]:
    for number, line in lines:
        if '"' not in line:
            yield number, line.split(separator)
            continue
        texts = chain([line], (text for _, text in lines))  # a quoted cell may go on in the next lines
        ended = (text.rstrip(_PADDING) + "\n" for text in texts)
        try:
            yield number, next(csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise SubtoolsError(
                f"{path}:{number}: a cell opens a quote and does not end with one; close its quote, and write a quote "
                "inside it twice"
            ) from error


def write_sheet(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV that is safe to open in a spreadsheet."""
    with atomic_write(path) as stream:
        csv.writer(stream).writerows(map(_written, row) for row in chain([headings], rows))


def _written(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # which a spreadsheet would otherwise run as a formula
    if isinstance(value, bool):
        return str(value).lower()
    return round(value, 4) if isinstance(value, float) else value


def find_file(sheet: Path, cell: str) -> str | None:
    """The file that a cell names: from the current directory, as in Kaldi, or beside the sheet, or in its clips/."""
    written = os.path.expanduser(cell)
    forms = (written, written.replace("\\", "/"))
    names = [*forms, *(unicodedata.normalize(form, forms[1]) for form in ("NFC", "NFD"))]
    for name in dict.fromkeys([*names, os.path.join("clips", written)]):  # as in Common Voice
        if found := [path for path in (name, os.path.join(sheet.parent, name)) if os.path.isfile(path)]:
            if not os.path.samefile(found[0], found[-1]):
                raise DataError(f"{cell} is one file from here and another from {sheet.name}; run from {sheet.parent}")
            return found[0]
    return None


def column_name(cell: str) -> str:
    """A heading without case, punctuation or unit: `Start time (s)` is `starttime`."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", cell.lower())


def parse_number(cell: str) -> float:
    """A number with a decimal point or comma, and either minus sign. Raises ValueError."""
    return float(cell.replace(",", ".").replace("\u2212", "-"))


def _cell(text: str) -> str:
    text = text.strip(_PADDING)
    # ="007" is how exports keep a spreadsheet from reading an id as a number.
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def _separator(lines: list[str], spaces: bool) -> str:
    """The separator that gives the most lines the same number of cells, two or more."""

    def agreement(separator: str) -> int:
        if separator == " ":
            widths = [len(fields(line.strip(" \t"))) for line in lines if not re.search(r'[,;|"]([ \t]|$)', line)]
        else:
            widths = [re.sub(r'"[^"]*"', "", line).count(separator) + 1 for line in lines]
        return max(Counter(width for width in widths if width > 1).values(), default=0)

    return max(" \t;,|" if spaces else "\t;,|", key=agreement)
