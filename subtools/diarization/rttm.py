"""NIST's formats: RTTM for speaker turns, and UEM for the regions to score."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from subtools.diarization.turns import Turn, merged
from subtools.errors import SubtoolsError, excerpt
from subtools.files.atomic import write_text
from subtools.files.text import fields, read_lines
from subtools.kaldi.tables import c_sorted

Recordings = Mapping[str, Sequence[Turn]]

SPEAKER, NOSCORE, NON_LEX, LEXEME, REGION = "SPEAKER", "NOSCORE", "NON-LEX", "LEXEME", "REGION"

_LINE = "SPEAKER recording channel onset duration <NA> <NA> speaker <NA> <NA>"
_IGNORED = {"SPKR-INFO", "SEGMENT", "NO_RT_METADATA", "NON-SPEECH", "FILLER", "EDIT", "IP", "SU", "CB", "A/P"}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\*?")
_NO_VALUE = ("<NA>", "NA", "-")


class Entry(NamedTuple):
    """One line of a turn list, in any format. Its `kind` is a type of RTTM, or REGION for a stretch to score."""

    kind: str
    recording: str
    start: float
    end: float
    speaker: str = ""
    channel: str = "1"
    key: str = ""  # where the format gives each entry an id


def rttm_entries(path: Path) -> Iterator[Entry]:
    """The lines that bear on diarization: turns, and what md-eval leaves out of its score."""
    whole_numbers = set()
    for place, words in _rows(path):
        kind = words[0].upper()
        if kind in _IGNORED:
            continue
        # A number after the duration shows that a space in the recording's name has shifted the fields.
        is_whole = len(words) >= 8 and (kind == LEXEME or not _NUMBER.fullmatch(words[5]))
        if kind not in (SPEAKER, NOSCORE, NON_LEX, LEXEME) or not is_whole:
            raise SubtoolsError(f"{place}: expected `{_LINE}`, found {excerpt(' '.join(words))}")
        if kind != SPEAKER and "<NA>" in (words[3].upper(), words[4].upper()):
            continue
        name, trailing = _speaker_name(words[7:])
        if kind == SPEAKER and trailing and trailing[0].isdecimal():
            whole_numbers.add(trailing[0])
            if len(whole_numbers) > 1:  # `Speaker 1` and `Speaker 2` would become one person
                raise SubtoolsError(
                    f"{place}: {trailing[0]} may be a confidence, or part of the name {name} {trailing[0]}. "
                    f"Write {name}_{trailing[0]} for a name, or {trailing[0]}.0 for a confidence"
                )
        onset, duration = seconds(words[3], place), seconds(words[4], place)
        yield Entry(kind, words[1], onset, onset + duration, name, words[2].lower())


def _speaker_name(words: list[str]) -> tuple[str, list[str]]:
    """Split the end of a line into the name, which may have spaces, and up to two fields after it."""
    length = len(words)
    while length > max(1, len(words) - 2):
        if words[length - 1].upper() not in _NO_VALUE and not _NUMBER.fullmatch(words[length - 1]):
            break
        length -= 1
    return "_".join(words[:length]), words[length:]


def uem_entries(path: Path) -> Iterator[Entry]:
    for place, words in _rows(path):
        if len(words) != 4:
            raise SubtoolsError(f"{place}: expected `recording channel start end`, found {excerpt(' '.join(words))}")
        start, end = seconds(words[2], place), seconds(words[3], place)
        if end < start:
            raise SubtoolsError(f"{place}: the region ends at {end:g} s, before its start at {start:g} s")
        yield Entry(REGION, words[0], start, end, channel=words[1].lower())


def _rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield (file:line, its words) for each line, without comments."""
    for number, line in read_lines(path):
        if not line.startswith((";", "#")):
            yield f"{path}:{number}", list(takewhile(lambda word: not word.startswith(";;"), fields(line)))


def seconds(value: object, place: str) -> float:
    """A time from a file, checked. `place` names its line."""
    time = float(str(value).rstrip("*")) if _NUMBER.fullmatch(str(value)) else math.nan  # RTTM marks a guess with *
    if not 0 <= time < math.inf:
        raise SubtoolsError(f"{place}: {excerpt(str(value))} is not a time; expected seconds, finite and not negative")
    return time


def rttm_text(recordings: Recordings, kind: str = SPEAKER) -> str:
    """Sorted lines of ten fields. Spaces in a name become underscores, as they would start another field."""
    lines = []
    for recording in c_sorted(recordings):
        for start, end, speaker in merged(Turn(round(a, 3), round(b, 3), who) for a, b, who in recordings[recording]):
            name = "_".join(speaker.split())
            lines.append(f"{kind} {recording} 1 {start:.3f} {end - start:.3f} <NA> <NA> {name} <NA> <NA>\n")
    return "".join(lines)


def write_rttm(path: Path, recordings: Recordings) -> None:
    """The path - is the standard output."""
    if str(path) == "-":
        print(rttm_text(recordings), end="")
    else:
        write_text(path, rttm_text(recordings))
