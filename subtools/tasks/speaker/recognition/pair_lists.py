"""A list of pairs of recordings to verify, and the sheet of their results."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from subtools.errors import SubtoolsError
from subtools.files.sheets import find_file, read_sheet, write_sheet
from subtools.kaldi.datadir import AUDIO_SUFFIXES
from subtools.tasks.speaker.recognition.verification import Comparison

_COLUMNS = ("same_speaker", "score", "llr", "threshold", "speech_a", "speech_b", "reason")


class Pair(NamedTuple):
    written: tuple[str, str]  # as the list has them
    files: tuple[str, str]


def read_pairs(path: Path, encoding: str) -> list[Pair]:
    """Read the two columns that name audio files. Headings and other columns, such as labels, are passed over."""
    rows = list(read_sheet(path, encoding=encoding))
    if all(len(cells) < 2 for _, cells in rows):  # not first, as names of files may hold spaces
        rows = list(read_sheet(path, spaces=True, encoding=encoding))
    audio = [tuple(at for at, cell in enumerate(cells) if _is_audio(path, cell)) for _, cells in rows]
    usual = Counter(columns for columns in audio if columns).most_common(1)
    if not usual or len(usual[0][0]) != 2:
        raise SubtoolsError(f"{path} must name two audio files in each row, as in `ann1.wav,ann2.wav`")
    (first, second), pairs = usual[0][0], list[Pair]()
    for (line, cells), columns in zip(rows, audio, strict=True):
        if not columns and (not pairs or cells == rows[0][1]):
            continue
        if len(cells) <= second or not (cells[first] and cells[second]):
            raise SubtoolsError(f"{path}:{line}: expected audio files in the columns {first + 1} and {second + 1}")
        a, b = cells[first], cells[second]
        pairs.append(Pair((a, b), (find_file(path, a) or a, find_file(path, b) or b)))
    return pairs


def _is_audio(sheet: Path, cell: str) -> bool:
    return os.path.splitext(cell)[1].lower() in AUDIO_SUFFIXES or bool(find_file(sheet, cell))


def write_results(path: Path, pairs: Sequence[Pair], results: Sequence[Comparison]) -> None:
    rows = (
        [*pair.written, *(getattr(result, name) for name in _COLUMNS)]
        for pair, result in zip(pairs, results, strict=True)
    )
    write_sheet(path, ["a", "b", *_COLUMNS], rows)
