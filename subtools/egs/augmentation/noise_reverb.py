"""Reverberation, noise, babble and a telephone line, added to a training chunk's audio."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.audio.effects import SoundBank, mix, power, reverberate, telephone, unclipped, upsampled
from subtools.corpora.layouts import sound_clips
from subtools.egs.settings import AugmentSettings

Voices = Callable[[np.random.Generator, int], Array]  # gives speech of the length asked for


class Effects(NamedTuple):
    """What was drawn for one chunk. The sounds are as they are stored, and as long as the chunk."""

    response: Array | None
    noise: Array | None
    noise_snr: float
    voices: Sequence[Array]
    babble_snr: float

    def apply(self, samples: Array) -> Array:
        if self.response is not None:
            samples = reverberate(samples, self.response.astype(np.float32))
        if self.noise is not None:
            samples = mix(samples, self.noise.astype(np.float32), self.noise_snr)
        if self.voices:
            voices = [voice.astype(np.float32) for voice in self.voices]
            babble = np.sum([voice / np.float32(np.sqrt(max(power(voice), 1e-10))) for voice in voices], axis=0)
            samples = mix(samples, babble, self.babble_snr)
        return samples


class AudioAugmenter:
    """Adds reverberation, noise, babble and a telephone line to a chunk's samples: `augmenter(samples, rng)`.

    Each effect is drawn on its own, and each folder of sounds is as likely as the others.
    """

    def __init__(self, settings: AugmentSettings, rate: int, voices: Voices | None = None) -> None:
        self._settings, self._rate, self._voices = settings, rate, voices
        self._rirs, self._noises, self._babble = (
            [SoundBank(sound_clips(Path(path)), rate, as_stored=True) for path in paths]
            for paths in (settings.rirs, settings.noise, settings.babble)
        )

    def __call__(self, samples: Array, rng: np.random.Generator) -> Array:
        length, share = len(samples), self._settings.telephone_prob
        samples = self.draw(length, rng).apply(samples)
        if share and rng.random() < share:
            narrow = telephone(unclipped(samples), self._rate, band_pass=False)
            samples = np.resize(upsampled(narrow, 8000, self._rate, sharp=True), length)  # rounding may cost a sample
        return samples

    def draw(self, length: int, rng: np.random.Generator) -> Effects:
        """Draw a chunk's room, noise and babble. The telephone line is not among them."""
        settings, response, noise, voices = self._settings, None, None, []
        noise_snr = babble_snr = 0.0
        if self._rirs and rng.random() < settings.reverb_prob:
            response = _one(self._rirs, rng).impulse_response(rng)
        if self._noises and rng.random() < settings.noise_prob:
            noise, noise_snr = _one(self._noises, rng).sound(rng, length), rng.uniform(*settings.noise_snr)
        speech = _one(self._babble, rng).sound if self._babble else self._voices
        if speech and rng.random() < settings.babble_prob:
            voices = [speech(rng, length) for _ in range(rng.integers(*settings.babble_voices, endpoint=True))]
            babble_snr = rng.uniform(*settings.babble_snr)
        return Effects(response, noise, noise_snr, voices, babble_snr)


def _one(banks: list[SoundBank], rng: np.random.Generator) -> SoundBank:
    return banks[rng.integers(len(banks))] if len(banks) > 1 else banks[0]  # a draw from one uses no random bits
