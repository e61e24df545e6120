"""Error rates in the Python API."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from subtools.errors import SubtoolsError
from subtools.metrics.roc import Costs, Roc


@dataclass(frozen=True)
class Metrics:
    """The answer of `compute_metrics`. Rates are in percent."""

    eer: float
    min_dcf: float  # normalised, with both costs 1
    threshold: float  # the one that was given, or else that of the EER
    misses: float  # at that threshold
    false_accepts: float


def compute_metrics(
    scores: ArrayLike, is_target: ArrayLike, *, p_target: float = 0.01, threshold: float | None = None
) -> Metrics:
    """The error rates of trials, from their scores and from whether each is of one speaker.

    >>> compute_metrics([0.9, 0.7, 0.4, 0.1], [True, False, True, False]).eer
    50.0
    """
    values, labels = np.asarray(scores, np.float64), np.asarray(is_target)
    if values.shape != labels.shape or not np.isin(labels, (0, 1)).all():
        raise SubtoolsError(f"is_target must have a truth value for each of the {values.size:,} scores")
    roc = Roc(values, labels.astype(bool))
    limit = roc.eer_threshold() if threshold is None else threshold
    return Metrics(roc.eer(), roc.min_dcf(Costs(p_target)), limit, *roc.errors_at(limit))
