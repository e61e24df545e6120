"""Aligning a table's columns, for the terminal."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], *, numbers: bool = False) -> list[str]:
    """A table as lines of text. With `numbers`, all columns but the first are aligned to the right.

    The last cell of a short row is a message, which does not widen its column.
    """
    columns = len(rows[0])
    measured = [row if len(row) == columns else row[:-1] for row in rows]
    first, *widths = [max(len(row[at]) for row in measured if at < len(row)) for at in range(columns)]
    justify = str.rjust if numbers else str.ljust
    return ["  ".join([name.ljust(first), *map(justify, cells, widths)]).rstrip() for name, *cells in rows]
