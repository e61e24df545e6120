"""The neural speech detector Silero VAD (MIT), from its publisher's package, run by ONNX Runtime."""

import importlib.util
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soxr

from subtools.arrays import Array
from subtools.audio.recording import FULL_SCALE
from subtools.features.detectors.base import Detector, Utterance
from subtools.features.extractors.base import framed
from subtools.features.options import option, require
from subtools.system import installation
from subtools.system.onnx_session import OnnxSession

_RATE, _HOP, _CONTEXT = 16000, 512, 64  # the network sees a frame, and the end of the one before
FRAME_SECONDS = _HOP / _RATE
_BLOCK = 512  # frames at a time
_LEAST_PEAK = 0.25  # of full scale; the network misses very quiet speech, so that is made louder
_LEAST_FRAMES = 3  # of a stretch of speech; shorter ones are clicks


@dataclass(frozen=True)
class SileroOptions(Detector):
    speech_threshold: float = option(0.5, "silero: probability at which speech starts; lower it for distant speech")
    speech_margin: float = option(0.1, "silero: seconds kept on each side of the speech")

    def __post_init__(self) -> None:
        require(0 < self.speech_threshold < 1, "--speech-threshold must be between 0 and 1")
        require(self.speech_margin >= 0, "--speech-margin cannot be negative")

    def detect(self, utterance: Utterance) -> Array:
        spans = self.spans(np.concatenate(list(utterance.audio())), utterance.rate)
        voiced = np.zeros(utterance.num_frames, bool)
        for start, end in np.rint((spans + np.array([-1, 1]) * self.speech_margin) / utterance.frame_seconds):
            voiced[max(int(start), 0) : int(end)] = True
        return voiced

    def spans(self, samples: Array, rate: int) -> Array:
        """[stretches, 2]: the seconds at which speech starts and ends, without margins."""
        return self.spans_in(speech_probabilities(samples, rate), len(samples) / rate)

    def spans_in(self, probability: Array, seconds: float) -> Array:
        # Once speech has begun, a lower probability keeps it going, so that a word is not cut at a weak sound.
        stretches = [
            (first, stop)
            for first, stop in runs(probability > 0.7 * self.speech_threshold)
            if (probability[first:stop] > self.speech_threshold).sum() >= _LEAST_FRAMES
        ]
        return np.minimum(np.reshape(stretches, (-1, 2)) * FRAME_SECONDS, seconds)


def runs(mask: Array) -> Array:
    """[runs, 2]: where each run of true values starts and stops."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def speech_probabilities(samples: Array, rate: int) -> Array:
    """One for each 32 ms of samples on the scale of int16."""
    if rate != _RATE:
        samples = soxr.resample(samples, rate, _RATE)
    peak = max(samples.max(initial=0), -samples.min(initial=0))
    gain = np.float32(max(1 / FULL_SCALE, _LEAST_PEAK / max(peak, 1)))
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    context, found = np.zeros(_CONTEXT, np.float32), [np.zeros(0, np.float32)]
    for first in range(0, len(samples), _BLOCK * _HOP):
        block = samples[first : first + _BLOCK * _HOP] * gain
        block = np.concatenate([context, block, np.zeros(-len(block) % _HOP)], dtype=np.float32)
        frames, context = framed(block, _CONTEXT + _HOP, _HOP).copy(), block[-_CONTEXT:]
        probability, hidden, cell = _session().run({"input": frames, "h": hidden, "c": cell})
        found.append(probability)
    return np.concatenate(found)


def noisy_speech_probabilities(samples: Array, rate: int) -> Array:
    """Like `speech_probabilities`, for a noisy call in a live room, in which the network often hears no speech.

    It is the mean over two altered copies, each with something in the band that a telephone leaves empty. Either
    alone would take some machines for speech.
    """
    if rate != _RATE:
        samples = soxr.resample(samples, rate, _RATE)
    rectified = samples + np.abs(samples) / 2
    blocks = np.split(samples, range(_BLOCK * _HOP, len(samples), _BLOCK * _HOP))
    mirrored = np.concatenate([_denoised(block) for block in blocks])
    mirrored[::2] *= 1.2
    mirrored *= FULL_SCALE / max(np.abs(mirrored).max(), 1)
    return (speech_probabilities(rectified, _RATE) + speech_probabilities(mirrored, _RATE)) / 2


def _denoised(samples: Array) -> Array:
    """The samples less their steady noise, by spectral subtraction."""
    from scipy import ndimage, signal  # slow to import

    spectra = signal.stft(np.pad(samples, (0, _HOP)), nperseg=_HOP)[2]
    power = ndimage.uniform_filter(np.square(np.abs(spectra)), 3)
    noise = np.percentile(power, 25, axis=1, keepdims=True)
    gain = np.clip(1 - 2 * noise / np.maximum(power, 1e-9), 0.1, 1)
    return signal.istft(spectra * gain, nperseg=_HOP)[1][: len(samples)].astype(np.float32)


@cache
def _session() -> OnnxSession:
    installation.require("speech detection", "onnxruntime", "silero_vad")
    package = importlib.util.find_spec("silero_vad")  # not imported, since that would import torch
    assert package
    assert package.origin
    return OnnxSession(Path(package.origin).with_name("data") / "silero_vad_16k_sequence.onnx")
