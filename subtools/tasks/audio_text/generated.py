"""The generated corpus: an event of some kind, pitch and pace over a background, with five captions."""

from itertools import product
from pathlib import Path

import numpy as np
import soundfile

from subtools.arrays import Array
from subtools.audio.effects import mix, power
from subtools.corpora.corpus import Corpus
from subtools.files.atomic import atomic_write
from subtools.kaldi.datadir import SYNTHETIC
from subtools.tasks.audio_text.sources import corpus_of, with_classes

_RATE, _SECONDS = 16000, 2
_KINDS = ("beeps", "buzzes", "rising chirps", "falling chirps", "bells", "puffs")
_PITCHES = {"low": 300, "middle": 900, "high": 2700}  # Hz
_PACES = {"slow": 2, "fast": 6}  # a second
_BACKGROUNDS = ("silence", "hiss", "rumble", "hum")
_SENTENCES = (
    "{pace} {pitch} {kind} over {background}",
    "This is a sound of {kind}, {pitch} and {pace}, with {background} behind.",
    "There is {background}, and {pace} {kind} at a {pitch} pitch.",
    "{pitch} {kind} repeat at a {pace} pace against {background}",
    "A recording of {background} with {pitch}, {pace} {kind}.",
)


def generate_part(name: str, count: int, folder: Path, seed: int) -> Corpus:
    """Write `count` sounds into `folder`. Each description is used once before any is used again."""
    rng = np.random.default_rng([seed, *name.encode()])
    descriptions, records = list(product(_KINDS, _PITCHES, _PACES, _BACKGROUNDS)), {}
    for number, choice in enumerate(np.resize(rng.permutation(len(descriptions)), count)):
        kind, pitch, pace, background = descriptions[choice]
        sound = _events(kind, _PITCHES[pitch] * rng.lognormal(0, 0.1), _PACES[pace] * rng.lognormal(0, 0.1), rng)
        sound = mix(sound, _background(background, rng), 40 if background == "silence" else rng.uniform(3, 15))
        path = folder / f"{name}{number:05d}.wav"
        with atomic_write(path, binary=True) as stream:
            soundfile.write(stream, sound * rng.uniform(0.02, 0.08) / np.sqrt(power(sound)), _RATE, format="WAV")
        texts = [text.format(kind=kind, pitch=pitch, pace=pace, background=background) for text in _SENTENCES]
        records[str(path)] = {"text": texts, "tag": [kind]}
    corpus = with_classes(corpus_of(records), _KINDS, labelled=False)
    corpus.files[SYNTHETIC] = "These sounds are generated, by `subtools prepare-audio-text`.\n"
    return corpus


def _events(kind: str, pitch: float, pace: float, rng: np.random.Generator) -> Array:
    time = np.arange(_SECONDS * _RATE) / _RATE
    age = (time * pace + rng.random()) % 1 / rng.uniform(0.5, 0.7)  # 0 to 1 while an event lasts
    sweep = {"rising chirps": 1, "falling chirps": -1}.get(kind, 0) * (age.clip(max=1) - 0.5)
    phase = 2 * np.pi * np.cumsum(pitch * 2**sweep) / _RATE
    if kind == "buzzes":
        wave = np.sum([np.sin(n * phase) / n for n in range(1, 9) if n * pitch < _RATE / 2], 0)
    elif kind == "bells":
        wave = (np.sin(phase) + 0.6 * np.sin(1.47 * phase)) * np.exp(-4 * age)
    elif kind == "puffs":
        wave = _noise(0.7 * pitch, 1.4 * pitch, rng)
    else:
        wave = np.sin(phase)
    return wave * np.clip(20 * np.minimum(age, 1 - age), 0, 1)


def _background(name: str, rng: np.random.Generator) -> Array:
    if name == "hum":
        phase = 2 * np.pi * rng.uniform(100, 130) * np.arange(_SECONDS * _RATE) / _RATE
        return np.sin(phase) + 0.7 * np.sin(4 * phase) + 0.05 * rng.standard_normal(len(phase))
    return _noise(*{"hiss": (3000, 8000), "rumble": (20, 250), "silence": (20, 8000)}[name], rng)


def _noise(low: float, high: float, rng: np.random.Generator) -> Array:
    """White noise in a band of hertz."""
    hertz = np.fft.rfftfreq(_SECONDS * _RATE, 1 / _RATE)
    return np.fft.irfft(np.fft.rfft(rng.standard_normal(_SECONDS * _RATE)) * ((low <= hertz) & (hertz <= high)))
