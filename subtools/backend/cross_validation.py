"""Fitting decisions to one labelled corpus, and measuring them on speakers that the fit has not seen."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from subtools.arrays import Array
from subtools.backend.backend import Backend
from subtools.backend.calibration import logistic_regression, trial_marks
from subtools.backend.conditions import INPUTS, FittedConditions
from subtools.backend.fitting import Labelled, fit_backend, set_thresholds
from subtools.backend.scoring import Scorer, locate
from subtools.backend.settings import BackendSettings
from subtools.backend.vectors import Vectors
from subtools.kaldi.trials import Pairs
from subtools.metrics.roc import Roc

_FOLDS = 5
_RIDGE = 1e-4  # a few speakers in one sitting are often told apart without error
_COPY_WEIGHT = 0.3  # against the real recordings, which are what will come
_FEW_SPEAKERS = 10  # a threshold that is placed on n speakers lets about exp(10 / n) times as many others pass
_COPY_TRIALS = 60_000  # more would only be slower


@dataclass(frozen=True)
class DevelopmentSet:
    """The vectors of labelled recordings and of their degraded copies, with trials among each."""

    vectors: Vectors
    speakers: Array  # a number for each vector
    kinds: Array  # the kind of speech of each, such as telephone or children; every kind counts alike
    is_copy: Array
    left: Array  # the rows of each trial
    right: Array

    @classmethod
    def of(
        cls,
        recordings: Vectors,
        copies: Vectors,
        copy_trials: Pairs,
        originals: Mapping[str, str],
        utt2spk: Mapping[str, str],
        utt2kind: Mapping[str, str],
    ) -> Self:
        """`originals` has each copy's recording. Two recordings make a trial if copies of them do."""
        keys, sources = [*recordings.keys, *copies.keys], [*recordings.keys, *map(originals.__getitem__, copies.keys)]
        conditions = np.concatenate([np.asarray(recordings.measured()), np.asarray(copies.measured())])
        matrix = np.concatenate([recordings.matrix, copies.matrix])
        vectors = Vectors(recordings.name, keys, matrix, recordings.model, conditions=conditions)
        rows = {key: row for row, key in enumerate(recordings.keys)}
        of_copies = np.stack(locate(copy_trials, vectors, vectors, allow_missing=True)[1:])
        of_recordings = np.unique(np.array([rows.get(key, -1) for key in sources])[of_copies], axis=1)
        of_recordings = of_recordings[:, (of_recordings >= 0).all(0)]
        left, right = np.hstack([of_recordings, of_copies[:, :: -(-of_copies.shape[1] // _COPY_TRIALS)]])
        speakers = np.unique([utt2spk[key] for key in sources], return_inverse=True)[1]
        kinds = np.array([utt2kind.get(key, "all") for key in sources])
        return cls(vectors, speakers, kinds, np.arange(len(keys)) >= len(recordings), left, right)

    @property
    def is_target(self) -> Array:
        return np.asarray(self.speakers[self.left] == self.speakers[self.right])

    def among(self, chosen: Array) -> Array:
        """Which trials lie among the vectors of a mask."""
        return np.asarray(chosen[self.left] & chosen[self.right])

    def only(self, chosen: Array) -> Self:
        """The vectors of a mask, with their trials."""
        trials, new_rows = self.among(chosen), np.cumsum(chosen) - 1
        speakers = np.unique(self.speakers[chosen], return_inverse=True)[1]
        vectors, sides = self.vectors.take(np.flatnonzero(chosen)), new_rows[[self.left[trials], self.right[trials]]]
        return type(self)(vectors, speakers, self.kinds[chosen], self.is_copy[chosen], *sides)

    def held_out(self) -> Iterator[tuple[Self, Array]]:
        """For each two folds of speakers: the set without them, and the mask of the trials among them.

        So every trial is held out, with both of its speakers.
        """
        has_targets = np.bincount(self.speakers[self.left[self.is_target]], minlength=self.speakers.max() + 1) > 0
        folds = (has_targets.argsort(kind="stable").argsort() % _FOLDS)[self.speakers]
        for two in combinations(range(_FOLDS), 2):
            yield self.only(~np.isin(folds, two)), self.among(np.isin(folds, two))

    def scores(self, backend: Backend, trials: Array | slice = slice(None)) -> Array:
        """The trials' scores, calibrated if the back end is. Unlike audio draws no warning here."""
        scorer, left, right = Scorer(backend, self.vectors, self.vectors), self.left[trials], self.right[trials]
        return scorer.calibrated(scorer.scores(left, right, calibrated=False), left, right)


class Outcomes(NamedTuple):
    """The score of each trial of a set, and whether it was accepted."""

    scores: Array
    accepted: Array | None  # None without a threshold


def fit_decisions(dev: DevelopmentSet, settings: BackendSettings, kept: Backend | None = None) -> Backend:
    """A back end that is calibrated by conditions, and decides at the false-accept rate `settings.far`.

    Its steps up to the score are those of `kept`, or else are fitted too. The calibration then takes each score from
    steps that were fitted without the trial's speakers, since strangers look further apart to steps that know them.
    """
    if kept:
        backend = Backend(kept.steps, kept.plda, kept.cohort, dim=dev.vectors.matrix.shape[1], model=dev.vectors.model)
        scores = dev.scores(backend)
    else:
        backend, scores = _scoring_steps(dev, settings), np.empty(len(dev.left))
        for rest, trials in dev.held_out():
            scores[trials] = dev.scores(_scoring_steps(rest, settings), trials)
    backend.quality, backend.conditions = ("conditions",), FittedConditions.of(np.asarray(dev.vectors.conditions))
    inputs = Scorer(backend, dev.vectors, dev.vectors).with_quality(scores, dev.left, dev.right)
    inputs[:, 1 + INPUTS // 2 :] = 0  # conditions move the offset only; slopes of their own hold less well elsewhere
    is_target, is_real = dev.is_target, ~dev.is_copy[dev.left]
    kinds = np.unique(dev.kinds, return_inverse=True)[1][dev.left]
    cells = 4 * kinds + 2 * is_real + is_target
    fitted = logistic_regression(inputs, is_target, _shares(cells, ~is_real), settings.calibration_prior, _RIDGE)
    real_trials = Pairs(dev.vectors.keys, dev.left[is_real], dev.right[is_real], None)
    backend.calibration = fitted._replace(fitted_on=np.unique(trial_marks(real_trials)))
    even = _evenly(np.flatnonzero(is_real), cells)
    roc, margin = Roc(fitted(inputs[even]), is_target[even]), _FEW_SPEAKERS / (dev.speakers.max() + 1)
    set_thresholds(backend, settings, roc, far_is_asked=not settings.c_fa, margin=margin)
    backend.set_trial_counts(int((is_real & is_target).sum()), int((is_real & ~is_target).sum()))
    return backend


def _scoring_steps(dev: DevelopmentSet, settings: BackendSettings) -> Backend:
    cells = 2 * np.unique(dev.kinds, return_inverse=True)[1] + dev.is_copy
    return fit_backend(settings, Labelled(dev.vectors, dev.speakers, _shares(cells, dev.is_copy)))


def _shares(cells: Array, is_copy: Array) -> Array:
    """Weights by which every cell counts alike, however many members it has, and those of copies count less."""
    return np.where(is_copy, _COPY_WEIGHT, 1) / np.bincount(cells)[cells]


def _evenly(trials: Array, cells: Array) -> Array:
    """The trials, with those of the smaller kinds repeated to the size of the largest. Odd cells are of targets."""
    counts = np.bincount(cells[trials])
    parts = [(trials[cells[trials] == cell], counts[cell % 2 :: 2].max()) for cell in np.flatnonzero(counts)]
    return np.concatenate([part[np.arange(size) * len(part) // size] for part, size in parts])


def outcomes(dev: DevelopmentSet, backend: Backend, trials: Array | slice = slice(None)) -> Outcomes:
    """What a back end makes of the trials, at its default threshold."""
    scores, threshold = dev.scores(backend, trials), backend.thresholds.get("default", backend.thresholds.get("eer"))
    return Outcomes(scores, None if threshold is None else scores >= threshold)


def cross_validated(dev: DevelopmentSet, settings: BackendSettings, kept: Backend | None = None) -> Outcomes:
    """Each trial's outcome with a back end, threshold and all, that was fitted without both of its speakers."""
    scores, accepted = np.empty(len(dev.left)), np.empty(len(dev.left), bool)
    for rest, trials in dev.held_out():
        scores[trials], accepted[trials] = outcomes(dev, fit_decisions(rest, settings, kept), trials)
    return Outcomes(scores, accepted)


def error_rates(dev: DevelopmentSet, found: Outcomes, trials: Array) -> dict[str, tuple[float, ...]]:
    """The `eer` of some trials and, if there are decisions, `false_accepts` and `misses` in percent, and `cllr`.

    The last three come with a 95% interval, from drawing speakers.
    """
    is_target = dev.is_target
    rates: dict[str, tuple[float, ...]] = {"eer": (Roc(found.scores[trials], is_target[trials]).eer(),)}
    if found.accepted is None:
        return rates
    count = dev.speakers.max() + 1
    present = np.unique(dev.speakers[[dev.left[trials], dev.right[trials]]])
    draws = np.ones((1001, count))  # the first has each speaker once
    draws[1:, present] = np.random.default_rng(0).multinomial(len(present), np.ones(len(present)) / len(present), 1000)

    def means(values: Array, of_targets: bool) -> Array:
        chosen = trials & (is_target == of_targets)
        pairs = dev.speakers[dev.left[chosen]] * count + dev.speakers[dev.right[chosen]]
        tables = (np.bincount(pairs, one, count**2).reshape(count, count) for one in (values[chosen], None))
        sums, sizes = (np.vecdot(draws @ table, draws > 0 if of_targets else draws) for table in tables)
        return np.asarray(sums / np.where(sizes > 0, sizes, np.nan))

    nats = means(np.logaddexp(0, -found.scores), True) + means(np.logaddexp(0, found.scores), False)
    drawn = {
        "false_accepts": 100 * means(found.accepted, False),
        "misses": 100 * means(~found.accepted, True),
        "cllr": nats / np.log(4),
    }
    return rates | {name: (values[0], *np.nanpercentile(values[1:], [2.5, 97.5])) for name, values in drawn.items()}
