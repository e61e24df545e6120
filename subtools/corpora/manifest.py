"""A list of recordings: CSV or TSV as a spreadsheet saves it, or JSON lines."""

import logging
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from subtools.audio.reader import AudioReader
from subtools.corpora.corpus import Corpus, distinct_ids, safe_id, stem
from subtools.corpora.manifest_columns import read_manifest
from subtools.errors import DataError, SubtoolsError, excerpt, first_few
from subtools.files import absolute
from subtools.files.sheets import find_file, parse_number
from subtools.files.text import LEGACY
from subtools.kaldi.segments import parse_channel
from subtools.kaldi.streams import file_location

log = logging.getLogger(__name__)

_PROBED = 20  # rows whose audio is opened to check the unit of the times
_GENDERS = {"m": "m", "male": "m", "f": "f", "female": "f", "male_masculine": "m", "female_feminine": "f"}
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}


@dataclass(frozen=True)
class _Entry:
    """One row, with its audio found and its times parsed."""

    line: int
    cells: dict[str, str]
    speaker: str
    path: str
    channel: int | None
    start: float
    end: float | None

    @property
    def is_part(self) -> bool:
        return self.start > 0 or self.end is not None


class _Size(NamedTuple):
    rate: int
    channels: int
    seconds: float


def read(manifest: Path, encoding: str = LEGACY, columns: Mapping[str, str] | None = None) -> Corpus:
    """Read the columns path and speaker, and optionally channel, start, end, recording, gender and text.

    `columns` gives the manifest's own heading for any of those. `encoding` is used only if the file is not Unicode.
    """
    header, places, rows, unit = read_manifest(manifest, encoding, columns or {})
    corpus, faults = Corpus(), []
    entries: dict[tuple[object, ...], _Entry] = {}
    for line, row in rows:
        if row == header:  # of files that were joined
            continue
        cells = {name: row[at] if at < len(row) else "" for name, at in places.items()}
        try:
            if len(row) > len(header):
                raise DataError(
                    f"it has {len(row)} cells and the header {len(header)}; quote cells that hold the separator"
                )
            if (suffix := os.path.splitext(cells["path"])[1]) and any(
                suffix in cell.partition("\n")[2] for cell in row
            ):
                raise DataError("a cell opens a quote and runs into the next rows; close its quote")
            entry = _entry(manifest, line, cells)
        except FileNotFoundError as error:
            corpus.skipped[f"line-{line}"] = f"{manifest}:{line}: {error}"
        except DataError as error:
            faults.append(f"{manifest}:{line}: {error}")
        else:
            first = entries.setdefault((entry.path, entry.channel or 0, entry.start, entry.end), entry)
            if first is not entry:
                faults.append(f"{manifest}: lines {first.line} and {line} name the same audio; remove one")
    faults += _channel_faults(manifest, list(entries.values()))
    if faults:
        raise SubtoolsError("\n  ".join(faults[:10]) + (f"\n  and {len(faults) - 10} more" if len(faults) > 10 else ""))
    if not entries and not corpus.skipped:
        raise SubtoolsError(f"{manifest} has a header and no rows")
    listed = list(entries.values())
    _fill(corpus, _in_seconds(listed, unit or _find_unit(manifest, listed), corpus.skipped))
    return corpus


def _entry(manifest: Path, line: int, cells: dict[str, str]) -> _Entry:
    for column in ("path", "speaker"):
        if not cells[column] or cells[column].upper() in ("#N/A", "#REF!", "#NAME?", "#VALUE!"):
            raise DataError(f"the {column} is missing" + (f": the cell says {cells[column]}" if cells[column] else ""))
    if re.fullmatch(r"\d[.,]\d+E\+\d+", cells["speaker"]):
        raise DataError(
            f"the speaker {cells['speaker']} is a number that a spreadsheet rounded; save the column as text"
        )
    given = {name: cell for name, cell in cells.items() if cell.lower() not in _NO_VALUE}
    start = _seconds(given.get("start", "0"))
    end = None if given.get("end", "-1") == "-1" else _seconds(given["end"])
    if "start" in cells and "end" not in cells and "duration" in given:
        end = start + _seconds(given["duration"])
    if end is not None and end <= start:
        raise DataError(f"the end, {end:g} s, is not after the start, {start:g} s")
    channel = parse_channel(re.sub(r"[.,]0+$", "", given["channel"])) if "channel" in given else None
    speaker = unicodedata.normalize("NFC", cells["speaker"])
    return _Entry(line, cells, speaker, _locate(manifest, cells["path"]), channel, start, end)


def _seconds(cell: str) -> float:
    """Seconds, or [hours:]minutes:seconds."""
    try:
        parts = [parse_number(part) for part in cell.removesuffix("s").split(":")]
        if len(parts) > 3 or not all(0 <= part < math.inf for part in parts):
            raise ValueError(cell)
    except ValueError:
        raise DataError(f"{excerpt(cell)} is not a time; write seconds, such as 12.5, or h:mm:ss") from None
    return sum(part * 60**place for place, part in enumerate(reversed(parts)))


def _locate(manifest: Path, cell: str) -> str:
    if (path := find_file(manifest, cell)) is None:
        is_absolute = os.path.isabs(os.path.expanduser(cell))
        where = "" if is_absolute else ", neither from the current directory nor from the manifest's"
        raise FileNotFoundError(f"{cell} does not exist{where}")
    return file_location(absolute(path))


