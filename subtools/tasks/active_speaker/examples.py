"""A window of a track with its sound and its context faces, and batches of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.audio.effects import mix
from subtools.audio.reader import AudioReader, ClipTable
from subtools.egs.padding import padded
from subtools.errors import DataError
from subtools.features.extractors.spectrogram import SpectrogramOptions
from subtools.features.frontend import Frontend
from subtools.kaldi.archives import read_entry
from subtools.kaldi.datadir import DataDir, group_by_speaker
from subtools.kaldi.tables import read_rows
from subtools.tasks.active_speaker.experiment import Experiment

_RATE = 16000

Window = dict[str, Array]  # see BaseTracks.window


def _vggish_mels(window: int, hop: int) -> Frontend:
    """The spectrogram that VGGish takes, with this window and hop."""
    band = SpectrogramOptions(_RATE, bins=64, low_freq=125, high_freq=7500, filters="htk-mel")
    scaled = replace(band, power=1, full_scale=32768, log_offset=0.01)
    return Frontend(replace(scaled, window=window, hop=hop, fft_size=1 << (window - 1).bit_length(), center=False))


def warped(faces: Array, rng: np.random.Generator) -> Array:
    """Augment faces [frames, size, size]: leave, flip, crop to 0.7 to 1 of the side, or turn by up to 15 degrees."""
    size, choice = faces.shape[1], ("leave", "flip", "crop", "turn")[rng.integers(4)]
    if choice == "leave":
        return faces
    if choice == "flip":
        return faces[:, :, ::-1]
    middle = (size - 1) / 2
    places = np.indices((size, size)).reshape(2, -1) - middle
    if choice == "crop":
        side = rng.uniform(0.7, 1)
        places = places * side + (1 - side) * middle * rng.uniform(-1, 1, (2, 1))
    else:
        angle = np.radians(rng.uniform(-15, 15))
        places = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ places
    # Bilinear interpolation at those places, for all frames at once.
    places = (places + middle).clip(0, size - 1.001)
    (row, column), (down, right) = places.astype(int), (places % 1).astype(np.float32)
    pixels, corner = faces.reshape(len(faces), -1), row * size + column
    upper = pixels[:, corner] * (1 - right) + pixels[:, corner + 1] * right
    lower = pixels[:, corner + size] * (1 - right) + pixels[:, corner + size + 1] * right
    return (upper * (1 - down) + lower * down).reshape(faces.shape)


def hundredths(times: Array) -> Array:
    """Seconds as whole hundredths, which compare exactly."""
    return np.rint(100 * times).astype(np.int32)


class BaseTracks(ABC):
    """Tracks, wherever their faces and sounds are kept. `window` reads a stretch of one as the model takes it.

    A method that is given an `rng` is serving training, and augments or chooses at random.
    """

    def __init__(
        self, experiment: Experiment, videos: dict[str, str], times: Mapping[str, Array], fps: Mapping[str, float]
    ) -> None:
        self._experiment, self._videos, self._by_video = experiment, videos, group_by_speaker(videos)
        self.times, self._fps = times, fps  # times are in `hundredths`

    @abstractmethod
    def _faces(self, key: str, rows: Array) -> tuple[Array, Array]:
        """Some frames of a track: their faces [rows, size, size], and their labels."""

    @abstractmethod
    def _sound(self, key: str, start: float, length: int) -> Array:
        """At most `length` samples, from `start` seconds into a track."""

    def _augmented(self, key: str, samples: Array, rng: np.random.Generator) -> Array:
        return samples

    def context(self, key: str, times: Array, rng: np.random.Generator | None) -> list[str]:
        """Choose the other tracks that the model sees beside `key`, from those that span the middle of `times`.

        Those that share the most frames come first; training draws from those that share over half. If there are too
        few they are repeated, and if there are none the track is its own context.
        """
        overlaps = {}
        for other in self._by_video[self._videos[key]]:
            own = self.times[other]
            if other != key and own[0] <= times[len(times) // 2] <= own[-1]:
                overlaps[other] = int(np.isin(times, own).sum())
        others = sorted((other for other, count in overlaps.items() if count), key=lambda other: -overlaps[other])
        if rng:
            others = [other for other in others if 2 * overlaps[other] > len(times)]
            others = [others[at] for at in rng.permutation(len(others))]
        others = others or [key]
        return [others[at % len(others)] for at in range(self._experiment.model.slots - 1)]

    def window(self, key: str, span: range, rng: np.random.Generator | None = None) -> Window:
        """Read the frames `span` of a track. Slot 0 has the track itself, and the other slots its context.

        `audio` is [1, 4 * frames, 64], and `faces` is [slots, frames, size, size], from 0 to 255. `labels` and `masks`
        are [slots, frames]; a mask is true where the face is in the picture.
        """
        times, size = self.times[key][span.start : span.stop], self._experiment.faces.size
        slots = [key, *self.context(key, times, rng)]
        faces = np.zeros((len(slots), len(times), size, size), np.uint8)
        labels, masks = np.zeros(faces.shape[:2], np.int64), np.zeros(faces.shape[:2], bool)
        for slot, other in enumerate(slots):
            _, here, there = np.intersect1d(times, self.times[other], assume_unique=True, return_indices=True)
            rows, labels[slot, here] = self._faces(other, there)
            faces[slot, here] = np.rint(warped(rows, rng) if rng and self._experiment.augment.faces else rows)
            masks[slot, here] = True
        return {"audio": self._audio(key, span, rng)[None], "faces": faces, "labels": labels, "masks": masks}

    def _audio(self, key: str, span: range, rng: np.random.Generator | None) -> Array:
        """The mels of a stretch. Window and hop follow the frame rate, so that each picture has four mel frames."""
        fps, count = min(max(self._fps[key], 1), 1000), 4 * len(span)
        mels = _vggish_mels(round(0.025 * _RATE * 25 / fps), round(0.01 * _RATE * 25 / fps))
        samples = self._sound(key, span.start / fps, mels.num_samples(count))
        # A track's sound ends a little early. We add silence, and the original repeats the first mel frames.
        least = mels.num_samples(1 if self._experiment.model.original else count)
        samples = np.pad(samples, (0, max(least - len(samples), 0)))
        frames = mels.apply(self._augmented(key, samples, rng) if rng else samples)
        return frames[np.arange(count) % len(frames)]


class Tracks(BaseTracks):
    """The packed tracks of a data directory."""

    def __init__(self, data: DataDir, experiment: Experiment) -> None:
        self._entries, self._clips = data.table("feats.scp"), ClipTable(data)
        videos = {key: video for key, video in data.utt2spk.items() if key in self._entries}
        times = {key: hundredths(np.array(text.split(), float)) for key, text in data.table("utt2times").items()}
        super().__init__(experiment, videos, times, data.numbers("utt2fps"))
        self._keys = list(videos)
        self._labels = {key: np.array(text.split(), np.int8) for key, text in data.table("utt2labels").items()}

    def _faces(self, key: str, rows: Array) -> tuple[Array, Array]:
        size = self._experiment.faces.size
        pixels = read_entry(self._entries[key], range(rows[0], rows[-1] + 1))[rows - rows[0]]
        if pixels.shape[1] != size * size:
            raise DataError(f"the faces of {key} are not of faces.size={size}; run pack-faces again")
        return pixels.reshape(-1, size, size), self._labels[key][rows]

    def _sound(self, key: str, start: float, length: int) -> Array:
        with AudioReader(_RATE) as reader:
            return reader.read_mixed(self._clips[key])[round(start * _RATE) :][:length]

    def _augmented(self, key: str, samples: Array, rng: np.random.Generator) -> Array:
        augment = self._experiment.augment
        if rng.random() < augment.mix_prob:
            other = self._keys[rng.integers(len(self._keys))]
            if self._videos[other] != self._videos[key]:  # a track of the same film might have this very sound
                noise = np.resize(self._sound(other, 0, len(samples)), len(samples))
                return mix(samples, noise, rng.uniform(*augment.mix_snr))
        return samples


def collate(windows: Sequence[Window]) -> dict[str, Array]:
    return {name: padded([window[name] for window in windows], 1) for name in windows[0]}


class Windows:
    """The examples of egs/<part>.windows, for a loader. Each has its own seed, from the epoch and its row."""

    is_costly = True

    def __init__(self, egs: Path, part: str, experiment: Experiment) -> None:
        self._tracks = Tracks(DataDir(egs / part), experiment)
        self._seed, self._training = experiment.seed, part == "train"
        self._spans = [(key, range(*map(int, rest.split()))) for _, key, rest in read_rows(egs / f"{part}.windows")]

    def __len__(self) -> int:
        return len(self._spans)

    def batch(self, rows: Array, epoch: int) -> tuple[list[str], dict[str, Array]]:
        rngs = (np.random.default_rng([self._seed, epoch, row]) if self._training else None for row in rows.tolist())
        spans = [self._spans[row] for row in rows]
        windows = [self._tracks.window(key, span, rng) for (key, span), rng in zip(spans, rngs, strict=True)]
        return [key for key, _ in spans], collate(windows)
