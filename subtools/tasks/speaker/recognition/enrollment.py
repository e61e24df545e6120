"""A speaker store with its model: enrolling, identifying and removing, for the API and the tools."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from subtools.audio.reader import Clip, ClipTable
from subtools.backend.backend import Backend
from subtools.backend.vectors import Vectors
from subtools.corpora import folder as folders
from subtools.corpora import manifest
from subtools.corpora.layouts import require_corpus
from subtools.errors import DataError, SubtoolsError, counted
from subtools.files import absolute
from subtools.kaldi.datadir import DataDir, is_data_dir
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.recognition import store
from subtools.tasks.speaker.recognition.identification import doubts

log = logging.getLogger(__name__)


def enroll(
    model: LoadedModel,
    path: Path,
    speaker: str,
    audio: Audio | Sequence[Audio],
    sample_rate: int | None,
    channel: int | None,
    replace: bool,
) -> None:
    found = model.embed(recordings.listed(audio), sample_rate, channel)
    if not len(found):
        raise SubtoolsError(f"there is no recording to enrol for {speaker}")
    if reasons := [reason for reason in model.embed.shortfalls(found) if reason]:
        raise DataError(f"nothing is enrolled: {'; '.join(reasons)}")
    _add(model, path, [speaker] * len(found), found, [channel] * len(found), replace)


def enroll_corpus(model: LoadedModel, path: Path, corpus: Path, channel: int | None, replace: bool) -> dict[str, str]:
    speakers, clips, skipped = _labelled_clips(Path(corpus))
    faults: dict[int, str] = {}
    found = model.embed(clips, None, channel, faults)
    places = [at for at in range(len(clips)) if at not in faults]
    shortfalls = model.embed.shortfalls(found)
    faults |= {at: reason for at, reason in zip(places, shortfalls, strict=True) if reason}
    for reason in [*skipped.values(), *faults.values()]:
        log.warning("left out: %s", reason)
    if len(faults) == len(clips):
        raise DataError(f"nothing is enrolled: none of the {counted(len(clips), 'recording')} is usable")
    usable = found.take(np.flatnonzero([reason is None for reason in shortfalls]))
    kept = [at for at in places if at not in faults]
    channels = [channel if clips[at].channel is None else clips[at].channel for at in kept]
    _add(model, path, [speakers[at] for at in kept], usable, channels, replace)
    return skipped | {recordings.name_of(clips[at], at): reason for at, reason in faults.items()}


def _add(
    model: LoadedModel, path: Path, speakers: list[str], found: Vectors, channels: list[int | None], replace: bool
) -> None:
    entries, new = store.add(path, speakers, found, channels, anew=replace)
    for doubt in doubts(model.backend if model.backend_fits else Backend(), entries, new, model.identity):
        log.warning("%s", doubt)


def _labelled_clips(corpus: Path) -> tuple[list[str], list[Clip], dict[str, str]]:
    """Each recording's speaker, by the name that the corpus gives; its audio; and why any rows are unusable."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, names, skipped = corpus, {}, {}
        if not is_data_dir(corpus):
            require_corpus(corpus)
            listed = manifest.read(absolute(corpus)) if corpus.is_file() else folders.read(absolute(corpus))
            folder, names = Path(scratch, "data"), listed.speaker_names
            if listed.utt2spk:  # the caller names the bad rows, as their list would vanish with the scratch folder
                skipped, listed.skipped = listed.skipped, {}
            listed.write(folder, corpus, max_bad=1)
        data = DataDir(folder)
        data.require("utt2spk", "write it with lines of `utterance speaker`")
        clips = ClipTable(data)
        speakers = [names.get(speaker, speaker) for speaker in data.utt2spk.values()]
        return speakers, [clips[key] for key in data.utt2spk], skipped
