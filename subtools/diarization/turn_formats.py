"""Other tools' turn lists: Audacity's labels, NeMo's manifests, and Lhotse's supervisions and cuts."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from subtools.diarization.rttm import REGION, SPEAKER, Entry, rttm_entries, seconds, uem_entries
from subtools.errors import SubtoolsError, excerpt
from subtools.files.guard import note_input
from subtools.files.text import fields, read_lines, read_text

_UNLABELLED = "speech"  # the speaker of an entry that names none


def recording_id(file: str | Path) -> str:
    """A file's name without its folder and suffix, as one word."""
    return "_".join(Path(file).stem.split()) or "_"


def audacity_entries(path: Path) -> Iterator[Entry]:
    """Lines of `start end label`. The file's name is the recording's."""
    for number, line in read_lines(path):
        if line.startswith("\\"):  # the frequencies of a spectral selection
            continue
        place, words = f"{path}:{number}", fields(line)
        if len(words) < 2:
            raise SubtoolsError(f"{place}: expected Audacity's `start end label`, found {excerpt(line)}")
        start, end = (seconds(word.replace(",", "."), place) for word in words[:2])
        if end < start:
            raise SubtoolsError(f"{place}: the label ends at {end:g} s, before its start at {start:g} s")
        yield Entry(SPEAKER, recording_id(path), start, end, "_".join(words[2:]) or _UNLABELLED)


def json_entries(path: Path) -> Iterator[Entry]:
    """The entries of a manifest of NeMo or of Lhotse, which may be compressed with gzip."""
    listed: set[Path] = set()
    for place, record in _records(path):
        try:
            if "audio_filepath" in record:
                yield from _nemo(record, place, path.parent, listed)
            elif "supervisions" in record or "tracks" in record:
                yield from _lhotse_cut(record, place)
            elif "sources" not in record:  # Lhotse keeps its list of recordings beside that of supervisions
                yield _lhotse_supervision(record, place, record["recording_id"], 0.0)
        except (KeyError, TypeError, ValueError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise SubtoolsError(f"{place}: this is no entry of a NeMo or Lhotse manifest: {fault}") from error


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield (place, object) for JSON lines, for one list of objects, or for one object."""
    try:
        text = gzip.decompress(path.read_bytes()).decode() if path.suffix == ".gz" else read_text(path)
    except (gzip.BadGzipFile, EOFError, UnicodeError) as error:
        raise SubtoolsError(f"{path} is damaged: {error}") from error
    lines = text.split("\n")
    is_one_value = text.lstrip().startswith("[") or lines[0].strip() == "{"
    for number, line in enumerate([text] if is_one_value else lines, 1):
        try:
            value = json.loads(line) if line.strip() else []
        except json.JSONDecodeError as error:
            raise SubtoolsError(f"{path}:{number + error.lineno - 1}: not valid JSON: {error.msg}") from error
        if isinstance(value, list):
            yield from ((f"{path}, entry {at}", record) for at, record in enumerate(value, 1))
        else:
            yield f"{path}:{number}", value


def _nemo(record: dict[str, Any], place: str, folder: Path, listed: set[Path]) -> Iterator[Entry]:
    """A line is one turn, or else points to an RTTM file and says what part of the recording counts."""
    recording, start = recording_id(record["audio_filepath"]), seconds(record.get("offset") or 0, place)
    if not record.get("rttm_filepath"):
        label = record.get("speaker", record.get("label"))
        if label == "infer":
            raise SubtoolsError(f"{place}: this line names audio to diarize, and has no rttm_filepath with its turns")
        end = start + seconds(record["duration"], place)
        yield Entry(SPEAKER, recording, start, end, _name(label), key=str(record.get("uniq_id") or ""))
        return
    for field, entries in (("rttm_filepath", rttm_entries), ("uem_filepath", uem_entries)):
        if name := record.get(field):
            file = Path(name) if Path(name).exists() else folder / name  # NeMo tries both
            if file not in listed:
                listed.add(file)
                note_input(file)
                yield from entries(file)
    if record.get("duration") and not record.get("uem_filepath"):
        yield Entry(REGION, recording, start, start + seconds(record["duration"], place))


def _lhotse_cut(cut: dict[str, Any], place: str) -> Iterator[Entry]:
    """A cut's supervisions, in the time of its recording. A mixed cut is a recording of its own."""
    if "tracks" not in cut:
        for supervision in cut["supervisions"]:
            yield _lhotse_supervision(supervision, place, supervision["recording_id"], cut["start"])
        return
    for track in cut["tracks"]:
        for supervision in track["cut"].get("supervisions", ()):  # padding has none
            yield _lhotse_supervision(supervision, place, cut["id"], track.get("offset", 0.0))


def _lhotse_supervision(supervision: dict[str, Any], place: str, recording: str, offset: float) -> Entry:
    start = round(offset + supervision["start"], 6)  # one that began before its cut has a negative start
    end = seconds(start + seconds(supervision["duration"], place), place)
    name = _name(supervision.get("speaker"))
    return Entry(SPEAKER, "_".join(str(recording).split()), max(start, 0.0), end, name, key=str(supervision["id"]))


def _name(label: object) -> str:
    return _UNLABELLED if label is None else "_".join(str(label).split())
