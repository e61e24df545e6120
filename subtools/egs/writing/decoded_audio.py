"""Audio that is slow to read a chunk of, decoded once into archives of 16-bit WAV, which are read by position."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from subtools.audio.effects import unclipped
from subtools.audio.reader import AudioReader, Clip, ClipTable
from subtools.errors import DataError, counted
from subtools.features.frontend import Frontend
from subtools.files import absolute, digest
from subtools.jobs.named_files import files_at, snapshot
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.streams import Location, absolute_location
from subtools.kaldi.tables import read_table, write_table
from subtools.kaldi.writer import Wave

log = logging.getLogger(__name__)

_INDEX = "index"  # in each run's folder: from a clip's fingerprint to its place in data/
# A reader can seek in these. Any other file is decoded whole, for whatever part of it.
_SEEKABLE = (".wav", ".flac", ".sph", ".aif", ".aiff", ".au", ".caf", ".w64", ".rf64")


class DecodeWorker(Worker):
    name = "decode-audio"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        self._rate, self._clips = params["rate"], ClipTable(data, params["channel"])
        self._reader = AudioReader(self._rate)
        self.notes = self._reader.notes

    def __call__(self, key: str) -> Outputs:
        samples = self._reader.read(self._clips[key])
        if not len(samples):
            raise DataError("it has no samples")
        return {"wav.scp": Wave(self._rate, unclipped(samples))}


def decode_once(
    data: DataDir, keys: Iterable[str], folder: Path, frontend: Frontend, jobs: JobOptions, *, everything: bool
) -> dict[str, str]:
    """By utterance, the location of its decoded audio: for commands and lossy files, or for `everything`.

    Each call decodes only what `folder` lacks, into a new folder in it. What cannot be decoded is left out.
    """
    table, folder = ClipTable(data, frontend.channel), absolute(folder)
    clips = {key: clip for key in keys if _is_slow((clip := table[key]).location) or everything}
    marks = {key: _fingerprint(clip, frontend.rate) for key, clip in clips.items()}
    known = _places(folder)
    if new := sorted((key for key in clips if marks[key] not in known), key=lambda key: clips[key][:2]):
        log.info("decoding %s into %s; egs.decode=none does without", counted(len(new), "utterance"), folder)
        out, params = (
            folder / digest([marks[key] for key in new])[:8],
            {"rate": frontend.rate, "channel": frontend.channel},
        )
        recordings = data.utt2reco()
        groups = {key: recordings.get(key, key) for key in new}  # one job takes all the segments of a recording
        with map_utterances(DecodeWorker, params, data, out, jobs, from_audio=True, groups=groups) as result:
            places = read_table(result.tables / "wav.scp")
            write_table(out / _INDEX, {marks[key]: os.path.basename(place) for key, place in places.items()})
        known = _places(folder)
    found = {key: known[mark] for key, mark in marks.items() if mark in known}
    used = {place.rpartition("/data/")[0] for place in found.values()}
    for unused in sorted({str(index.parent) for index in folder.glob(f"*/{_INDEX}")} - used):
        log.info("these egs do not use the audio in %s; delete it unless others do", unused)
    return found


def _is_slow(text: str) -> bool:
    location = Location.parse(text)
    return location.is_pipe or (location.offset is None and not text.lower().endswith(_SEEKABLE))


def _fingerprint(clip: Clip, rate: int) -> str:
    """A digest of a clip and its files' sizes and times, to notice that a decoded copy is stale."""
    location = absolute_location(clip.location)
    return digest([location, clip.start, clip.end, clip.channel or 0, rate, snapshot(files_at(location)).digest])


def _places(folder: Path) -> dict[str, str]:
    """By fingerprint, the clips whose archives are still there."""
    places: dict[str, str] = {}
    for index in sorted(folder.glob(f"*/{_INDEX}")):
        data = index.with_name("data")
        archives = {path.name for path in data.glob("*.ark")}
        rows = read_table(index).items()
        places |= {mark: f"{data}/{place}" for mark, place in rows if place.partition(":")[0] in archives}
    return places
