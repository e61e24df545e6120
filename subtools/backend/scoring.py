"""Scoring enrolled vectors against test vectors with a back end."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from subtools.arrays import Array
from subtools.backend.backend import Backend
from subtools.backend.bilinear import Sides
from subtools.backend.conditions import figures_text, pair_inputs
from subtools.backend.normalization import CohortScores
from subtools.backend.scatter import class_means
from subtools.backend.transforms import apply_steps, unit_length
from subtools.backend.vectors import Vectors, check_same_model
from subtools.errors import SubtoolsError, counted, first_few
from subtools.features.conditions import CONDITIONS, Conditions
from subtools.kaldi.enrollment import enrolled_keys
from subtools.kaldi.trials import Pairs

log = logging.getLogger(__name__)

_TRIALS_AT_ONCE = 2**16


def enrolled(vectors: Vectors, spk2utt: Mapping[str, str], source: str, *, allow_missing: bool = False) -> Vectors:
    """Each speaker's mean vector, with the number of utterances behind it."""
    index = {key: row for row, key in enumerate(vectors.keys)}
    groups = {speaker: enrolled_keys(words, index) for speaker, words in spk2utt.items()}
    if missing := [key for keys in groups.values() for key in keys if key not in index]:
        message = f"{source} names {counted(len(missing), 'utterance')} that {vectors.name} lacks: {first_few(missing)}"
        groups = {speaker: [key for key in keys if key in index] for speaker, keys in groups.items()}
        groups = {speaker: keys for speaker, keys in groups.items() if keys}
        if not allow_missing or not groups:
            raise SubtoolsError(message)
        log.warning("%s", message)
    if not groups:
        raise SubtoolsError(f"{source} is empty; a line is `speaker utterance utterance ...`")
    rows = np.array([index[key] for keys in groups.values() for key in keys])
    labels = np.repeat(np.arange(len(groups)), [len(keys) for keys in groups.values()])
    means, counts = class_means(vectors.matrix[rows], labels)
    speech = np.bincount(labels, vectors.take(rows).seconds()) if vectors.table("utt2speech") else None
    if (conditions := vectors.measured()) is not None:
        conditions = np.array([Conditions.pooled(part) for part in np.split(conditions[rows], np.cumsum(counts)[:-1])])
    keys, means = list(groups), means.astype(np.float32)
    return replace(vectors, name=source, keys=keys, matrix=means, counts=counts, speech=speech, conditions=conditions)


