"""Where a channel holds only another channel's sound: crosstalk between microphones, or the echo of a line."""

from itertools import permutations

import numpy as np
from scipy.ndimage import maximum_filter1d

from subtools.arrays import Array
from subtools.diarization.turns import union
from subtools.features.detectors.silero import runs

FRAME = 0.02  # seconds, over which the channels' powers are measured
_MOST_DELAY = 40  # frames
_LOUD = 0.85  # the quantile of a channel's power above which its party is taken to speak
_MARGIN = 4.0  # times the expected echo, up to which a channel holds nothing else
_MOST_SHARE = 0.7  # of the source's power; a sound that is as loud on two channels stays on both
_REACH = 15  # frames that are judged together, which also covers a room's decay
_CRUMB = 0.3  # seconds; less sound between two leaks is a part of them


def leaks(powers: Array) -> list[Array]:
    """For the powers [channels, frames]: the spans [leaks, 2] of each channel in which others' echoes explain it."""
    expected = np.zeros_like(powers)
    for source, channel in permutations(range(len(powers)), 2):
        expected[channel] += _echo(powers[source], powers[channel])
    is_leak = maximum_filter1d(powers, _REACH) < maximum_filter1d(expected, _REACH)
    return [union(runs(own) * FRAME, _CRUMB) for own in is_leak]


def are_copies(powers: Array) -> bool:
    """Whether all channels hold the same sound, as those of a mono recording that was saved as stereo."""
    levels = np.sqrt(powers)
    norms = np.linalg.norm(levels, axis=1)
    return bool((levels @ levels[0] > 0.99 * norms * norms[0]).all())


def _echo(source: Array, channel: Array) -> Array:
    """The most power that `source` may put into `channel`, by the delay and the gain that the recording shows."""
    loud = np.flatnonzero(source > np.quantile(source, _LOUD))
    if not len(loud):
        return np.zeros_like(source)
    later = np.pad(channel, (0, _MOST_DELAY), "edge")[loud + np.arange(_MOST_DELAY)[:, None]]
    gains = np.log(later / source[loud] + 1e-9)  # [delays, loud frames]
    low, high = np.quantile(gains, [0.1, 0.6], axis=1)  # the highest are those of both parties at once
    delay = (high - low).argmin()
    return min(_MARGIN * np.exp(high[delay]), _MOST_SHARE) * np.pad(source, (delay, 0))[: len(source)]
