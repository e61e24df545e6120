"""SpecAugment and cutout: masks on a chunk's features."""

from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.egs.settings import AugmentSettings, MaskSettings


class Masks(NamedTuple):
    """The rectangles of a chunk's features to zero, and the factors that make up for them."""

    boxes: list[tuple[int, int, int, int]]  # first frame, end frame, first bin, end bin
    gains: list[float]

    def apply(self, features: Array) -> None:
        for first, end, low, high in self.boxes:
            features[first:end, low:high] = 0
        for gain in self.gains:
            features *= gain


def draw_masks(shape: tuple[int, ...], settings: AugmentSettings, rng: np.random.Generator) -> Masks:
    """The masks that `settings.aug` asks for, for features of the shape [frames, bins]."""
    if not settings.aug:
        return Masks([], [])
    return (_spec_augment if settings.aug == "specaugment" else _cutout)(shape, settings.aug_params, rng)


def _spec_augment(shape: tuple[int, ...], settings: MaskSettings, rng: np.random.Generator) -> Masks:
    """Bands of bins and spans of frames. Scaling the whole makes up for each band."""
    frames, bins = shape
    bands = [_mask(bins, settings.frequency, rng) for _ in range(_how_many(settings.rows, settings.random_rows, rng))]
    spans = [_mask(frames, settings.frame, rng) for _ in range(_how_many(settings.cols, settings.random_cols, rng))]
    boxes = [(0, frames, *band) for band in bands] + [(*span, 0, bins) for span in spans]
    return Masks(boxes, [bins / max(bins - (high - low), 1) for low, high in bands])


def _cutout(shape: tuple[int, ...], settings: MaskSettings, rng: np.random.Generator) -> Masks:
    (frames, bins), count = shape, _how_many(settings.num_cut, settings.random_cut, rng)
    boxes = [(*_mask(frames, settings.frame, rng), *_mask(bins, settings.frequency, rng)) for _ in range(count)]
    return Masks(boxes, [])


def _how_many(most: int, at_random: bool, rng: np.random.Generator) -> int:
    return int(rng.integers(1, most, endpoint=True)) if at_random and most else most


def _mask(size: int, share: float, rng: np.random.Generator) -> tuple[int, int]:
    width = int(rng.integers(int(size * share + 1e-9), endpoint=True))
    start = int(rng.integers(size - width, endpoint=True))
    return start, start + width
