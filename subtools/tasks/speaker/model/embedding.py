"""From the API's recordings to their embeddings, with what was measured of each."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip
from subtools.backend.vectors import Vectors
from subtools.errors import DataError, SubtoolsError
from subtools.features.conditions import Conditions
from subtools.features.frontend import Frontend
from subtools.features.sources import ClipFeatures, Section
from subtools.inference.embedder import Embedder, EmbeddingQueue
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.recordings import Audio

log = logging.getLogger(__name__)

MIN_SPEECH = 0.35  # seconds; with less there is no decision and no enrolment
_FRAMES_AT_ONCE = 2**18  # bounds the memory for a long list
_PIECES_AT_ONCE = 128


class RecordingEmbedder:
    """Reads recordings, runs a model's front end and network on them, and tells once what was odd about the audio."""

    def __init__(self, frontend: Frontend, embedder: Embedder, dim: int, identity: str, detect_speech: bool) -> None:
        self._frontend, self._embedder, self._dim, self._identity = frontend, embedder, dim, identity
        self._detect_speech = detect_speech
        self._told: set[str] = set()

    def __call__(
        self,
        items: Sequence[Audio | Clip],
        sample_rate: int | None,
        channel: int | None,
        faults: dict[int, str] | None = None,
    ) -> Vectors:
        """A vector for each item. With `faults`, an unusable item is noted there by its place, and left out."""
        names = [recordings.name_of(item, at) for at, item in enumerate(items)]
        queue, conditions = EmbeddingQueue(self._embedder, _FRAMES_AT_ONCE), {}
        with self._reader() as reader:
            for at, item in enumerate(items):
                with _naming(names[at], at, faults):
                    measured = []
                    for section in self._sections(reader, item, names[at], sample_rate, channel):
                        queue.add(at, section.features)
                        measured.append(section.conditions)
                    conditions[at] = Conditions.pooled(measured)
        vectors, seconds = {}, []
        for at in conditions:
            with _naming(names[at], at, faults):
                vectors[at], frames = queue.pop(at)
                seconds.append(frames * self._frontend.frame_seconds)
        matrix = np.array([*vectors.values()], np.float32).reshape(-1, self._dim)
        measures = np.reshape([conditions[at] for at in vectors], (-1, len(Conditions._fields)))
        keys = [names[at] for at in vectors]
        return Vectors("the recordings", keys, matrix, self._identity, speech=np.array(seconds), conditions=measures)

    def features(self, item: Audio, sample_rate: int | None, channel: int | None) -> Array:
        name = recordings.name_of(item, 0)
        with self._reader() as reader, _naming(name):
            return np.concatenate([part.features for part in self._sections(reader, item, name, sample_rate, channel)])

    def of_speech(self, pieces: Iterable[Array]) -> Array:
        """[pieces, dim], for samples at the front end's rate that are known to be speech: no frame is dropped."""
        features = (self._frontend.normalize(self._frontend.extract([piece]).features) for piece in pieces)
        found = [np.zeros((0, self._dim), np.float32)]
        while some := list(islice(features, _PIECES_AT_ONCE)):
            found.append(self._embedder(some))
        return np.concatenate(found)

    def shortfalls(self, found: Vectors) -> list[str | None]:
        """For each recording that has too little speech to judge by, a sentence that says so."""
        return [
            f"{name} has {seconds:.1f} s of speech, less than the {MIN_SPEECH} s that are needed"
            if self._detect_speech and seconds < MIN_SPEECH
            else None
            for name, seconds in zip(found.keys, speech_seconds(found), strict=True)
        ]

    def _sections(
        self, reader: AudioReader, item: Audio | Clip, name: str, sample_rate: int | None, channel: int | None
    ) -> Iterator[Section]:
        if channel is not None and channel < 0:
            raise SubtoolsError(f"channels count from 0, so there is no channel {channel}")
        clip = item if isinstance(item, Clip) else Clip(recordings.hold(reader, item, sample_rate, name))
        if clip.channel is None:
            clip = clip._replace(channel=channel)
        return ClipFeatures(self._frontend.options, reader).sections(clip, self._frontend, trim=self._detect_speech)

    @contextmanager
    def _reader(self) -> Iterator[AudioReader]:
        with AudioReader(self._frontend.rate) as reader:
            yield reader
        for note in reader.notes.keys() - self._told:
            self._told.add(note)
            level = logging.WARNING if note.startswith("warning: ") else logging.INFO
            text = note.removeprefix("warning: ").replace(
                "--channel, utt2channel or segments", "--channel, or channel= in Python"
            )
            log.log(level, "%s", text)


def speech_seconds(found: Vectors) -> list[float]:
    assert found.conditions is not None
    return found.conditions[:, 0].round(2).tolist()


@contextmanager
def _naming(name: str, place: int = 0, faults: dict[int, str] | None = None) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        message = str(error) if name in str(error) else f"{name}: {error}"
        if faults is None:
            raise DataError(message) from None
        faults[place] = message
