"""From the API's recordings to their embeddings, with what was measured of each."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np
from tqdm import tqdm

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip
from subtools.audio.recording import FULL_SCALE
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
_FRAMES_AT_ONCE = 6000  # or more, if batches or threads need them
_PIECES_AT_ONCE = 128


class RecordingEmbedder:
    """Reads recordings, and runs a model's front end and network on them. It warns once of each oddity in the audio."""

    def __init__(self, frontend: Frontend, embedder: Embedder, dim: int, identity: str, detect_speech: bool) -> None:
        self._frontend, self._embedder, self._dim, self._identity = frontend, embedder, dim, identity
        self._detect_speech = detect_speech
        self._told: set[str] = set()

    def __call__(
        self,
        items: Sequence[Audio | Clip],
        sample_rate: int | None,
        channel: int | None,
        faults: dict[int, DataError] | None = None,
        examine: Callable[[int, AudioReader, Clip], Clip] | None = None,
    ) -> Vectors:
        """A vector for each item. With `faults`, an unusable item is noted there by its place, and left out.

        `examine` gets each item's place and clip while it is open, and returns the clip to embed.
        """
        names = [recordings.name_of(item, at) for at, item in enumerate(items)]
        queue, conditions = EmbeddingQueue(self._embedder, max(self._embedder.frames_ahead, _FRAMES_AT_ONCE)), {}
        bar = tqdm(items, "embedding", unit="recording", disable=None, leave=False, delay=2, miniters=0)
        with self._reader() as reader, bar:
            for at, item in enumerate(bar):
                with _naming(names[at], at, faults):
                    clip, measured = _open(reader, item, names[at], sample_rate, channel), []
                    for section in self._sections(reader, examine(at, reader, clip) if examine else clip):
                        queue.add(at, section.features)
                        measured.append(section.conditions)
                        bar.update(0)  # so that its clock runs within a long recording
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
            sections = self._sections(reader, _open(reader, item, name, sample_rate, channel))
            return np.concatenate([section.features for section in sections])

    def of_samples(self, parts: Sequence[Array]) -> Vectors:
        """A vector for each recording that is given as samples, at the front end's rate and on the reader's scale."""
        return self([part / FULL_SCALE for part in parts], self._frontend.rate, None)

    def of_speech(self, pieces: Iterable[Array]) -> Array:
        """[pieces, dim], for samples at the front end's rate that are known to be speech: no frame is dropped."""
        features = (self._frontend.normalize(self._frontend.extract([piece]).features) for piece in pieces)
        found = [np.zeros((0, self._dim), np.float32)]
        while some := list(islice(features, _PIECES_AT_ONCE)):
            found.append(self._embedder(some))
        return np.concatenate(found)

    def _sections(self, reader: AudioReader, clip: Clip) -> Iterator[Section]:
        return ClipFeatures(self._frontend.options, reader).sections(clip, self._frontend, trim=self._detect_speech)

    @contextmanager
    def _reader(self) -> Iterator[AudioReader]:
        with AudioReader(self._frontend.rate) as reader:
            yield reader
        for note in reader.notes.keys() - self._told:
            self._told.add(note)
            # A model's rate cannot be changed, and its back end warns of a bandwidth that it was not fitted on.
            if note.startswith("warning: ") and "resampled" not in note:
                remedy = ("--channel, utt2channel or segments", "--channel, or channel= in Python")
                log.warning("%s", note.removeprefix("warning: ").replace(*remedy))


def _open(reader: AudioReader, item: Audio | Clip, name: str, sample_rate: int | None, channel: int | None) -> Clip:
    if channel is not None and channel < 0:
        raise SubtoolsError(f"channels count from 0, so there is no channel {channel}")
    clip = recordings.open_clip(reader, item, sample_rate, name)
    return clip._replace(channel=channel) if clip.channel is None else clip


def speech_seconds(found: Vectors) -> list[float]:
    assert found.conditions is not None
    return found.conditions[:, 0].round(2).tolist()


@contextmanager
def _naming(name: str, place: int = 0, faults: dict[int, DataError] | None = None) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        named = type(error)(str(error) if name in str(error) else f"{name}: {error}")
        if faults is None:
            raise named from None
        faults[place] = named
