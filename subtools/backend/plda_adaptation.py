"""Adapting PLDA to another domain by CORAL, CORAL+, LIP and CIP, as ASV-Subtools defines them.

Each treats the within-speaker and the between-speaker covariance alike. Kaldi's method is `Plda.adapted`.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.backend.plda import FLOOR, Plda
from subtools.backend.scatter import diagonalize, eigen
from subtools.errors import SubtoolsError, counted

log = logging.getLogger(__name__)


def _power(covariance: Array, power: float) -> Array:
    """A symmetric matrix's power. Directions without variance stay without."""
    values, directions = eigen(covariance)
    kept = values > 1e-14 * values[0]
    return directions[kept].T * values[kept] ** power @ directions[kept]


def _interpolated(given: Array, base: Array, weight: float) -> Array:
    return base + weight * (given - base)


def _raised(given: Array, base: Array, weight: float) -> Array:
    """`base`, with a share of the variance that `given` has beyond it.

    The usual formula whitens by `base`, which few speakers leave singular. Whitening by the sum gives the same result.
    """
    whitening, colouring = _power(given + base, -0.5), _power(given + base, 0.5)
    values, directions = eigen(whitening @ (given - base) @ whitening)
    directions = directions @ colouring
    return base + weight * directions.T * np.maximum(values, 0) @ directions


class Method(NamedTuple):
    """A new covariance is `combine(given, base, weight)`."""

    recolours: bool  # whether `given` is the model's after CORAL, or as it is
    supervised: bool  # whether `base` is an in-domain model's, or the model's own
    combine: Callable[[Array, Array, float], Array]
    weight: float


METHODS = {
    "coral": Method(True, False, _interpolated, 1.0),
    "coral+": Method(True, False, _raised, 0.8),
    "lip": Method(False, True, _interpolated, 0.4),
    "lip-reg": Method(False, True, _raised, 0.4),
    "cip": Method(True, True, _interpolated, 0.5),
    "cip-reg": Method(True, True, _raised, 0.5),
}


def adapt(plda: Plda, vectors: Array, method: Method, in_domain: Plda | None = None) -> Plda:
    """Adapt `plda` to unlabelled `vectors` and, for a supervised method, to a model of their domain."""
    assert method.supervised == bool(in_domain)
    mean, covariance = plda.moments(vectors)
    given = plda.covariances()
    if method.recolours:
        total = given.sum(0)
        if len(vectors) < 2 or not np.ptp(vectors, axis=0).any():
            raise SubtoolsError("CORAL needs at least two in-domain vectors that differ")
        if method.combine is _interpolated and method.weight == 1:  # nothing of `base` is left to fill any gaps
            covariance = _full_rank(covariance, len(vectors), total)
        recolouring = _power(covariance, 0.5) @ _power(total, -0.5)
        given = recolouring @ given @ recolouring.T
    base = (in_domain or plda).covariances()
    within, between = (method.combine(*pair, method.weight) for pair in zip(given, base, strict=True))
    return Plda(in_domain.mean if in_domain else mean, *diagonalize(within, between, FLOOR))


def _full_rank(covariance: Array, count: int, prior: Array) -> Array:
    """The covariance of `count` vectors, drawn towards `prior` if it is singular."""
    dim, rank = len(covariance), np.linalg.matrix_rank(covariance, rtol=FLOOR, hermitian=True)
    if rank == dim:
        return covariance
    log.warning(
        "%s span only %d of %d dimensions, so their covariance is drawn towards the model's",
        *(counted(count, "in-domain vector"), rank, dim),
    )
    return _interpolated(prior, covariance, dim / (dim + count))
