"""From a shard's sample to a training chunk: a random stretch of its audio, as wav egs would treat it."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.audio.effects import looped
from subtools.audio.reader import AudioReader, Clip
from subtools.egs.audio_chain import AudioChain, DrawingChain
from subtools.egs.settings import AugmentSettings
from subtools.egs.shards import Sample
from subtools.egs.table import EgsDir
from subtools.errors import DataError
from subtools.files.text import from_bytes

_AUDIO = ("flac", "wav", "mp3", "m4a", "ogg", "opus")


class ShardChunks:
    """The speaker task's decoder of shards: one chunk, from a random place, of each sample.

    With `draw_only`, a batch is what `DrawingChain` gives, in place of features.
    """

    def __init__(self, egs: EgsDir, augment: AugmentSettings | None = None, *, draw_only: bool = False) -> None:
        self._rate, self._length = egs.frontend.rate, egs.frontend.num_samples(egs.number("chunk_size"))
        self._labels = {name: label for label, name in enumerate(egs.class_names())}
        chain = DrawingChain if draw_only else AudioChain
        self._chain = chain(egs.frontend, augment or AugmentSettings(), len(self._labels), self._other_voice)
        self._neighbours: Sequence[Sample] = ()

    def example(self, sample: Sample, rng: np.random.Generator, neighbours: Sequence[Sample]) -> tuple[Any, int]:
        self._neighbours = neighbours
        return self._chain(lambda speed: (self._samples(sample, speed, rng), self._length), self._label(sample), rng)

    def collate(self, examples: Sequence[tuple[Any, int]]) -> dict[str, Array]:
        chunks, labels = zip(*examples, strict=True)
        return self._chain.collate(chunks) | {"labels": np.array(labels)}

    def _label(self, sample: Sample) -> int:
        files = sample.files
        try:  # WeSpeaker's shards have the name alone, in a file of its own
            speaker = from_bytes(files["spk"]).strip() if "spk" in files else str(json.loads(files["json"])["speaker"])
        except (KeyError, ValueError, TypeError):
            raise DataError("it has no .json file with a speaker, nor a .spk file") from None
        if speaker not in self._labels:
            raise DataError(f"its speaker {speaker} is not in info/classes")
        return self._labels[speaker]

    def _samples(self, sample: Sample, speed: float, rng: np.random.Generator) -> Array:
        if not (suffix := next((suffix for suffix in _AUDIO if suffix in sample.files), None)):
            raise DataError(f"it has no audio file ({', '.join(_AUDIO)})")
        name, needed = f"{sample.key}.{suffix}", math.ceil(self._length * speed)
        with AudioReader(self._rate) as reader:
            reader.hold(name, sample.files[suffix])
            start = int(rng.integers(max(round(reader.seconds(Clip(name)) * self._rate) - needed, 0), endpoint=True))
            samples = reader.read(Clip(name, start / self._rate, (start + needed) / self._rate, 0), as_stored=True)
        if not len(samples):
            raise DataError("its audio has no samples")
        return samples

    def _other_voice(self, rng: np.random.Generator, length: int) -> Array:
        with suppress(DataError):  # reported when its own turn comes
            return looped(self._samples(self._neighbours[int(rng.integers(len(self._neighbours)))], 1.0, rng), length)
        return np.zeros(length, np.int16)