def _sizes(entries: list[_Entry]) -> dict[str, _Size]:
    """For each file that can be read. The others are listed when their audio is used."""
    sizes = {}
    with AudioReader() as reader:
        for path in dict.fromkeys(entry.path for entry in entries):
            with suppress(DataError):
                audio = reader.recording(path)
                sizes[path] = _Size(audio.rate, audio.channels, audio.frames / audio.rate)
    return sizes


def _channel_faults(manifest: Path, entries: list[_Entry]) -> list[str]:
    """Channels counted from 1 would give one party the other's speech, so they must not pass as a few skips."""
    highest = max(entries, key=lambda entry: entry.channel or 0, default=None)
    if highest is None or not highest.channel:
        return []
    size = _sizes([highest]).get(highest.path)
    if size is None or highest.channel < size.channels:
        return []
    return [f"{manifest}:{highest.line}: no channel {highest.channel} in {highest.path}; channels count from 0"]


def _find_unit(manifest: Path, entries: list[_Entry]) -> str:
    """Seconds, unless most times lie far past the end of their audio, as SpeechBrain's counts of samples do."""
    parts = [entry for entry in entries if entry.is_part]
    sizes = _sizes(probes := parts[:: len(parts) // _PROBED + 1])
    ends = [(entry, entry.end or entry.start, sizes[entry.path]) for entry in probes if entry.path in sizes]
    late = [(entry, end, size) for entry, end, size in ends if end > 2 * size.seconds + 1]
    if len(late) * 2 <= len(ends):
        return "seconds"
    fit = all(end.is_integer() and end <= (size.seconds + 1) * size.rate for _, end, size in late)
    if fit and any(_must_be_samples(*probe) for probe in late):
        log.info("%s counts its times in samples, which are converted to seconds", manifest)
        return "samples"
    entry, end, size = late[0]
    raise SubtoolsError(
        f"{manifest}:{entry.line}: {end:g} s lies past the end of {entry.path}, which lasts {size.seconds:g} s. If the "
        "times count samples or milliseconds, say so in their headings, as in `start (samples)` or `start (ms)`"
    )


def _must_be_samples(entry: _Entry, end: float, size: _Size) -> bool:
    """Whether the end is too late even for milliseconds, or the column `duration` says so."""
    if end / 1000 > 2 * size.seconds:
        return True
    try:
        return math.isclose(_seconds(entry.cells.get("duration", "")), (end - entry.start) / size.rate, rel_tol=0.02)
    except DataError:
        return False


def _in_seconds(entries: list[_Entry], unit: str, skipped: dict[str, str]) -> list[_Entry]:
    if unit == "seconds":
        return entries
    sizes = _sizes(entries) if unit == "samples" else {}
    converted = []
    for entry in entries:
        if unit == "samples" and entry.path not in sizes:
            skipped[f"line-{entry.line}"] = f"{entry.path} cannot be read, so its samples cannot be counted in seconds"
            continue
        rate = sizes[entry.path].rate if unit == "samples" else 1000
        converted.append(replace(entry, start=entry.start / rate, end=entry.end and entry.end / rate))
    return converted


def _fill(corpus: Corpus, entries: list[_Entry]) -> None:
    speakers = distinct_ids({entry.speaker: entry.speaker for entry in entries})
    recordings = distinct_ids({entry.path: stem(os.path.basename(entry.path)) for entry in entries})
    if alike := [name for name, count in Counter(name.casefold() for name in speakers).items() if count > 1]:
        log.warning("speakers whose names differ only in case are kept apart: %s", first_few(alike))

    def proposed(entry: _Entry) -> str:
        channel = "" if entry.channel is None else f"-ch{entry.channel}"
        end = "end" if entry.end is None else f"{round(entry.end * 1000):08d}"
        times = f"-{round(entry.start * 1000):08d}-{end}" if entry.is_part else ""
        return f"{speakers[entry.speaker]}-{recordings[entry.path]}{channel}{times}"

    keys = distinct_ids({f"line {entry.line}": proposed(entry) for entry in entries})
    corpus.speaker_names = {key: name for name, key in speakers.items()}
    segmented = any(entry.is_part for entry in entries)
    genders = {}
    for entry in entries:
        key, speaker = keys[f"line {entry.line}"], speakers[entry.speaker]
        corpus.utt2spk[key] = speaker
        corpus.table("wav.scp")[recordings[entry.path] if segmented else key] = entry.path
        # A recording may be shared, as a call is; sessions are counted for each speaker.
        session = entry.cells.get("recording") or (entry.cells.get("session") and f"{speaker}-{entry.cells['session']}")
        corpus.table("utt2session")[key] = safe_id(session) if session else recordings[entry.path]
        if segmented:
            channel = "" if entry.channel is None else f" {entry.channel}"
            end = -1 if entry.end is None else entry.end
            corpus.table("segments")[key] = f"{recordings[entry.path]} {entry.start:.10g} {end:.10g}{channel}"
        elif entry.channel is not None:
            corpus.table("utt2channel")[key] = str(entry.channel)
        if "text" in entry.cells:
            corpus.table("text")[key] = " ".join(entry.cells["text"].split())
        if gender := _GENDERS.get(entry.cells.get("gender", "").lower()):
            genders[speaker] = gender
    corpus.set_genders(genders)
