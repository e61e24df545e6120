"""What every extractor offers, and the framing that most of them share."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from subtools.arrays import Array

_BLOCK = 256  # frames; their spectra stay in the processor's cache
CHANNEL_HELP = "channel to read, from 0; -1 reads channel 0 and warns if there are more"


class Frames(NamedTuple):
    features: Array  # [frames, dim]
    log_energy: Array  # [frames], of samples on the scale of int16


# From a signal in consecutive pieces, on the scale of int16, and a generator for dither.
Extractor = Callable[[Iterable[Array], np.random.Generator | None], Frames]


class FeatureOptions:
    """The options of one kind of feature. A subclass is a frozen dataclass, listed in EXTRACTORS.

    It gives `rate`, `dim`, `frame_seconds`, `num_samples` and `compute`. It may make the attributes below options.
    """

    usual_conf: ClassVar[str | None] = None  # the option file of an experiment that names none
    takes_cmn: ClassVar[bool] = True  # whether an experiment applies CMN unless it says otherwise

    dither = 0.0
    channel = -1
    min_duration = 0.0
    allow_downsample: bool | None = None
    allow_upsample: bool | None = None

    @property
    def rate(self) -> int:
        """The sample rate that it takes, in Hz."""
        raise NotImplementedError

    @property
    def dim(self) -> int:
        raise NotImplementedError

    @property
    def frame_seconds(self) -> float:
        """The time from one frame to the next."""
        raise NotImplementedError

    @property
    def energy_column(self) -> int | None:
        """The column that holds the log energy, if one does."""
        return None

    def num_samples(self, frames: int) -> int:
        """The length of audio that gives exactly `frames` frames."""
        raise NotImplementedError

    def compute(self, samples: Array) -> Frames:
        """The frames of a signal of at least `num_samples(1)` float32 samples, on the scale of int16."""
        raise NotImplementedError

    def extractor(self) -> Extractor:
        """Override this in place of `compute` to take the signal piece by piece, to dither or to keep buffers."""
        return partial(_from_pieces, self)


def _from_pieces(options: FeatureOptions, pieces: Iterable[Array], rng: np.random.Generator | None) -> Frames:
    samples = np.concatenate([np.zeros(0, np.float32), *pieces], dtype=np.float32)
    if len(samples) < max(options.num_samples(1), 1):
        return Frames(np.zeros((0, options.dim), np.float32), np.zeros(0, np.float32))
    return options.compute(samples)


def framed(samples: Array, size: int, hop: int) -> Array:
    """A view of the signal as [frames, size]."""
    return np.lib.stride_tricks.sliding_window_view(samples, size)[::hop]


def log_energy(frames: Array) -> Array:
    """The log of each frame's energy about its mean, as in Kaldi."""
    energy = np.vecdot(frames, frames) - np.square(frames.sum(1)) / frames.shape[1]
    return np.log(np.maximum(energy, np.finfo(np.float32).eps))


def filtered_power(
    frames: Array, window: Array, fft_size: int, filters: Array, change: Callable[[Array], Array] | None = None
) -> Array:
    """Each frame's power spectrum, after `change`, times `filters` [FFT bins, mel bins].

    The power is divided by `fft_size`, since numpy takes its fast float32 path only with a normalised FFT.
    """
    mel = np.empty((len(frames), filters.shape[1]), np.float32)
    for first in range(0, len(frames), _BLOCK):
        spectrum = np.fft.rfft(frames[first : first + _BLOCK] * window, fft_size, norm="ortho")
        power = np.square(spectrum.real) + np.square(spectrum.imag)
        mel[first : first + _BLOCK] = (change(power) if change else power) @ filters
    return mel


def triangles(edges: Array, bins: Array) -> Array:
    """[bins, filters]: filter n rises from edges[n] to edges[n + 1], and falls to edges[n + 2]."""
    left, centre, right, at = edges[:-2], edges[1:-1], edges[2:], bins[:, None]
    return np.maximum(0, np.minimum((at - left) / (centre - left), (right - at) / (right - centre)))
