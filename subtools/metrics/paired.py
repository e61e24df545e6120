"""Whether two systems really differ on the same trials: a bootstrap that draws the same speakers for both."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.kaldi.trials import Pairs
from subtools.metrics.intervals import CONFIDENCE, resampled
from subtools.metrics.measures import is_target
from subtools.metrics.roc import Costs, Roc


class Difference(NamedTuple):
    """A system's figure less the baseline's, with its interval and its two-sided p-value. Below 0 is better."""

    value: float
    low: float
    high: float
    p: float

    @property
    def verdict(self) -> str:
        if self.high < 0:
            return "better"
        return "worse" if self.low > 0 else "not clearly different"


def paired_bootstrap(
    trials: Pairs, baseline: Array, others: Sequence[Array], speakers: Array, costs: Costs, count: int = 1000
) -> list[dict[str, Difference]] | None:
    """For each of the `others`' scores, how its `eer` and `min_dcf` differ from the baseline's.

    `speakers` is from `intervals.speakers_of`. Intervals and p-values allow for the number of `others` (Bonferroni),
    so that the chance of any false verdict on a figure stays at 5%. None if the speakers are too few to resample.
    """
    figures, draws = [], []
    for scores in (baseline, *others):
        if (samples := resampled(trials, scores, speakers, [costs], count)) is None:
            return None
        roc = Roc(scores, is_target(trials))
        figures.append({"eer": roc.eer(), "min_dcf": roc.min_dcf(costs)})
        draws.append(samples)
    tested = len(np.union1d(speakers[trials.enroll], speakers[trials.test]))

    def difference(system: int, name: str) -> Difference:
        value, drawn = figures[system][name] - figures[0][name], draws[system][name] - draws[0][name]
        return _with_interval(value, drawn, tested, len(others))

    return [{name: difference(system, name) for name in figures[0]} for system in range(1, len(figures))]


def _with_interval(value: float, draws: Array, speakers: int, comparisons: int) -> Difference:
    """Student's interval around the draws' spread. Their percentiles would be too narrow for a few speakers."""
    from scipy.special import stdtr, stdtrit  # slow to import

    freedom = speakers - 1
    error = max(float(draws.std()) * (speakers / freedom) ** 0.5, 1e-12)
    margin = error * float(stdtrit(freedom, 1 - (1 - CONFIDENCE / 100) / 2 / comparisons))
    p = 2 * comparisons * float(stdtr(freedom, -abs(value) / error))
    return Difference(value, value - margin, value + margin, min(p, 1.0))
