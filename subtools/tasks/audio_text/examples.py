"""From a sound and its record to what the model takes: mel views of a fixed length, and one caption's tokens."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.egs.shards import Sample
from subtools.egs.tokenizer import TextEncoder
from subtools.errors import DataError
from subtools.features.frontend import Frontend
from subtools.kaldi.datadir import DataDir
from subtools.tasks.audio_text.captions import RECORDS, Record, captions_of, classes_in, parse_record, strings
from subtools.tasks.audio_text.experiment import Experiment
from subtools.tasks.audio_text.sounds import Sound, Sounds, sound_of


def filled(samples: Array, length: int, mode: str) -> Array:
    """Lengthen a short clip: `pad` adds zeros, `repeat` loops it, and `repeatpad` adds whole repeats, then zeros."""
    if mode == "repeat":
        return np.resize(samples, length)
    repeated = np.tile(samples, length // len(samples)) if mode == "repeatpad" else samples
    return np.pad(repeated, (0, length - len(repeated)))


class Views:
    """Turns a clip of any length into mel spectrograms of audio.seconds, which the model calls views.

    Without fusion there is one view. With fusion there are four: a long clip shrunk to fit, and a crop from each third
    of it; or four copies of a short clip.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._settings, self._mel = experiment.audio, Frontend(experiment.features).apply
        self._length = round(experiment.audio.seconds * experiment.features.rate)
        self.frames = len(self._mel(np.zeros(self._length, np.float32)))

    def __call__(self, samples: Array, rng: np.random.Generator | None) -> tuple[Array, Array, bool]:
        """Returns the cropped or filled waveform, the mels [views, frames, bins], and whether the clip was longer.

        Without an `rng`, each crop is the middle one.
        """

        def place(first: int, last: int) -> int:
            return int(rng.integers(first, last, endpoint=True)) if rng else (first + last) // 2

        fusion, longer = self._settings.truncation == "fusion", len(samples) > self._length
        if longer:
            waveform = samples[place(0, len(samples) - self._length) :][: self._length]
        else:
            waveform = filled(samples, self._length, self._settings.fill)
        mel = self._mel((samples if longer and fusion else waveform) * np.float32(32768 / 32767))
        if not fusion:
            return waveform, np.stack([mel]), longer
        spare = len(mel) - self.frames
        if not spare:
            return waveform, np.stack([mel] * 4), False
        starts = [place(third * spare // 3, (third + 1) * spare // 3) for third in range(3)]
        return waveform, np.stack([self._shrunk(mel), *(mel[first : first + self.frames] for first in starts)]), True

    def _shrunk(self, mel: Array) -> Array:
        if self._settings.shrink == "linear":
            places = (np.arange(self.frames) + 0.5) * len(mel) / self.frames - 0.5
            return np.stack([np.interp(places, np.arange(len(mel)), column) for column in mel.T], 1).astype(np.float32)
        edges = np.arange(self.frames + 1) * len(mel) // self.frames
        return np.add.reduceat(mel, edges[:-1]) / np.diff(edges).astype(np.float32)[:, None]


class Pairs:
    """Makes an example of a sound and one of its captions, and batches of such examples.

    A loader of shards calls `example` and `collate`. For a data directory, TablePairs calls `pair` and `collate`.
    """

    def __init__(self, config: Path, experiment: Experiment, *, training: bool, labelled: bool = False) -> None:
        self._experiment, self._training, self._labelled = experiment, training, labelled
        self._views, self._encode = Views(experiment), TextEncoder(config, experiment.text.length)
        self._classes = classes_in(config)

    def example(self, sample: Sample, rng: np.random.Generator, neighbours: Sequence[Sample]) -> dict[str, Any]:
        return self.pair(sound_of(sample, self._experiment.features.rate), parse_record(sample.files.get("json")), rng)

    def pair(self, sound: Sound, record: Record, rng: np.random.Generator) -> dict[str, Any]:
        settings, samples, training = self._experiment.audio, sound.samples, self._training
        captions = captions_of(record, self._experiment.text.mode if training else "none")
        if training and settings.shift:
            samples = np.roll(samples, rng.integers(len(samples)))
        if training and settings.crop:
            length = round(settings.crop * self._experiment.features.rate)
            samples = samples[rng.integers(max(len(samples) - length, 0), endpoint=True) :][:length]
        waveform, mels, longer = self._views(samples, rng if training else None)
        if training and self._labelled and len(mels) > 1 and not longer:
            # Labelled sets have no long clips, so copies stand in for the crops, or fusion would never be trained.
            longer = bool(rng.integers(2))
            if not longer:
                mels[1:] *= 0
        tags = np.zeros(len(self._classes), bool)
        tags[[self._classes[tag] for tag in strings(record, "tag") if tag in self._classes]] = True
        sounds = {"waveform": waveform, "mels": mels, "longer": longer, "original_rate": sound.original_rate}
        texts = {"file": sound.name, "captions": captions, "caption": captions[rng.integers(len(captions))]}
        return sounds | texts | {"tags": tags}

    def collate(self, examples: Sequence[dict[str, Any]]) -> dict[str, Array]:
        """Stack the examples, and add their captions' tokens. Texts go into arrays of objects."""
        arrays = {}
        for name, first in examples[0].items():
            values = [example[name] for example in examples]
            arrays[name] = np.fromiter(values, object) if isinstance(first, str | list) else np.stack(values)
        arrays["tokens"], arrays["token_mask"] = self._encode(arrays["caption"].tolist())
        return arrays


class TablePairs:
    """The examples of a data directory, for a loader. Each has its own seed, from the epoch and its row."""

    is_costly = True

    def __init__(self, data: DataDir, pairs: Pairs, experiment: Experiment) -> None:
        self._keys, self._records = data.utterances, data.table(RECORDS)
        self._pairs, self._seed = pairs, experiment.seed
        self._sounds = Sounds(data, experiment.features.rate)

    def __len__(self) -> int:
        return len(self._keys)

    def members(self) -> list[Array]:
        """The rows that have each tag, for drawing the classes equally often."""
        rows: dict[str, list[int]] = {}
        for row, key in enumerate(self._keys):
            for tag in strings(parse_record(self._records[key]), "tag") or [""]:
                rows.setdefault(tag, []).append(row)
        return [*map(np.array, rows.values())]

    def batch(self, rows: Array, epoch: int) -> tuple[list[str], dict[str, Array]]:
        keys, examples = [self._keys[row] for row in rows], []
        for row, key in zip(rows.tolist(), keys, strict=True):
            rng = np.random.default_rng([self._seed, epoch, row])
            try:
                examples.append(self._pairs.pair(self._sounds[key], parse_record(self._records.get(key)), rng))
            except DataError as error:
                raise DataError(f"{key}: {error}") from error
        return keys, self._pairs.collate(examples)
