"""A speaker store with its model: enrolling, identifying and removing, for the API and the tools."""

import logging
import os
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
from subtools.tasks.speaker.api import SpeakerModel, backend_of, embedder_of, identity_of
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.embedding import speech_seconds
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.recognition import store
from subtools.tasks.speaker.recognition.identification import Identification, doubts, open_set_threshold, ranked

log = logging.getLogger(__name__)


class SpeakerStore:
    """Enrolled speakers, kept in a directory that the first enrolment makes. Threads and processes may share it.

    >>> speakers = SpeakerStore("speakers", model)
    >>> speakers.enroll("Ann", "ann1.wav")
    >>> speakers.identify("ann2.wav", threshold="eer").speaker
    'Ann'
    """

    def __init__(self, path: str | os.PathLike[str], model: SpeakerModel) -> None:
        if not isinstance(model, SpeakerModel):
            raise SubtoolsError(f"a store takes the result of subtools.load_model, not {model!r}")
        self._path, self._model, self._embed = Path(path), model, embedder_of(model)

    def speakers(self) -> dict[str, int]:
        """Each speaker's number of recordings."""
        if not (self._path / store.MANIFEST).exists():
            return {}
        return {name: len(own) for name, own in store.list_speakers(self._path).items()}

    def enroll(
        self,
        speaker: str,
        audio: Audio | Sequence[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        replace: bool = False,
    ) -> None:
        """Add one recording or several. If any is unusable or has too little speech, none is added.

        `replace` drops the speaker's earlier recordings. One that seems to be of someone else draws a warning.
        """
        found = self._embed(recordings.listed(audio), sample_rate, channel)
        if not len(found):
            raise SubtoolsError(f"there is no recording to enrol for {speaker}")
        if reasons := [reason for reason in self._embed.shortfalls(found) if reason]:
            raise DataError(f"nothing is enrolled: {'; '.join(reasons)}")
        self._add([speaker] * len(found), found, [channel] * len(found), replace)

    def enroll_corpus(
        self, corpus: str | os.PathLike[str], *, channel: int | None = None, replace: bool = False
    ) -> dict[str, str]:
        """Add everyone in a folder of `<speaker>/<audio>`, a manifest or a data directory.

        Unusable recordings are left out, with a warning. Returns the reason for each of those.
        """
        speakers, clips, skipped = _labelled_clips(Path(corpus))
        faults: dict[int, str] = {}
        found = self._embed(clips, None, channel, faults)
        places = [at for at in range(len(clips)) if at not in faults]
        shortfalls = self._embed.shortfalls(found)
        faults |= {at: reason for at, reason in zip(places, shortfalls, strict=True) if reason}
        for reason in [*skipped.values(), *faults.values()]:
            log.warning("left out: %s", reason)
        if len(faults) == len(clips):
            raise DataError(f"nothing is enrolled: none of the {counted(len(clips), 'recording')} is usable")
        usable = found.take(np.flatnonzero([reason is None for reason in shortfalls]))
        kept = [at for at in places if at not in faults]
        channels = [channel if clips[at].channel is None else clips[at].channel for at in kept]
        self._add([speakers[at] for at in kept], usable, channels, replace)
        return skipped | {recordings.name_of(clips[at], at): reason for at, reason in faults.items()}

    def remove(self, speaker: str) -> None:
        store.remove(self._path, speaker, identity_of(self._model))

    def identify(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        threshold: float | str | None = None,
        top_k: int = 3,
    ) -> Identification:
        """The enrolled speaker of a recording. For one that is unusable, `reason` says why there is no decision.

        `threshold` is a number, or the back end's "far" (the default) or "eer", raised for the number of speakers.
        """
        return identify_all(self, [audio], sample_rate, channel, threshold, top_k)[0]

    def _add(self, speakers: list[str], found: Vectors, channels: list[int | None], replace: bool) -> None:
        entries, new = store.add(self._path, speakers, found, channels, anew=replace)
        for doubt in doubts(backend_of(self._model, fallback=Backend()), entries, new, identity_of(self._model)):
            log.warning("%s", doubt)


def store_path(speakers: SpeakerStore | str | os.PathLike[str]) -> Path:
    return speakers._path if isinstance(speakers, SpeakerStore) else Path(speakers)


def identify_all(
    speakers: SpeakerStore,
    items: Sequence[Audio],
    sample_rate: int | None,
    channel: int | None,
    threshold: float | str | None,
    top_k: int,
) -> list[Identification]:
    """An answer for each of the items, whatever is wrong with one."""
    if top_k < 1:
        raise SubtoolsError(f"top_k must be 1 or more, not {top_k}")
    path, model, embed = speakers._path, speakers._model, speakers._embed
    enrolled = store.speaker_means(store.read_store(path, identity_of(model)), str(path), identity_of(model))
    backend = backend_of(model)
    limit = open_set_threshold(backend, threshold, len(enrolled))
    faults: dict[int, str] = {}
    found = embed(items, sample_rate, channel, faults)
    measured = zip(ranked(backend, enrolled, found, top_k), speech_seconds(found), embed.shortfalls(found), strict=True)
    results = []
    for at, item in enumerate(items):
        top, seconds, reason = ([], None, faults[at]) if at in faults else next(measured)
        if reason:
            top = []
        is_known = top and (limit is None or top[0][1] >= limit)
        name = recordings.name_of(item, at)
        results.append(Identification(name, top[0][0] if is_known else None, top, limit, seconds, reason))
    return results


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
