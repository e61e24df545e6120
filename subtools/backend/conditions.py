"""Calibration by conditions: the inputs that it takes from them, and the ranges that it was fitted on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from subtools.arrays import Array
from subtools.features.conditions import Conditions

INPUTS = 12  # the columns that `pair_inputs` gives
TELEPHONE, _WIDEBAND = 4600, 6000  # hertz; resamplers leave telephone audio at up to 4500
_CLEAN = 35  # decibels; a higher SNR tells of a noise gate or a codec, and not of better audio


class FittedConditions(NamedTuple):
    """The range and the median of each condition among the development recordings."""

    lowest: Conditions
    typical: Conditions
    highest: Conditions

    @classmethod
    def of(cls, table: Array) -> Self | None:
        """Summarise the conditions [recordings, 3], leaving out the oddest 2% at each end. None if none is known."""
        known = table[np.isfinite(table).all(1) & (table[:, 0] > 0)]
        if not len(known):
            return None
        known[:, 2] = np.minimum(known[:, 2], _CLEAN)
        return cls(*(Conditions(*row) for row in np.percentile(known, [2, 50, 98], axis=0).round(3).tolist()))

    @classmethod
    def from_json(cls, record: Mapping[str, Sequence[float]]) -> Self:
        table = np.array([record[name] for name in Conditions._fields], np.float64).T
        if not (table[:, 0] > 0).all() or not (np.diff(table, axis=0) >= 0).all():
            raise ValueError("its conditions are not ranges")
        return cls(*(Conditions(*row) for row in table.tolist()))

    def to_json(self) -> dict[str, list[float]]:
        return {name: [getattr(row, name) for row in self] for name in Conditions._fields}

    def hardships(self, table: Array) -> Array:
        """For [recordings, 3], how much shorter, narrower and noisier than typical each is.

        What is unknown counts as typical, and nothing is extrapolated beyond the fitted ranges.
        """
        within = np.where(np.isnan(table), self.typical, np.clip(table, self.lowest, self.highest))
        return _hardships(within) - _hardships(np.array([self.typical]))

    def differences(self, table: Array) -> dict[tuple[str, str], Array]:
        """The rows of `table` that lie well outside the fitted ranges, by (condition, how they differ)."""
        (speech, bandwidth, snr), low, high = table.T, self.lowest, self.highest
        return {
            ("speech", "less speech"): speech < 0.6 * low.speech,
            ("bandwidth", "a narrower bandwidth"): bandwidth < 0.75 * low.bandwidth,
            ("bandwidth", "a wider bandwidth"): 0.75 * bandwidth > high.bandwidth,
            ("snr", "more noise or reverberation"): snr < low.snr - 5,
        }

    def range_text(self, name: str) -> str:
        return figures_text(name, getattr(self.lowest, name), getattr(self.highest, name))


def figures_text(name: str, *values: float) -> str:
    """One value of a condition, or a range, with its unit."""
    digits, unit = {"speech": (1, "s of speech"), "bandwidth": (0, "Hz"), "snr": (0, "dB SNR")}[name]
    return f"{' to '.join(f'{value:.{digits}f}' for value in values)} {unit}"


def _hardships(table: Array) -> Array:
    speech, bandwidth, snr = table.T
    return np.column_stack([speech**-0.5, np.interp(bandwidth, (TELEPHONE, _WIDEBAND), (1, 0)), np.exp(-snr / 15)])


def pair_inputs(scores: Array, left: Array, right: Array) -> Array:
    """The calibration's inputs from both sides' hardships. The first half move its offset, and the rest its slope.

    Each hardship enters as that of the better and of the worse side, so a mismatched pair has its own calibration.
    """
    sides = np.column_stack([np.minimum(left, right), np.maximum(left, right)])
    return np.column_stack([sides, sides * scores[:, None]])
