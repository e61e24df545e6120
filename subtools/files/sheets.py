"""Rows of cells from a list that a program, a person or a spreadsheet saved."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, tee
from pathlib import Path

from subtools.errors import SubtoolsError, first_few
from subtools.files.guard import note_input
from subtools.files.text import fields, read_lines

log = logging.getLogger(__name__)

Row = tuple[int, list[str]]

_PADDING = " \t\u00a0\u200b"


def read_sheet(
    path: Path,
    *,
    spaces: bool = False,
    separator: str | None = None,
    encoding: str | None = None,
    stray_quotes: bool = False,
) -> Iterator[Row]:
    """Yield (line number, cells) for each row that is not empty or a # comment.

    The separator (tab, semicolon, comma or bar) is detected, unless given. With `spaces`, white space may separate too.
    A quote that is not closed is an error, or with `stray_quotes` part of the text. `encoding` is that of `read_lines`.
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
    for number, row in _separated(path, lines, separator, stray_quotes):
        cells = [_cell(text) for text in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield number, cells


def _separated(path: Path, lines: Iterator[tuple[int, str]], separator: str, stray_quotes: bool) -> Iterator[Row]:
    """Split each line by itself, unless a quoted cell plainly goes on in the next."""
    (lines,) = tee(lines, 1)  # so that a copy can look ahead
    strays = []
    for number, line in lines:
        if '"' not in line:
            yield number, line.split(separator)
            continue
        try:
            cells = next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise SubtoolsError(f"{path}:{number}: {error}; look for a quote that is not closed") from error
        if not cells[-1].endswith("\n"):
            yield number, cells
        elif long_row := _long_row(line, tee(lines)[1], separator, len(cells) - 1):
            for _ in range("".join(long_row).count("\n")):
                next(lines)
            yield number, long_row
        elif stray_quotes:
            strays.append(number)
            yield number, [*cells[:-1], *f'"{cells[-1][:-1]}'.split(separator)]
        else:
            raise SubtoolsError(f"{path}:{number}: a cell runs into the next rows; close its quote")
    if strays:
        log.warning("%s: a quote that is not closed is kept as text, on line %s", path, first_few(strays))


def _long_row(first: str, following: Iterator[tuple[int, str]], separator: str, column: int) -> list[str] | None:
    """The row whose cell in `column` holds line breaks. None if that cell never ends, or what it holds are rows."""
    texts = chain([first + "\n"], (line + "\n" for _, line in following))
    try:
        cells = next(csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
    # In prose a space follows a comma. Between cells none does, unless this file is written so.
    between_cells = re.escape(separator) + ("" if f'{separator} "' in first else "(?! )")
    held = [line for cell in cells for line in cell.split("\n")[1:]]
    return None if any(len(re.findall(between_cells, line)) >= max(column, 1) for line in held) else cells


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
