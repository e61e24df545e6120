"""Placing thresholds on scores, also at false-accept rates that are too low to count."""

from statistics import NormalDist

import numpy as np

from subtools.arrays import Array
from subtools.metrics.roc import Roc

USUAL_FAR = 0.01
LEAST_FALSE_ACCEPTS = 10  # among the development trials, for their rate to be counted
_TAIL = 0.03  # the share of the non-targets from whose scores lower rates are extrapolated


def fit_thresholds(roc: Roc, rate: float) -> dict[str, float]:
    """The thresholds `eer` and `far` of a back end, with `far_rate` and `far_slope`.

    The highest non-target scores are taken to fall off exponentially: each `far_slope` divides the rate by e.
    """
    count = len(roc.nontargets)
    tail = roc.nontargets[-max(round(_TAIL * count), LEAST_FALSE_ACCEPTS) - 1 :]
    slope = float(np.mean(tail - tail[0])) or 1.0
    far = roc.far_threshold(rate)
    if rate * count < LEAST_FALSE_ACCEPTS and rate < len(tail) / count:
        far = max(far, float(tail[0] + slope * np.log(len(tail) / count / rate)))
    return {"eer": roc.eer_threshold(), "far": far, "far_rate": rate, "far_slope": slope}


def chance_limit(scores: Array, rate: float) -> float:
    """The score that this share of strangers reach, if their `scores` are Gaussian but for a few targets."""
    middle, upper = np.percentile(scores, [50, 84.13])
    return float(middle - NormalDist().inv_cdf(rate) * (upper - middle))
