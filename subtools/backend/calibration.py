"""Calibration and fusion: a linear map from scores and quality measures to a log-likelihood ratio."""

import hashlib
import logging
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError, counted
from subtools.files.text import to_bytes
from subtools.kaldi.trials import Pairs
from subtools.metrics.roc import Roc

log = logging.getLogger(__name__)

_RIDGE = 1e-6  # keeps the weights finite when the trials can be told apart without error


class Calibration(NamedTuple):
    """A fitted linear map, from `fit_calibration`. Call it on scores to get log-likelihood ratios."""

    weights: Array
    offset: float
    fitted_on: Array  # the marks of its trials, sorted

    def __call__(self, inputs: Array) -> Array:
        """[trials, inputs] to log-likelihood ratios."""
        return inputs @ self.weights + self.offset

    def refuse_overlap(self, trials: Pairs, remedy: str) -> None:
        if not self.fitted_on.size:
            return
        marks = trial_marks(trials)
        nearest = self.fitted_on.take(np.searchsorted(self.fitted_on, marks), mode="clip")
        if shared := int((nearest == marks).sum()):
            raise SubtoolsError(
                f"the calibration was fitted on {counted(shared, 'trial')} of these, so their scores would look better "
                f"calibrated than they are. Use other trials, or {remedy}"
            )


def trial_marks(trials: Pairs) -> Array:
    """A 64-bit mark of each pair, whichever way round. It recognises a trial without keeping anyone's id."""
    marks = np.frombuffer(b"".join(hashlib.sha256(to_bytes(key)).digest()[:8] for key in trials.ids), "<u8")
    return marks[trials.enroll] + marks[trials.test]


def fit_calibration(inputs: Array, trials: Pairs, prior: float = 0.5) -> Calibration:
    """Fit a calibration to labelled trials, in which targets have the weight `prior`, however many they are."""
    if trials.values is None:
        raise SubtoolsError("calibration needs trials with labels; a line is `enroll test target` or `... nontarget`")
    is_target = trials.values == 1
    Roc(inputs[:, 0], is_target)  # refuses trials of one kind
    fitted = logistic_regression(inputs, is_target, np.ones(len(inputs)), prior)
    if (errors := int(((fitted(inputs) > 0) != is_target).sum())) < 30:
        log.warning(
            "the calibration trials have only %s, too few for ratios to rely on; use more", counted(errors, "error")
        )
    return fitted._replace(fitted_on=np.unique(trial_marks(trials)))


def logistic_regression(
    inputs: Array, is_target: Array, shares: Array, prior: float = 0.5, ridge: float = _RIDGE
) -> Calibration:
    """Fit a calibration, without marks. Within targets and within non-targets, a trial counts by its share."""
    centre, spread = inputs.mean(0), inputs.std(0)
    spread[spread < 1e-9 * np.maximum(np.abs(centre), 1e-30)] = np.inf  # a constant input gets no weight
    x = np.column_stack([(inputs - centre) / spread, np.ones(len(inputs))])
    sign, log_odds = np.where(is_target, 1.0, -1.0), np.log(prior / (1 - prior))
    mass = shares * np.where(is_target, prior / shares[is_target].sum(), (1 - prior) / shares[~is_target].sum())

    def cost(weights: Array) -> float:
        return float(mass @ np.logaddexp(0, -sign * (x @ weights + log_odds)) + ridge / 2 * weights @ weights)

    weights = np.zeros(x.shape[1])
    for _ in range(100):  # Newton's method, halving a step that goes too far
        wrong = np.exp(-np.logaddexp(0, sign * (x @ weights + log_odds)))
        gradient = ridge * weights - (mass * sign * wrong) @ x
        step = np.linalg.solve(x.T * (mass * wrong * (1 - wrong)) @ x + ridge * np.eye(len(weights)), gradient)
        if gradient @ step < 1e-14:
            break
        before = cost(weights)
        while cost(weights - step) > before:
            step /= 2
        weights -= step
    slopes = weights[:-1] / spread
    return Calibration(slopes, float(weights[-1] - slopes @ centre), np.empty(0, "<u8"))
