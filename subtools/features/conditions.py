"""What a recording is like, as far as that moves its scores: its amount of speech, its bandwidth and its noise."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from subtools.arrays import Array

CONDITIONS = "utt2conditions"  # beside x-vectors: `utterance speech bandwidth snr`
_FRAME = 0.032  # seconds
_MOST_FRAMES = 512  # evenly spread, whose spectra are averaged
_BAND = 17  # bins, about 500 Hz: a whistle or a resampler's stray image is narrower, and does not count
_MOST_SNR = 60.0
_TELEPHONE = 4000.0  # hertz
_MIRRORED = 4.0  # times the coherence that chance gives; real wideband speech stays near 1
_STEADY = 2.5  # decibels; steady noise varies by under 2 in a wide band, and wideband speech by 20 or more


class Conditions(NamedTuple):
    """The conditions of one recording, or of all the recordings behind a speaker's mean. NaN is unknown."""

    speech: float  # seconds
    bandwidth: float  # hertz; measured, so telephone audio has about 4000 however it was upsampled
    snr: float  # decibels from the quietest tenth of the recording to the loudest

    def __str__(self) -> str:
        return f"{self.speech:.3f} {self.bandwidth:.0f} {self.snr:.2f}"

    @classmethod
    def of(cls, samples: Array, rate: int, speech: float) -> Self:
        """Measure samples from which the long pauses have been cut."""
        size = round(_FRAME * rate)
        if len(samples) < size:
            return cls(speech, np.nan, np.nan)
        spectra = _spectra(samples, size)
        power = np.square(np.abs(spectra))
        power[:, :3] = 0  # below 90 Hz is hum and offset
        quiet, loud = np.percentile(power.sum(1), [10, 90]) + 1e-10
        bandwidth = _bandwidth(power.mean(0), rate / size)
        if bandwidth > _TELEPHONE and rate >= 16000 and (_is_mirrored(spectra) or _is_steady_above(power)):
            bandwidth = _TELEPHONE
        return cls(speech, bandwidth, min(float(10 * np.log10(loud / quiet)), _MOST_SNR))

    @classmethod
    def pooled(cls, parts: Sequence[Sequence[float]] | Array) -> Self:
        """Join several recordings: their speech is summed, and the other conditions are averaged by speech."""
        table = np.array(parts, np.float64)
        bandwidth, snr = np.average(table[:, 1:], 0, table[:, 0] + 1e-9).tolist()
        return cls(float(table[:, 0].sum()), bandwidth, snr)


def without_mirror_image(samples: Array, rate: int, conditions: Conditions) -> Array:
    """Crudely upsampled telephone speech, as if it had come at 8 kHz. Any other samples stay as they are.

    To a network, the image above 4 kHz makes all such voices alike.
    """
    is_suspect = conditions.speech and conditions.bandwidth == _TELEPHONE and rate >= 16000
    if is_suspect and _is_mirrored(_spectra(samples, round(_FRAME * rate))):
        return soxr.resample(soxr.resample(samples, rate, 8000), 8000, rate)
    return samples


def _spectra(samples: Array, size: int) -> Array:
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    return np.fft.rfft(frames[:: -(-len(frames) // _MOST_FRAMES)] * np.hanning(size))


def _bandwidth(spectrum: Array, hertz_per_bin: float) -> float:
    """The top of the highest band that is within 25 dB of the level from 1 to 3.4 kHz, and 60 dB of the strongest."""
    bands = np.median(sliding_window_view(np.pad(spectrum, _BAND // 2, "reflect"), _BAND), axis=1)
    middle = np.median(bands[round(1000 / hertz_per_bin) : round(3400 / hertz_per_bin)])
    return float(np.flatnonzero(bands >= max(3e-3 * middle, 1e-6 * bands.max()))[-1] * hertz_per_bin)


def _bin(hertz: float) -> int:
    return round(hertz * _FRAME)


def _is_mirrored(spectra: Array) -> bool:
    """Whether 4 to 8 kHz is a mirror image of the band below, as linear or nearest upsampling from 8 kHz leaves it.

    The product of a bin and its image then has one phase, in every bin and frame.
    """
    bins = np.arange(_bin(250), _bin(3500))
    level = np.square(np.abs(spectra[:, bins])).sum(1)
    loud = spectra[level >= np.percentile(level, 60)]
    products = loud[:, bins] * loud[:, _bin(8000) - bins]
    phases = products / (np.abs(products) + 1e-9)
    parts = np.array_split(phases, min(4, len(phases)))  # the phase drifts if the rates' ratio was a little off
    return bool(np.mean([np.abs(part.sum()) / np.sqrt(part.size) for part in parts]) > _MIRRORED)


def _is_steady_above(power: Array) -> bool:
    """Whether the band above the telephone's holds only steady noise, out of which not even an /s/ rises."""
    quiet, loud = np.percentile(power[:, _bin(4700) : _bin(7500)].mean(1), [20, 97]) + 1e-10
    return bool(10 * np.log10(loud / quiet) < _STEADY)
