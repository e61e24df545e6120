"""Fitting a back end to training vectors, and to development trials."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.backend.backend import Backend
from subtools.backend.calibration import fit_calibration, trial_marks
from subtools.backend.conditions import TELEPHONE, FittedConditions
from subtools.backend.normalization import Cohort
from subtools.backend.plda import train_plda
from subtools.backend.scatter import class_means
from subtools.backend.scoring import Scorer, locate
from subtools.backend.settings import BackendSettings
from subtools.backend.threshold_fitting import USUAL_FAR, fit_thresholds
from subtools.backend.transforms import apply_steps, coral, fit_steps
from subtools.backend.vectors import Vectors, check_same_model
from subtools.errors import SubtoolsError
from subtools.features.conditions import CONDITIONS
from subtools.kaldi.trials import Pairs
from subtools.metrics.measures import is_target
from subtools.metrics.roc import Roc

log = logging.getLogger(__name__)


class Labelled(NamedTuple):
    """Vectors with their speakers, to train on. `of` leaves out those that a utt2spk lacks."""

    vectors: Vectors
    labels: Array  # speakers, from 0
    weights: Array | None = None  # see `fit_steps`

    @classmethod
    def of(cls, vectors: Vectors, utt2spk: Mapping[str, str], source: str) -> "Labelled":
        rows, labels = vectors.labels(utt2spk, source)
        return cls(vectors if len(rows) == len(vectors) else vectors.take(rows), labels)


def fit_backend(
    settings: BackendSettings, train: Labelled, *, in_domain: Vectors | None = None, cohort: Labelled | None = None
) -> Backend:
    """Fit the transforms, PLDA and cohort. Without a `cohort`, the training vectors give one."""
    sets = [train.vectors, *filter(None, (in_domain, cohort and cohort.vectors))]
    check_same_model(*((vectors.name, vectors.model) for vectors in sets))
    matrix = train.vectors.matrix
    for other in sets:
        if other.matrix.shape[1] != matrix.shape[1]:
            raise SubtoolsError(
                f"{sets[0].name} has {matrix.shape[1]} dimensions and {other.name} {other.matrix.shape[1]}"
            )
    if (settings.adaptation != "none") != bool(in_domain):
        raise SubtoolsError("adaptation (aplda or coral) and in-domain vectors go together; give both or neither")
    if settings.adaptation == "coral" and in_domain:
        matrix = coral(matrix, in_domain.matrix)
    conditions = train.vectors.measured() if "telephone" in settings.transforms else None
    steps, transformed = fit_steps(
        settings.transforms,
        matrix,
        train.labels,
        settings.lda_dim,
        settings.nap_dim,
        is_telephone=None if conditions is None else conditions[:, 1] < TELEPHONE,
        weights=train.weights,
    )
    backend = Backend(steps, dim=matrix.shape[1], model=train.vectors.model)
    if settings.scorer == "plda":
        backend.plda = train_plda(transformed, train.labels, settings.plda_iterations)
        if settings.adaptation == "aplda" and in_domain:
            scales = settings.mean_diff_scale, settings.within_covar_scale, settings.between_covar_scale
            backend.plda = backend.plda.adapted(apply_steps(steps, in_domain.matrix), *scales)
    if settings.score_norm != "none":
        pool, speakers = (cohort.vectors.matrix, cohort.labels) if cohort else (matrix, train.labels)
        members = _cohort_members(settings, pool, speakers)
        top_n = settings.top_n if settings.score_norm == "asnorm" else len(members)
        if top_n > len(members):
            log.warning("the cohort has %d vectors, so the top %d are capped at that", len(members), top_n)
        backend.cohort = Cohort(apply_steps(steps, members), min(top_n, len(members)), settings.cross_select)
    return backend


def _cohort_members(settings: BackendSettings, matrix: Array, labels: Array) -> Array:
    members = class_means(matrix, labels)[0].astype(np.float32) if settings.cohort_type == "speakers" else matrix
    if len(members) < 2:
        raise SubtoolsError(f"a cohort needs at least two {settings.cohort_type}")
    if len(members) > settings.cohort_size:
        members = members[np.sort(np.random.default_rng(0).choice(len(members), settings.cohort_size, replace=False))]
    if not np.ptp(members, axis=0).any():
        log.warning("the cohort's vectors are all the same, so normalised scores mean little")
    return members


def calibrate(
    backend: Backend,
    settings: BackendSettings,
    trials: Pairs,
    enroll: Vectors,
    test: Vectors,
    *,
    allow_missing: bool = False,
    originals: Pairs | None = None,
    far_is_asked: bool = False,
) -> None:
    """Add calibration and thresholds to a back end, from development trials.

    If those are of degraded copies, `originals` are the trials that they were drawn from.
    """
    trials, left, right = locate(trials, enroll, test, allow_missing=allow_missing)
    backend.quality = settings.measures
    scorer = Scorer(backend, enroll, test)
    of_enrolled, of_tests = scorer.conditions
    backend.conditions = FittedConditions.of(np.concatenate([of_enrolled[np.unique(left)], of_tests[np.unique(right)]]))
    if "conditions" in backend.quality:
        if not backend.conditions:
            raise SubtoolsError(
                f"calibration by conditions needs a table {CONDITIONS} beside {test.name}; extract with --source audio"
            )
        has_speech = (of_enrolled[left, 0] != 0) & (of_tests[right, 0] != 0)  # the others never get a decision
        trials, left, right = trials.subset(has_speech), left[has_speech], right[has_speech]
    inputs = scorer.with_quality(scorer.scores(left, right, calibrated=False), left, right)
    backend.calibration = fit_calibration(inputs, trials, settings.calibration_prior)
    if backend.calibration.weights[0] <= 0:
        log.warning("on the development trials, targets do not score higher than non-targets; check their labels")
    set_thresholds(backend, settings, Roc(backend.calibration(inputs), np.asarray(trials.values == 1)), far_is_asked)
    if originals is not None:  # copies are no new evidence, and it is the originals that must not be scored
        trials = originals
        backend.calibration = backend.calibration._replace(fitted_on=np.unique(trial_marks(originals)))
    backend.set_trial_counts(int(is_target(trials).sum()), int((~is_target(trials)).sum()))
    for caution in backend.cautions("eer", "far"):
        backend.warn_once(caution, caution)


def set_thresholds(
    backend: Backend, settings: BackendSettings, roc: Roc, far_is_asked: bool, margin: float = 0
) -> None:
    """Set the thresholds from the development ratios. A false-accept rate that was asked for becomes the default.

    `margin` is the log of a factor by which `far` aims below its rate.
    """
    backend.thresholds = fit_thresholds(roc, settings.far)
    backend.thresholds["far"] += float(margin * backend.thresholds["far_slope"])
    backend.target_quantiles = tuple(np.quantile(roc.targets, np.linspace(0, 1, 21)).round(3).tolist())
    if far_is_asked or settings.far != USUAL_FAR:
        backend.thresholds["default"] = backend.thresholds["far"]
        if settings.c_fa:
            backend.warn_once("c_fa", f"c_fa has no effect, as a false-accept rate of {settings.far:g} was asked for")
    elif settings.c_fa:
        backend.thresholds["default"] = float(np.log(settings.c_fa))
