"""Training chunks for speakers, from an egs table or from shards. Randomness comes from (seed, epoch, row) alone."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.audio.effects import looped
from subtools.audio.plain_wav import read_plain_wav
from subtools.audio.reader import AudioReader, Clip
from subtools.egs.augmentation.chain import AudioChain, DrawingChain
from subtools.egs.augmentation.spec_augment import draw_masks
from subtools.egs.settings import AugmentSettings
from subtools.egs.shards import Sample
from subtools.egs.table import Eg, EgsDir, EgsTable
from subtools.errors import DataError, SubtoolsError
from subtools.files.text import from_bytes
from subtools.kaldi.rows import RowReader


class ChunkExamples:
    """Reads the chunks of an egs table, from stored features or from audio, as batches for the loader.

    Without `augment` and `random_offset`, as for validation, every epoch gives the same. With `draw_only`, a batch
    of audio is what `DrawingChain` gives, in place of features.
    """

    def __init__(
        self,
        egs: EgsDir,
        table: EgsTable,
        seed: int,
        augment: AugmentSettings | None = None,
        *,
        random_offset: bool = False,
        draw_only: bool = False,
    ) -> None:
        self._table, self._seed, self._dim = table, seed, egs.feat_dim
        self._augment, self._random_offset = augment or AugmentSettings(), random_offset
        self.is_costly, self._rows = table.is_wav, RowReader()
        if table.is_wav:
            self._rate = egs.frontend.rate
            chain = DrawingChain if draw_only else AudioChain
            self._chain = chain(egs.frontend, self._augment, egs.num_targets, self._other_voice)
        elif self._augment.changes_audio:
            raise SubtoolsError(
                f"{egs.path} holds features, and speeds, noise, babble and rirs change audio. Set egs.type=wav, or "
                "augment the data beforehand with `subtools augment-data`"
            )

    def __len__(self) -> int:
        return len(self._table)

    def batch(self, rows: Array, epoch: int) -> tuple[list[str], dict[str, Array]]:
        """The examples' ids, their `features` [batch, frames, dim] and their `labels` [batch]."""
        egs = [self._table[row] for row in rows.tolist()]
        examples = [self._example(eg, [self._seed, epoch, row]) for eg, row in zip(egs, rows.tolist(), strict=True)]
        chunks, labels = zip(*examples, strict=True)
        for eg, chunk in zip(egs, chunks, strict=True):
            if chunk.shape != (chunks[0].shape[0], self._dim):
                raise SubtoolsError(
                    f"{eg.key} has the shape {chunk.shape}; a batch needs {self._dim} columns and chunks of one "
                    f"length, and {egs[0].key} has {chunks[0].shape[0]} frames. Run make-egs again"
                )
        arrays = self._chain.collate(chunks) if self._table.is_wav else {"features": np.stack(chunks, dtype=np.float32)}
        return [eg.key for eg in egs], arrays | {"labels": np.array(labels)}

    def _example(self, eg: Eg, seeds: list[int]) -> tuple[Any, int]:
        try:
            if not self._table.is_wav:
                return self._stored(eg, seeds), eg.label
            rng = np.random.default_rng(seeds)
            placing = rng if self._random_offset else None
            return self._chain(lambda speed: self._samples(eg, speed, placing), eg.label, rng)
        except DataError as error:
            raise DataError(f"cannot load the example {eg.key}: {error}") from error

    def _stored(self, eg: Eg, seeds: list[int]) -> Array:
        if not (self._random_offset or self._augment.aug):  # making a generator takes as long as the read
            return self._rows.read(eg.location, eg.span)
        rng, rows = np.random.default_rng(seeds), eg.span
        if rows and self._random_offset:
            start = int(rng.integers(max(self._rows.height(eg.location) - len(rows), 0), endpoint=True))
            rows = range(start, start + len(rows))
        features = self._rows.read(eg.location, rows)
        draw_masks(features.shape, self._augment, rng).apply(features)
        return features

    def _samples(self, eg: Eg, speed: float = 1.0, rng: np.random.Generator | None = None) -> tuple[Array, int]:
        """The samples that the chunk needs at `speed`, and its length. With `rng`, from anywhere in its utterance."""
        if eg.span is None:
            with AudioReader(self._rate) as reader:
                whole = reader.read(Clip(eg.location, channel=eg.channel), as_stored=True)
            return whole, len(whole)
        bounds = eg.bounds or eg.span
        needed = min(math.ceil(len(eg.span) * speed), len(bounds))
        latest = bounds.stop - needed
        start = int(rng.integers(bounds.start, latest, endpoint=True)) if rng else min(eg.span.start, latest)
        samples = None if eg.channel else read_plain_wav(eg.location, self._rate, lambda _: (start, start + needed))
        if samples is None:
            clip = Clip(eg.location, start / self._rate, (start + needed) / self._rate, eg.channel)
            with AudioReader(self._rate) as reader:
                samples = reader.read(clip, as_stored=True)
        if len(samples) < needed - self._rate // 100:  # rounding in utt2dur and in resampling is forgiven
            raise DataError(
                f"{eg.location} ends before sample {start + needed}; run compute-durations and make-egs again"
            )
        return samples, len(eg.span)

    def _other_voice(self, rng: np.random.Generator, length: int) -> Array:
        return looped(looped(*self._samples(self._table[int(rng.integers(len(self._table)))])), length)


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
        name, audio = sample.audio_file()
        needed = math.ceil(self._length * speed)
        with AudioReader(self._rate) as reader:
            reader.hold(name, audio)
            start = int(rng.integers(max(round(reader.seconds(Clip(name)) * self._rate) - needed, 0), endpoint=True))
            samples = reader.read(Clip(name, start / self._rate, (start + needed) / self._rate, 0), as_stored=True)
        if not len(samples):
            raise DataError("its audio has no samples")
        return samples

    def _other_voice(self, rng: np.random.Generator, length: int) -> Array:
        with suppress(DataError):  # reported when its own turn comes
            return looped(self._samples(self._neighbours[int(rng.integers(len(self._neighbours)))], 1.0, rng), length)
        return np.zeros(length, np.int16)
