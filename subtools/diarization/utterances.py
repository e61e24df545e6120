"""Grouping whole utterances by their speaker."""

import logging

import numpy as np

from subtools.arrays import Array
from subtools.backend.backend import Backend
from subtools.backend.scoring import Scorer
from subtools.backend.threshold_fitting import chance_limit
from subtools.backend.transforms import unit_length
from subtools.backend.vectors import Vectors
from subtools.diarization.ahc import Dendrogram, fitted_threshold, pair_scores
from subtools.diarization.clustering import by_appearance
from subtools.diarization.tables import transformed
from subtools.errors import counted

log = logging.getLogger(__name__)

_COSINES = (0.4, 0.6)  # two Gaussians fit nothing where all utterances are of one speaker, or nearly all of many
_FIRST_RATE = 0.02  # of false accepts for one pair; the average over two clusters errs less
_WRONG_JOINS = 0.03  # the share of speakers who may meet a stranger that passes for them
_LEAST_STRANGERS = 8  # clusters, for their scores to show how alike strangers are
_PAIRS = 20_000


def group_utterances(vectors: Vectors, backend: Backend, cosine: float | None, least: int, most: int | None) -> Array:
    """Each utterance's speaker, by AHC down to an average `cosine`. Without one, it is fitted to the utterances."""
    units = unit_length(transformed(vectors, backend))
    if len(units) < least:
        log.warning("there are too few utterances for %d speakers: %d", least, len(units))
    if len(units) < 2:
        return np.zeros(len(units), int)
    tree = Dendrogram(units, np.ones(len(units)))
    if cosine is None:
        cosine = _fitted_cosine(tree, units, vectors, backend)
    found = tree.count_at(cosine)
    log.info("at an average cosine of %.2f, there are %s", cosine, counted(found, "cluster"))
    return by_appearance(tree.labels(int(np.clip(found, least, most))))


def _fitted_cosine(tree: Dendrogram, units: Array, vectors: Vectors, backend: Backend) -> float:
    """A cosine that strangers seldom reach.

    A first one comes from the calibration, or else from two Gaussians. It is raised to suit the strangers among the
    clusters that it leaves: the more they are, the closer the nearest of them comes.
    """
    left, right = np.random.default_rng(0).integers(len(units), size=(2, _PAIRS))
    if backend.calibration and backend.thresholds and not (backend.plda or backend.cohort):
        scorer = Scorer(backend, vectors, vectors)  # the ratio of each pair is linear in its cosine
        at_0, at_1 = (scorer.calibrated(np.full(_PAIRS, cosine), left, right) for cosine in (0.0, 1.0))
        cosine = float(np.median((backend.far_threshold(_FIRST_RATE) - at_0) / (at_1 - at_0)))
    else:
        cosine = float(np.clip(fitted_threshold(pair_scores(units)), *_COSINES))
    count = tree.count_at(cosine)
    labels = tree.labels(count)
    apart = labels[left] != labels[right]
    if count < _LEAST_STRANGERS or not apart.any():
        return cosine
    return max(cosine, chance_limit(np.vecdot(units[left[apart]], units[right[apart]]), _WRONG_JOINS / count))