class Scorer:
    """Scores enrolled vectors against test vectors with a back end: transforms, normalisation and calibration.

    Make one for two sets of vectors, then call `scores` for some pairs or `all_scores` for every pair. Both sets are
    prepared once, so that a raw score is the product of two rows.
    """

    def __init__(self, backend: Backend, enroll: Vectors, test: Vectors) -> None:
        check_same_model((backend.name, backend.model), (enroll.name, enroll.model), (test.name, test.model))
        owner, dim = (backend.name, backend.dim) if backend.dim else (enroll.name, enroll.matrix.shape[1])
        for vectors in (enroll, test):
            if vectors.matrix.shape[1] != dim:
                raise SubtoolsError(
                    f"{owner} has {dim} dimensions and {vectors.name} {vectors.matrix.shape[1]}: "
                    "they are of different models"
                )
            if backend.model and not vectors.model:
                log.warning(
                    "%s has no record of its model, so it is not checked against %s", vectors.name, backend.name
                )
        self._backend, self._vectors = backend, (enroll, test)
        left = apply_steps(backend.steps, enroll.matrix)
        right = left if test is enroll else apply_steps(backend.steps, test.matrix)
        self._cohort: tuple[CohortScores, CohortScores] | None = None
        if cohort := backend.cohort:
            by_enrolled = self._prepare(left, enroll.counts, cohort.vectors).of_enrolled
            first = second = CohortScores(by_enrolled, len(left), cohort)
            if test is not enroll:
                second = CohortScores(self._prepare(cohort.vectors, None, right).of_tests, len(right), cohort)
            self._cohort = first, second
        self._sides = self._prepare(left, enroll.counts, right)
        self._measures: dict[str, list[Array]] = {}

    def _prepare(self, enroll: Array, counts: Array | None, test: Array) -> Sides:
        if self._backend.plda:
            return self._backend.plda.sides(enroll, counts, test)
        left = unit_length(enroll)
        return Sides(left, left if test is enroll else unit_length(test))

    def scores(self, enroll: Array, test: Array, *, calibrated: bool = True) -> Array:
        """The scores of pairs of row numbers."""
        if calibrated:
            self._warn_of_conditions(enroll, test)
        return self._finished(self._sides.pairs(enroll, test), enroll, test, calibrated)

    def all_scores(self) -> Iterator[Array]:
        """Yield all scores in blocks of [test vectors, all enrolled], in the order of the test vectors."""
        count = len(self._sides.enroll)
        self._warn_of_conditions(np.arange(count), np.arange(len(self._sides.test)))
        size = max(1, 2**21 // count)
        for first in range(0, len(self._sides.test), size):
            raw = self._sides.of_tests(slice(first, first + size))
            test, enroll = np.divmod(np.arange(raw.size), count)
            yield self._finished(raw.ravel(), enroll, test + first, calibrated=True).reshape(raw.shape)

    def _finished(self, scores: Array, enroll: Array, test: Array, calibrated: bool) -> Array:
        if self._cohort:
            left, right = self._cohort
            scores = (left.standardize(scores, enroll, right, test) + right.standardize(scores, test, left, enroll)) / 2
        return self.calibrated(scores, enroll, test) if calibrated else scores

    def calibrated(self, scores: Array, enroll: Array, test: Array) -> Array:
        """The log-likelihood ratios that these pairs get for these scores. Without a calibration, the scores."""
        if not self._backend.calibration:
            return scores
        # In blocks, as the inputs of a long list would take many times the memory of its scores.
        blocks = (slice(first, first + _TRIALS_AT_ONCE) for first in range(0, len(scores) or 1, _TRIALS_AT_ONCE))
        inputs = (self.with_quality(scores[block], enroll[block], test[block]) for block in blocks)
        return np.concatenate([self._backend.calibration(part) for part in inputs])

    def with_quality(self, scores: Array, enroll: Array, test: Array) -> Array:
        """The calibration's inputs. A measure enters as its lower and its higher side, so order does not count."""
        columns = [scores]
        for name in self._backend.quality:
            if name not in self._measures:
                self._measures[name] = [self._measure(name, side) for side in (0, 1)]
            of_enrolled, of_tests = self._measures[name]
            left, right = of_enrolled[enroll], of_tests[test]
            if name == "conditions":
                columns.append(pair_inputs(scores, left, right))
            else:
                columns += [np.minimum(left, right), np.maximum(left, right)]
        return np.column_stack(columns)

    def _measure(self, name: str, side: int) -> Array:
        if name == "cohort" and self._cohort:
            return self._cohort[side].mean
        if name == "conditions" and self._backend.conditions:
            return self._backend.conditions.hardships(self.conditions[side])
        vectors = self._vectors[side]
        return np.log(vectors.seconds() if name == "duration" else np.linalg.norm(vectors.matrix, axis=1) + 1e-10)

    @cached_property
    def conditions(self) -> tuple[Array, Array]:
        """The conditions of the enrolled and of the test vectors, each [vectors, 3], with NaN for what is unknown."""
        enroll, test = self._vectors
        left = self._conditions_of(enroll)
        return left, left if test is enroll else self._conditions_of(test)

    def _conditions_of(self, vectors: Vectors) -> Array:
        if (table := vectors.measured()) is not None:
            return table
        if "conditions" in self._backend.quality and self._backend.conditions:
            self._backend.warn_once(
                "unmeasured",
                f"{self._backend.name} calibrates by the conditions, and {vectors.name} has no {CONDITIONS}, so they "
                "are taken as typical. To measure them, extract with --source audio",
            )
        return np.full((len(vectors), len(Conditions._fields)), np.nan)

    def _warn_of_conditions(self, *scored: Array) -> None:
        """Warn if scored recordings are unlike those that the back end was fitted on. `scored` has each side's rows."""
        if not (fitted := self._backend.conditions):
            return
        for vectors, table, rows in zip(self._vectors, self.conditions, scored, strict=True):
            is_scored = np.bincount(rows, minlength=len(vectors)) > 0
            for (name, difference), is_outside in fitted.differences(table).items():
                if len(odd := np.flatnonzero(is_outside & is_scored)):
                    value = figures_text(name, getattr(Conditions(*table[odd[0]]), name))
                    others = f", and so for {counted(len(odd) - 1, 'other')}" if len(odd) > 1 else ""
                    self._backend.warn_once(
                        difference,
                        f"{vectors.keys[odd[0]]} has {difference} ({value}) than the audio that {self._backend.name} "
                        f"was fitted on ({fitted.range_text(name)}){others}. Ratios and decisions may be wrong; "
                        "run `subtools calibrate` on such audio. This is said once",
                    )


def locate(trials: Pairs, enroll: Vectors, test: Vectors, *, allow_missing: bool = False) -> tuple[Pairs, Array, Array]:
    """The trials whose vectors are there, and for each its two row numbers."""
    places = trials.positions_in(enroll.keys)
    test_places = places if test is enroll else trials.positions_in(test.keys)
    left, right = places[trials.enroll], test_places[trials.test]
    known = (left >= 0) & (right >= 0)
    if known.all():
        return trials, left, right
    sides = ((enroll, np.unique(trials.enroll[left < 0])), (test, np.unique(trials.test[right < 0])))
    lacks = [f"{side.name} lacks {first_few([trials.ids[at] for at in ids])}" for side, ids in sides if len(ids)]
    message = f"{int((~known).sum()):,} of {counted(len(trials), 'trial')} have an id with no vector: "
    message += "; ".join(dict.fromkeys(lacks))
    if trials.sided:
        message += ". The list names sides: side a of a call is <call> or <call>-a, and side b is <call>-b"
    if not known.any():
        raise SubtoolsError(f"{message}. The vectors' ids look like {enroll.keys[0]}")
    if not allow_missing:
        raise SubtoolsError(f"{message}. Extract them, or leave those trials out with --allow-missing true")
    log.warning("%s. They are left out", message)
    return trials.subset(known), left[known], right[known]


def score_trials(
    backend: Backend,
    trials: Pairs,
    enroll: Vectors,
    test: Vectors,
    *,
    calibrated: bool = True,
    allow_missing: bool = False,
) -> tuple[Pairs, Array]:
    """The trials that were scored, and their scores."""
    trials, left, right = locate(trials, enroll, test, allow_missing=allow_missing)
    if calibrated and backend.calibration:
        backend.calibration.refuse_overlap(trials, "score them with `subtools score --calibrated false`")
    return trials, Scorer(backend, enroll, test).scores(left, right, calibrated=calibrated)


def ranking_threshold(backend: Backend, wanted: str | None, speakers: int) -> float:
    """The score from which the best of some enrolled speakers is named. `wanted` is as in `Backend.threshold`."""
    threshold = backend.threshold(wanted, usual="far")
    if wanted is not None:
        return -np.inf if threshold is None else threshold
    if threshold is None:
        log.warning("there is no threshold, so nobody is named; if no test is a stranger's, give --threshold none")
        return np.inf
    return backend.far_threshold(backend.thresholds["far_rate"] / speakers)


def best_matches(scorer: Scorer, count: int) -> Iterator[tuple[Array, Array]]:
    """For each test vector, the rows of its `count` best enrolled vectors and their scores, best first."""
    for scores in scorer.all_scores():
        top = np.sort(np.argpartition(-scores, min(count, scores.shape[1]) - 1)[:, :count])
        top = np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1), kind="stable"), 1)
        yield from zip(top, np.take_along_axis(scores, top, 1), strict=True)
