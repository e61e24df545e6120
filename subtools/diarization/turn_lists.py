"""Reading speaker turns from a file or a folder, in whichever format they come."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from subtools.arrays import Array
from subtools.diarization.rttm import SPEAKER, Entry, rttm_entries, uem_entries
from subtools.diarization.turn_formats import audacity_entries, json_entries
from subtools.diarization.turns import KEEP_TOUCHING, Turn, merged, union
from subtools.errors import SubtoolsError
from subtools.files.guard import note_input
from subtools.files.text import read_lines

FORMATS = "RTTM, Audacity's labels, or a manifest of NeMo or Lhotse"
_LABEL = re.compile(r"[\d.,]+\s+[\d.,]+(\s|$)")
_JSON = (".json", ".jsonl", ".json.gz", ".jsonl.gz")


def read_turns(path: Path) -> dict[str, list[Turn]]:
    """The turns of each recording in a file, or in the files below a folder."""
    return turns_of(read_entries(path))


def read_entries(path: Path) -> list[Entry]:
    """A folder stands for its RTTM files; if it has none, for its JSON files, or else for its text files."""
    files = [path]
    if path.is_dir():
        files = files_below(path, ".rttm") or files_below(path, *_JSON) or files_below(path, ".txt")
    if not files:
        raise SubtoolsError(f"{path} has no list of turns: {FORMATS}")
    for file in files:
        note_input(file)
    return [entry for file in files for entry in _entries(file)]


def read_regions(path: Path) -> list[Entry]:
    """The entries of a UEM file, or of those below a folder."""
    files = files_below(path, ".uem") if path.is_dir() else [path]
    if not files:
        raise SubtoolsError(f"{path} has no .uem files")
    for file in files:
        note_input(file)
    return [entry for file in files for entry in uem_entries(file)]


def _entries(file: Path) -> Iterator[Entry]:
    if is_json(file):
        return json_entries(file)
    return audacity_entries(file) if is_audacity(file) else rttm_entries(file)


def is_json(file: Path) -> bool:
    return file.name.lower().endswith(_JSON)


def is_audacity(file: Path) -> bool:
    """Whether it is a .txt file that starts with two times."""
    return file.suffix.lower() == ".txt" and bool(_LABEL.match(next(read_lines(file), (0, ""))[1]))


def files_below(folder: Path, *suffixes: str) -> list[Path]:
    """Hidden files and folders, such as backups, are left out."""
    found = (file for file in folder.rglob("*") if file.name.lower().endswith(suffixes))
    return sorted(file for file in found if not any(part.startswith(".") for part in file.relative_to(folder).parts))


def turns_of(entries: Sequence[Entry]) -> dict[str, list[Turn]]:
    """Each recording's turns. A name holds within its channel, so `A` on two channels is `A:1` and `A:2`."""
    several, found = multichannel(entries), dict[str, list[Turn]]()
    for entry in entries:
        if entry.kind == SPEAKER:
            name = f"{entry.speaker}:{entry.channel}" if entry.recording in several else entry.speaker
            found.setdefault(entry.recording, []).append(Turn(entry.start, entry.end, name))
    return {recording: merged(turns, KEEP_TOUCHING) for recording, turns in found.items()}


def spans_of(entries: Iterable[Entry], kind: str) -> dict[str, Array]:
    """For each recording, the stretches [spans, 2] that entries of one kind cover."""
    found: dict[str, list[tuple[float, float]]] = {}
    for entry in entries:
        if entry.kind == kind:
            found.setdefault(entry.recording, []).append((entry.start, entry.end))
    return {recording: union(spans) for recording, spans in found.items()}


def multichannel(entries: Iterable[Entry]) -> set[str]:
    """The recordings that have entries on more than one channel."""
    first: dict[str, str] = {}
    return {one.recording for one in entries if first.setdefault(one.recording, one.channel) != one.channel}
