"""Sliding mean (and variance) normalisation, as Kaldi's apply-cmvn-sliding."""

from dataclasses import dataclass, replace

import numpy as np

from subtools.arrays import Array
from subtools.features.options import option, require

_BLOCK = 4096  # frames; bounds the float64 sums of a long recording
_RUN = 16
_RUNNING = np.tri(_RUN, dtype=np.float32)


@dataclass(frozen=True)
class CmnOptions:
    """apply-cmvn-sliding's options, with the values of Kaldi's speaker recipes as defaults."""

    cmn_window: int = option(300, "frames in the window; 0 is the whole utterance")
    center: bool = option(True, "centre the window on the frame; otherwise it ends there")
    min_cmn_window: int = option(100, "least window at the start, without --center")
    norm_vars: bool = option(False, "also divide by the deviation")
    level_only: bool = option(False, "subtract one mean from all bins, so the spectrum keeps its shape", later=True)

    def __post_init__(self) -> None:
        require(self.cmn_window >= 0 and self.min_cmn_window > 0, "CMN windows cannot be negative")
        require(not (self.level_only and self.norm_vars), "CMN takes --level-only or --norm-vars, not both")


def sliding_cmn(features: Array, options: CmnOptions) -> Array:
    """Normalise [frames, dim] by a window that moves inward at the edges."""
    if options.level_only:
        level = features.mean(1, keepdims=True)
        return features + (sliding_cmn(level, replace(options, level_only=False)) - level)
    total = len(features)
    window = options.cmn_window or total
    whole = total <= window and (options.center or not options.cmn_window)
    if whole and total:
        centred = features - features.mean(0, dtype=np.float64).astype(np.float32)
        if options.norm_vars:
            centred /= np.sqrt(np.maximum(np.square(centred).mean(0, dtype=np.float64), 1e-10)).astype(np.float32)
        return centred.astype(np.float32, copy=False)
    if options.center and not options.norm_vars:
        return _less_moving_mean(features, window)
    frame = np.arange(total)
    if options.center:
        first = np.clip(frame - window // 2, 0, total - window)
        stop = first + window
    else:
        stop = np.maximum(frame + 1, options.min_cmn_window)
        first = np.maximum(np.maximum(frame - window, 0) - np.maximum(stop - total, 0), 0)
        stop = np.minimum(stop, total)
    result = np.empty(features.shape, np.float32)
    for start in range(0, total, _BLOCK):
        rows = slice(start, start + _BLOCK)
        origin = first[rows].min()
        span, bounds = features[origin : stop[rows].max()], (first[rows] - origin, stop[rows] - origin)
        mean = _window_means(span, *bounds)
        centred = features[rows] - mean
        if options.norm_vars:
            centred /= np.sqrt(np.maximum(_window_means(np.square(span, dtype=np.float64), *bounds) - mean**2, 1e-10))
        result[rows] = centred
    return result


def _less_moving_mean(features: Array, window: int) -> Array:
    """Subtract a centred moving mean, by a running sum: several times as fast as the general case."""
    result, half, moves = np.empty(features.shape, np.float32), window // 2, len(features) - window
    mean = features[:window].mean(0, dtype=np.float64)
    np.subtract(features[: half + 1], mean.astype(np.float32), out=result[: half + 1])
    for first in range(0, moves, _BLOCK):
        count = min(_BLOCK, moves - first)
        changes = np.zeros((-(-count // _RUN) * _RUN, features.shape[1]), np.float32)
        np.subtract(features[first + window :][:count], features[first:][:count], out=changes[:count])
        # Short running sums as a product, since numpy's cumsum goes down one column at a time.
        means = (_RUNNING / np.float32(window)) @ changes.reshape(-1, _RUN, features.shape[1])
        ends = mean + np.cumsum(means[:, -1], 0, np.float64)
        means += (ends - means[:, -1]).astype(np.float32)[:, None]
        rows, mean = slice(half + 1 + first, half + 1 + first + count), ends[-1]
        np.subtract(features[rows], means.reshape(changes.shape)[:count], out=result[rows])
    np.subtract(features[half + 1 + moves :], mean.astype(np.float32), out=result[half + 1 + moves :])
    return result


def _window_means(values: Array, first: Array, stop: Array) -> Array:
    sums = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, dtype=np.float64, out=sums[1:])
    return (sums[stop] - sums[first]) / (stop - first)[:, None]
