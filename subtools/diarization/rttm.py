"""RTTM files of speaker turns, and UEM files of the regions to score."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from subtools.arrays import Array
from subtools.diarization.turns import KEEP_TOUCHING, Turn, merged, union
from subtools.errors import SubtoolsError, excerpt
from subtools.files.atomic import write_text
from subtools.files.guard import note_input
from subtools.files.text import fields, read_lines
from subtools.kaldi.tables import c_sorted

Recordings = Mapping[str, Sequence[Turn]]

_LINE = "SPEAKER recording channel onset duration <NA> <NA> speaker <NA> <NA>"
# The format's other kinds of line, which say nothing of turns.
_OTHER_TYPES = {
    *("SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH"),
    *("FILLER", "EDIT", "IP", "SU", "CB", "A/P"),
}


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    """The turns of each recording in a file, or in all the .rttm files below a folder."""
    found: dict[str, list[Turn]] = {}
    for place, words in _rows(path, ".rttm"):
        if words[0].upper() in _OTHER_TYPES:
            continue
        if words[0].upper() != "SPEAKER" or len(words) < 8:
            raise SubtoolsError(f"{place}: expected `{_LINE}`, found {excerpt(' '.join(words))}")
        onset, duration = _seconds(words[3], place), _seconds(words[4], place)
        # Some editors write a name with spaces. It then takes up the fields beyond the ten.
        speaker = "_".join(words[7 : max(8, len(words) - 2)])
        found.setdefault(words[1], []).append(Turn(onset, onset + duration, speaker))
    return {recording: merged(turns, KEEP_TOUCHING) for recording, turns in found.items()}


def read_uem(path: Path) -> dict[str, Array]:
    """Each recording's regions, as [regions, 2], from a file or from all the .uem files below a folder."""
    found: dict[str, list[tuple[float, float]]] = {}
    for place, words in _rows(path, ".uem"):
        if len(words) != 4:
            raise SubtoolsError(f"{place}: expected `recording channel start end`, found {excerpt(' '.join(words))}")
        start, end = _seconds(words[2], place), _seconds(words[3], place)
        if end < start:
            raise SubtoolsError(f"{place}: the region ends at {end:g} s, before its start at {start:g} s")
        found.setdefault(words[0], []).append((start, end))
    return {recording: union(spans) for recording, spans in found.items()}


def _rows(path: Path, suffix: str) -> Iterator[tuple[str, list[str]]]:
    """Yield (file:line, its words) for each line that is not a comment."""
    files = files_below(path, suffix) if path.is_dir() else [path]
    if not files:
        raise SubtoolsError(f"{path} has no {suffix} files")
    for file in files:
        note_input(file)
        for number, line in read_lines(file):
            if not line.startswith((";", "#")):
                yield f"{file}:{number}", fields(line)


def files_below(folder: Path, suffix: str) -> list[Path]:
    """Hidden files and folders, such as backups, are left out."""
    found = (file for file in folder.rglob("*") if file.suffix.lower() == suffix)
    return sorted(file for file in found if not any(part.startswith(".") for part in file.relative_to(folder).parts))


def _seconds(word: str, place: str) -> float:
    try:
        seconds = float(word)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise SubtoolsError(f"{place}: {excerpt(word)} is not a time; expected seconds, finite and not negative")
    return seconds


def rttm_text(recordings: Recordings) -> str:
    """Sorted lines of ten fields. Spaces in a name become underscores, as they would start another field."""
    lines = []
    for recording in c_sorted(recordings):
        for start, end, speaker in merged(Turn(round(a, 3), round(b, 3), who) for a, b, who in recordings[recording]):
            name = "_".join(speaker.split())
            lines.append(f"SPEAKER {recording} 1 {start:.3f} {end - start:.3f} <NA> <NA> {name} <NA> <NA>\n")
    return "".join(lines)


def write_rttm(path: Path, recordings: Recordings) -> None:
    """The path - is the standard output."""
    if str(path) == "-":
        print(rttm_text(recordings), end="")
    else:
        write_text(path, rttm_text(recordings))
