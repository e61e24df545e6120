"""Mel spectrograms as models outside Kaldi's tradition take them: a Hann STFT, with no pre-emphasis."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from subtools.arrays import Array
from subtools.audio.recording import FULL_SCALE
from subtools.features.extractors.base import (
    CHANNEL_HELP,
    FeatureOptions,
    Frames,
    filtered_power,
    framed,
    log_energy,
    triangles,
)
from subtools.features.options import option, require

FILTERS = ("htk", "htk-mel", "slaney")


@dataclass(frozen=True)
class SpectrogramOptions(FeatureOptions):
    """Log mel energies, with options enough for the front ends of torchaudio, librosa and VGGish."""

    rate: int = option(16000, "sample rate in Hz; other audio is resampled")
    fft_size: int = option(512, "points of the FFT")
    window: int = option(400, "samples in a frame")
    hop: int = option(160, "samples from one frame to the next")
    center: bool = option(True, "reflect the signal at its ends, so that frame n lies around sample n * hop")
    bins: int = option(80, "number of mel filters")
    low_freq: float = option(0.0, "lower edge of the filters in Hz")
    high_freq: float | None = option(None, "upper edge in Hz; by default half the sample rate")
    filters: str = option("htk", "triangles that are straight in hertz (htk) or mels (htk-mel), or librosa's (slaney)")
    power: int = option(2, "1 for the magnitude, 2 for the power")
    full_scale: float = option(1.0, "the value of a full-scale sample")
    log_offset: float | None = option(1e-5, "the result is ln(x + log_offset); null gives decibels")
    mean: float = option(0.0, "taken off the result")
    deviation: float = option(1.0, "divides the result")
    channel: int = option(-1, CHANNEL_HELP, later=True)
    filter_rate: int | None = option(
        None,
        "build the filters as if this were the rate, as torchaudio does if it is not told; null is rate",
        later=True,
    )

    def __post_init__(self) -> None:
        nyquist = (self.filter_rate or self.rate) / 2
        require(self.rate >= 1000 and self.hop >= 1, "rate must be from 1000, and hop from 1")
        require(self.filter_rate is None or self.filter_rate >= 1000, "filter_rate must be from 1000")
        require(1 <= self.bins <= 4096 and self.fft_size <= 2**16, "bins must be 1 to 4096, and fft_size up to 65536")
        require(
            2 <= self.window <= self.fft_size,
            f"a window of {self.window} samples does not fit fft_size={self.fft_size}",
        )
        require(
            0 <= self.low_freq < (self.high_freq or nyquist) <= nyquist,
            f"low_freq and high_freq must give a band in 0 to {nyquist:g} Hz",
        )
        require(self.filters in FILTERS and self.power in (1, 2), f"filters must be one of {FILTERS}, and power 1 or 2")
        require(
            self.full_scale > 0 and self.deviation > 0 and (self.log_offset is None or self.log_offset > 0),
            "full_scale, deviation and log_offset must be above 0",
        )

    @property
    def dim(self) -> int:
        return self.bins

    @property
    def frame_seconds(self) -> float:
        return self.hop / self.rate

    def num_samples(self, frames: int) -> int:
        return (frames - 1) * self.hop + (0 if self.center else self.window)

    def compute(self, samples: Array) -> Frames:
        if self.center:
            samples = np.pad(samples, ((self.window + 1) // 2, self.window // 2), "reflect")
        frames, (window, filters) = framed(samples, self.window, self.hop), window_and_filters(self)
        mel = filtered_power(frames, window, self.fft_size, filters, np.sqrt if self.power == 1 else None)
        logs = 10 * np.log10(np.maximum(mel, 1e-10)) if self.log_offset is None else np.log(mel + self.log_offset)
        return Frames((logs - self.mean) / self.deviation, log_energy(frames))


@cache
def window_and_filters(options: SpectrogramOptions) -> tuple[Array, Array]:
    window = np.hanning(options.window + 1)[:-1] * options.full_scale / FULL_SCALE
    filters = _filters(options) * options.fft_size ** (options.power / 2)  # which undoes the FFT's normalisation
    return window.astype(np.float32), filters.astype(np.float32)


def _filters(options: SpectrogramOptions) -> Array:
    """[FFT bins, mel bins]."""
    rate = options.filter_rate or options.rate
    hertz = np.fft.rfftfreq(options.fft_size, 1 / rate)
    band = np.array([options.low_freq, options.high_freq or rate / 2])
    if options.filters == "slaney":  # linear up to 1 kHz, which is 15 mels, and logarithmic above; of equal area
        step = np.log(6.4) / 27
        ends = np.where(band < 1000, band * 0.015, 15 + np.log(np.maximum(band, 1000) / 1000) / step)
        mels = np.linspace(ends[0], ends[1], options.bins + 2)
        edges = np.where(mels < 15, mels / 0.015, 1000 * np.exp(step * (mels - 15)))
        return triangles(edges, hertz) * 2 / (edges[2:] - edges[:-2])
    ends = np.log1p(band / 700)
    mels = np.linspace(ends[0], ends[1], options.bins + 2)
    if options.filters == "htk-mel":
        return triangles(mels, np.log1p(hertz / 700))
    return triangles(700 * np.expm1(mels), hertz)
