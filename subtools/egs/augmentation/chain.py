"""From a chunk's audio to a training example, for wav egs and shards alike."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.audio.effects import change_speed, looped
from subtools.egs.augmentation.noise_reverb import AudioAugmenter, Effects, Voices
from subtools.egs.augmentation.spec_augment import Masks, draw_masks
from subtools.egs.padding import Padded
from subtools.egs.settings import AugmentSettings
from subtools.features.frontend import Frontend

# For a speed: as many of the chunk's stored samples as that speed needs, and the chunk's length.
ChunkAudio = Callable[[float], tuple[Array, int]]


class AudioChain:
    """Draws a speed, adds rooms and sounds, runs the front end and masks the features, in that order.

    At another speed a speaker is a new class, so `speakers` is the size of each speed's block of labels.
    """

    def __init__(self, frontend: Frontend, settings: AugmentSettings, speakers: int, voices: Voices) -> None:
        self._frontend, self._settings = frontend, settings
        self._first_labels = {speed: speakers * block for block, speed in enumerate(settings.class_speeds)}
        self._augment = AudioAugmenter(settings, frontend.rate, voices)

    def __call__(self, audio: ChunkAudio, label: int, rng: np.random.Generator) -> tuple[Any, int]:
        """The chunk, which has the `shape` [frames, dim], and its label."""
        speed = self._settings.speeds[rng.integers(len(self._settings.speeds))]
        return self._chunk(*audio(speed), speed, rng), label + self._first_labels[speed]

    def collate(self, chunks: Sequence[Any]) -> dict[str, Any]:
        return {"features": np.stack(chunks, dtype=np.float32)}

    def _chunk(self, samples: Array, length: int, speed: float, rng: np.random.Generator) -> Any:
        samples = self._augment(looped(change_speed(samples.astype(np.float32), speed), length), rng)
        features = self._frontend.normalize(self._frontend.extract([samples], rng).features)
        draw_masks(features.shape, self._settings, rng).apply(features)
        return features


class Drawn(NamedTuple):
    """A chunk's stored samples, with all that is still to be done to them."""

    samples: Array
    speed: float
    effects: Effects
    dither_seed: int
    shape: tuple[int, int]  # of its features
    masks: Masks


class DrawingChain(AudioChain):
    """Reads the audio and draws what AudioChain would. `nnet.audio_chain` applies it to whole batches."""

    def _chunk(self, samples: Array, length: int, speed: float, rng: np.random.Generator) -> Drawn:
        frontend = self._frontend
        shape = _frame_count(frontend, length), frontend.dim
        effects = self._augment.draw(frontend.num_samples(shape[0]), rng)
        dither_seed = int(rng.integers(2**63)) if frontend.dithers else 0
        return Drawn(samples, speed, effects, dither_seed, shape, draw_masks(shape, self._settings, rng))

    def collate(self, chunks: Sequence[Drawn]) -> dict[str, Any]:
        """Each effect comes with the rows that get it. Arrays of objects stay on the host."""
        arrays = {
            "samples": Padded([chunk.samples for chunk in chunks]),
            "lengths": np.array([int(len(chunk.samples) / chunk.speed + 0.5) for chunk in chunks]),  # at their speeds
            "frames": np.array([chunks[0].shape[0]], object),
            "dither_seed": np.array([chunks[0].dither_seed], object),
        }
        speeds = np.array([chunk.speed for chunk in chunks])
        arrays |= {f"speed {speed}": np.flatnonzero(speeds == speed) for speed in set(speeds.tolist()) - {1}}
        return arrays | _collated_effects([chunk.effects for chunk in chunks]) | _collated_masks(chunks)


def _collated_effects(effects: Sequence[Effects]) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    if responses := {row: one.response for row, one in enumerate(effects) if one.response is not None}:
        arrays |= {"reverb_rows": np.array([*responses]), "responses": Padded([*responses.values()])}
    if noises := {row: one.noise for row, one in enumerate(effects) if one.noise is not None}:
        snrs = np.array([effects[row].noise_snr for row in noises], np.float32)
        arrays |= {"noise_rows": np.array([*noises]), "noises": Padded([*noises.values()]), "noise_snrs": snrs}
    if rows := [row for row, one in enumerate(effects) if one.voices]:
        arrays |= {
            "babble_rows": np.array(rows),
            "voices": Padded([voice for row in rows for voice in effects[row].voices]),
            "voice_rows": np.array([row for row in rows for _ in effects[row].voices]),
            "babble_snrs": np.array([effects[row].babble_snr for row in rows], np.float32),
        }
    return arrays


def _collated_masks(chunks: Sequence[Drawn]) -> dict[str, Array]:
    if not (most := max(len(chunk.masks.boxes) for chunk in chunks)):
        return {}
    boxes = [chunk.masks.boxes + [(0, 0, 0, 0)] * (most - len(chunk.masks.boxes)) for chunk in chunks]
    return {"boxes": np.array(boxes), "gains": np.array([math.prod(chunk.masks.gains) for chunk in chunks], np.float32)}


@lru_cache(maxsize=64)
def _frame_count(frontend: Frontend, length: int) -> int:
    return len(frontend.extract([np.zeros(length, np.float32)]).features)
