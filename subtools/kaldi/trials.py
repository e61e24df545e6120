"""Trial and score lists, in the spellings in use. Ids are held once, and pairs as arrays of indexes."""

import logging
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice, repeat
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError, counted, excerpt
from subtools.files.sheets import Row, read_sheet
from subtools.files.text import LEGACY, to_bytes
from subtools.kaldi import plain
from subtools.kaldi.streams import open_output
from subtools.kaldi.trial_columns import LABELS, SPOOF, Columns, Noun, find_columns, parse_label, parse_score, with_side

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pairs:
    """A list of trials or scores, as `read_trials` and `read_scores` give it.

    Row i pairs ids[enroll[i]] with ids[test[i]]. Its value is a score, or a label (1 or 0), or absent.
    """

    ids: list[str]
    enroll: Array
    test: Array
    values: Array | None = None
    sided: bool = False  # the list named the side of each call, which `with_side` has put in the ids

    def __len__(self) -> int:
        return len(self.enroll)

    def name(self, row: int) -> str:
        return f"{self.ids[self.enroll[row]]} {self.ids[self.test[row]]}"

    def subset(self, rows: Array) -> "Pairs":
        values = None if self.values is None else self.values[rows]
        return replace(self, enroll=self.enroll[rows], test=self.test[rows], values=values)

    def positions_in(self, keys: Sequence[str]) -> Array:
        """For each id, its position in `keys`, or -1. An id that is missing as bytes is looked up as Excel meant it."""
        index = dict(zip(keys, count()))
        if self.sided:  # other toolkits write call_A or call-b
            for at, key in enumerate(keys):
                if match := re.fullmatch(r"(.+)[-_:]([abAB])", key):
                    index[with_side(match[1], match[2])] = at
        places = np.fromiter(map(index.get, self.ids, repeat(-1)), np.int64)
        for at in np.flatnonzero(places < 0).tolist():
            if not self.ids[at].isascii():
                places[at] = index.get(to_bytes(self.ids[at]).decode(LEGACY, "replace"), -1)
        return places


def read_trials(path: Path) -> Pairs:
    """Read `a b target`, `1 a b`, `a b` or a challenge's key, with any separator, with or without a header."""
    trials = _read_pairs(path, "label")
    if trials.values is not None and (spoofed := trials.values == SPOOF).any():
        log.warning("%s: %s count as non-targets", path, counted(int(spoofed.sum()), "spoofed trial"))
        trials.values[spoofed] = 0
    return trials


def read_scores(path: Path) -> Pairs:
    """Read `a b score` or `score a b`, perhaps among other columns, with any separator, with or without a header."""
    scores = _read_pairs(path, "score")
    if scores.values is None:
        raise SubtoolsError(f"{path} has no scores; a line is `enroll test score`")
    return scores


def write_trials(name: str | Path, trials: Pairs) -> None:
    _write_pairs(name, trials, lambda labels: np.where(labels, b"target\n", b"nontarget\n"))


def write_scores(name: str | Path, scores: Pairs) -> None:
    _write_pairs(name, scores, plain.decimals)


def _write_pairs(name: str | Path, pairs: Pairs, spell: Callable[[Array], Array]) -> None:
    ids = np.array(to_bytes(" \n".join([*pairs.ids, ""])).split(b"\n"), "S")  # each with a space after it
    with open_output(name) as stream:
        for first in range(0, len(pairs), 2**13):
            rows = slice(first, first + 2**13)
            enroll, test = ids.take(pairs.enroll[rows]), ids.take(pairs.test[rows])
            if pairs.values is None:
                stream.write(_lines(enroll, test, np.full(len(test), b"\n")).replace(b" \n", b"\n"))
            else:
                stream.write(_lines(enroll, test, spell(pairs.values[rows])))


def _lines(*columns: Array) -> bytes:
    """The columns side by side, without the zero bytes that pad them."""
    return np.hstack([column[:, None].view(np.uint8) for column in columns]).tobytes().translate(None, b"\0")


