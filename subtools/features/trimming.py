"""Cutting out of a recording what would only disturb its embedding: digital silence, and long pauses."""

from collections.abc import Iterable

import numpy as np

from subtools.arrays import Array
from subtools.features.detectors.silero import (
    FRAME_SECONDS,
    SileroOptions,
    noisy_speech_probabilities,
    runs,
    speech_probabilities,
)

_LEAST_ZEROS = 0.05  # seconds in a row
_HARMLESS_ZEROS = 0.25  # seconds in all, inside a recording; a noise gate leaves so much in many a clean utterance
_OVERLAPPING = 2  # frames of 25 ms, one every 10 ms, that hold both zeros and sound
_MARGIN = 0.25  # seconds that stay at each end of a long pause
_LONG_PAUSE = (1.5, 4.0)  # seconds; between these, a pause is long if it is over half as long as all the speech
# The detector misses much speech on a noisy line in a live room, but is less sure there than it is of noise.
_DOUBT = 0.04  # a mean probability of speech
_AS_LOUD = 1 / 8  # of the speech's power
_LITTLE_SPEECH = 2.0  # seconds; with less, and under a third of the recording, the detector listens again
_LEAST_REGAINED = 1.0  # seconds that it must then find; dogs and saws reach less


def trimmed(samples: Array, rate: int) -> tuple[Array, float]:
    """The samples to embed, and their seconds of speech. An ordinary utterance, with its pauses, stays as it is.

    Where there is no speech, the pauses stay too, so that there is something to embed.
    """
    sound = _without(samples, _digital_silence(samples, rate))
    probability, spans = find_speech(sound, rate)
    if not len(spans):
        return samples, 0.0
    speech = float(np.diff(spans).sum())
    pauses = np.concatenate([[0], spans.ravel(), [len(sound) / rate]]).reshape(-1, 2)
    is_long = pauses[:, 1] - pauses[:, 0] > np.clip(speech / 2, *_LONG_PAUSE)
    if not is_long.any():
        return sound, speech
    pauses[1:, 0] += _MARGIN
    pauses[:-1, 1] -= _MARGIN
    quiet = _AS_LOUD * _during(sound, spans * rate).var()
    cuts = [
        pause
        for pause in pauses[is_long]
        if _during(probability, [pause / FRAME_SECONDS]).mean() < _DOUBT or _during(sound, [pause * rate]).var() < quiet
    ]
    return _without(sound, np.rint(np.array(cuts) * rate).astype(int)), speech


def frames_with_sound(features: Array, frame_seconds: float) -> Array:
    """For each frame of raw features, whether it lies outside the digital silence that `trimmed` would cut.

    Every extractor turns zeros into one frame, repeated exactly. The frames that overlap the zeros in part go too.
    """
    repeats = np.concatenate([[False], (features[1:] == features[:-1]).all(1), [False]])
    silent, kept = repeats[1:] | repeats[:-1], np.ones(len(features), bool)
    for first, stop in _digital_silence((~silent).astype(np.float32), round(1 / frame_seconds)):
        kept[max(first - _OVERLAPPING, 0) : stop + _OVERLAPPING] = False
    return kept if kept.any() else ~kept


def find_speech(sound: Array, rate: int) -> tuple[Array, Array]:
    """The probability of speech in each frame, and the [stretches, 2] of speech in seconds."""
    seconds, probability = len(sound) / rate, speech_probabilities(sound, rate)
    spans = SileroOptions().spans_in(probability, seconds)
    speech = np.diff(spans).sum()
    if seconds > _LEAST_REGAINED and speech < min(_LITTLE_SPEECH, seconds / 3):
        second_probability = noisy_speech_probabilities(sound, rate)
        second_spans = SileroOptions().spans_in(second_probability, seconds)
        if np.diff(second_spans).sum() >= max(_LEAST_REGAINED, 2 * speech):
            return second_probability, second_spans
    return probability, spans


def _during(values: Array, stretches: Iterable[Array]) -> Array:
    return np.concatenate([values[int(first) : int(stop)] for first, stop in stretches])


def _digital_silence(samples: Array, rate: int) -> Array:
    """The stretches of zeros to cut: padding at the ends, and all others unless they are few."""
    # Resampling leaves a trace in exact zeros, so anything far below the peak and the last bit counts as zero.
    least = min(0.5, 1e-4 * max(samples.max(initial=0), -samples.min(initial=0)))
    zeros = runs((samples < least) & (samples > -least))
    zeros = zeros[zeros[:, 1] - zeros[:, 0] >= _LEAST_ZEROS * rate]
    is_padding = (zeros[:, 0] == 0) | (zeros[:, 1] == len(samples))
    return zeros[is_padding] if np.diff(zeros[~is_padding]).sum() < _HARMLESS_ZEROS * rate else zeros


def _without(samples: Array, cuts: Array) -> Array:
    """`cuts` is [stretches, 2], in order."""
    return np.concatenate(np.split(samples, cuts.ravel())[::2]) if len(cuts) else samples
