"""Measures of a verification system. Tied scores are accepted or rejected together, so line order never counts."""

from dataclasses import dataclass

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError


@dataclass(frozen=True)
class Costs:
    """An operating point of the detection cost: the prior of a target, and the cost of each kind of error."""

    p_target: float = 0.01
    c_miss: float = 1.0
    c_fa: float = 1.0

    def __post_init__(self) -> None:
        if not (0 < self.p_target < 1 and 0 < self.c_miss < np.inf and 0 < self.c_fa < np.inf):
            raise SubtoolsError("the target prior must be between 0 and 1, and the costs above 0")

    def normalized(self, miss: Array | float, false_accept: Array | float) -> Array:
        """The detection cost, where 1 is that of always giving the cheaper answer."""
        weights = self.p_target * self.c_miss, (1 - self.p_target) * self.c_fa
        return (weights[0] * np.asarray(miss) + weights[1] * np.asarray(false_accept)) / min(weights)

    @property
    def threshold(self) -> float:
        """Bayes' threshold for a log-likelihood ratio."""
        return float(np.log((1 - self.p_target) * self.c_fa / (self.p_target * self.c_miss)))


class Roc:
    """The error rates of a score list at every threshold, and the metrics that follow from them.

    `miss[i]` and `false_accept[i]` hold when scores from `thresholds[i]` up are accepted. The last accepts none.
    """

    def __init__(self, scores: Array, is_target: Array) -> None:
        self.targets, self.nontargets = np.sort(scores[is_target]), np.sort(scores[~is_target])
        if not len(self.targets) or not len(self.nontargets):
            kind = "targets" if len(self.targets) else "non-targets"
            raise SubtoolsError(f"the trials are all {kind}; error rates need both kinds")
        if not np.isfinite(scores).all():
            raise SubtoolsError("some scores are NaN or infinite")
        self.thresholds = np.append(np.unique(scores), np.inf)
        self.miss = np.searchsorted(self.targets, self.thresholds) / len(self.targets)
        self.false_accept = 1 - np.searchsorted(self.nontargets, self.thresholds) / len(self.nontargets)

    def eer(self) -> float:
        """The equal error rate, in percent."""
        return equal_error_rate(self.miss, self.false_accept)

    def min_dcf(self, costs: Costs) -> float:
        return float(costs.normalized(self.miss, self.false_accept).min())

    def act_dcf(self, costs: Costs) -> float:
        """The cost when the scores are taken as log-likelihood ratios."""
        at = np.searchsorted(self.thresholds, costs.threshold)
        return float(costs.normalized(self.miss[at], self.false_accept[at]))

    def errors_at(self, threshold: float) -> tuple[float, float]:
        """The misses and the false accepts, in percent, when scores from `threshold` up are accepted."""
        if np.isnan(threshold):
            raise SubtoolsError("the threshold must be a number, not nan")
        return 100 * float(np.mean(self.targets < threshold)), 100 * float(np.mean(self.nontargets >= threshold))

    def eer_threshold(self) -> float:
        return self._between(int(np.abs(self.miss - self.false_accept).argmin()))

    def far_threshold(self, rate: float) -> float:
        """The lowest threshold that accepts no more than this share of the non-targets."""
        return self._between(int(np.argmax(self.false_accept <= rate + 1e-12)))

    def _between(self, at: int) -> float:
        """A threshold that decides as thresholds[at] does, halfway to the score below, where rounding cannot tip it."""
        scores = self.thresholds[:-1]
        if at == len(scores):
            return float(scores[-1] + 1e-4 * max(1, abs(scores[-1])))
        return float((scores[at] + scores[max(at - 1, 0)]) / 2)

    def cllr(self) -> float:
        """Cllr in bits, when the scores are taken as log-likelihood ratios."""
        return float(np.logaddexp(0, -self.targets).mean() + np.logaddexp(0, self.nontargets).mean()) / np.log(4)

    def min_cllr(self) -> float:
        """Cllr after the best monotonic calibration."""
        from scipy.optimize import isotonic_regression  # slow to import

        # Scores between which no target lies would be pooled anyway; pooling them first saves memory.
        rises = np.diff(self.miss) > 0
        corners = np.concatenate([[True], rises[1:] | rises[:-1], [True]])
        targets, nontargets = np.diff(self.miss[corners]), -np.diff(self.false_accept[corners])
        posterior = isotonic_regression(targets / (targets + nontargets), weights=targets + nontargets).x
        bits = [
            mass[mass > 0] @ -np.log2(p[mass > 0]) for mass, p in ((targets, posterior), (nontargets, 1 - posterior))
        ]
        return float(sum(bits) / 2)


def equal_error_rate(miss: Array, false_accept: Array) -> float:
    """The EER in percent: where the line through the operating points crosses miss = false accept."""
    at = int(np.argmax(miss >= false_accept))
    before, after = false_accept[at - 1] - miss[at - 1], miss[at] - false_accept[at]
    return float(100 * (miss[at - 1] + (miss[at] - miss[at - 1]) * before / (before + after)))