def _read_pairs(path: Path, noun: Noun) -> Pairs:
    rows = read_sheet(path, spaces=True)
    columns, head = find_columns(path, list(islice(rows, 1000)), noun)
    try:
        pairs = _read_plain(path, head[0][1], columns, noun)
    except plain.NotPlain:
        pairs = _read_rows(path, chain(head, rows), columns, noun)
    if noun == "label" and columns.width > 3:
        _check_consistent(path, pairs)
    return pairs


def _check_consistent(path: Path, trials: Pairs) -> None:
    """A pair with both labels shows that a column which was passed over tells two trials apart."""
    if trials.values is None:
        return
    codes, is_target = trials.enroll.astype(np.int64) * len(trials.ids) + trials.test, trials.values == 1
    if (both := np.isin(codes, codes[is_target]) & ~is_target).any():
        raise SubtoolsError(
            f"{path}: the trial {trials.name(int(both.argmax()))} is both a target and a non-target. If a column tells "
            "them apart, head it `side`, or make it part of the test id"
        )


def _read_plain(path: Path, first: list[str], columns: Columns, noun: Noun) -> Pairs:
    """The fast way, for a list with no header and no sides."""
    if columns.has_header or columns.side is not None:
        raise plain.NotPlain
    index: defaultdict[str, int] = defaultdict(count().__next__)
    pairs: list[Array] = []
    values: list[Array] = []
    for block, ends in plain.plain_blocks(path, len(first), 2**25):
        if not pairs and block[: ends[0, -1]].decode().split() != first:  # it was split by something else
            raise plain.NotPlain
        names, places = plain.distinct(plain.column(block, ends, [columns.enroll, columns.test]))
        pairs.append(np.fromiter(map(index.__getitem__, names), np.int32)[places].reshape(2, -1))
        if columns.value is None:
            continue
        cells = plain.column(block, ends, [columns.value])
        try:
            if noun == "score":
                values.append(np.fromiter(map(float, cells.tolist()), np.float64))
            else:
                labels, places = plain.distinct(cells)
                values.append(np.array([LABELS[label.lower()] for label in labels])[places])
        except (KeyError, ValueError):
            raise plain.NotPlain from None
        if not np.isfinite(values[-1]).all():
            raise plain.NotPlain
    enroll, test = np.concatenate(pairs, axis=1)
    return Pairs(list(index), enroll, test, np.concatenate(values) if values else None)


def _read_rows(path: Path, rows: Iterator[Row], columns: Columns, noun: Noun) -> Pairs:
    index: dict[str, int] = {}
    enrolls, tests, values = array("i"), array("i"), array("d")
    width, enroll_at, test_at, value_at, side_at, _ = columns
    needed = max(enroll_at, test_at, value_at or 0, side_at or 0) + 1
    parse = parse_score if noun == "score" else parse_label
    for number, cells in rows:
        if not needed <= len(cells) <= width or not cells[enroll_at] or not cells[test_at]:
            raise SubtoolsError(f"{path}:{number}: expected {width} fields, found {excerpt(' '.join(cells))}")
        if "\n" in cells[enroll_at] or "\n" in cells[test_at]:
            raise SubtoolsError(f"{path}:{number}: an id has a line break; close its quote")
        test = cells[test_at] if side_at is None else with_side(cells[test_at], cells[side_at])
        enrolls.append(index.setdefault(cells[enroll_at], len(index)))
        tests.append(index.setdefault(test, len(index)))
        if value_at is not None:
            value = parse(cells[value_at])
            if value is None or not math.isfinite(value):
                wanted = "a finite number" if noun == "score" else "target or nontarget, or 1 or 0"
                raise SubtoolsError(f"{path}:{number}: {excerpt(cells[value_at])} is not a {noun}; expected {wanted}")
            values.append(value)
    found = None if value_at is None else np.asarray(values)
    return Pairs(list(index), np.asarray(enrolls), np.asarray(tests), found, sided=side_at is not None)
