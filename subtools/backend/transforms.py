"""The steps that vectors go through before scoring."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.backend.scatter import BLOCK, class_means, diagonalize, eigen, scatter
from subtools.errors import SubtoolsError

log = logging.getLogger(__name__)

LENGTH_NORMS = ("norm", "sqrtnorm")  # to length 1, or to the root of the dimension as Kaldi does
NAP_DIM = 16
_TOTAL_SHARE = 0.1  # of the total covariance in what LDA whitens
_WCCN_SHARE = 0.5  # of the within-speaker covariance, against the identity
_FLOOR = 1e-6


class Step(NamedTuple):
    """One transform of a back end. Call it on [vectors, dim].

    `array` is a mean to subtract, or a matrix whose last column may be an offset, as in Kaldi's transform-vec.
    A length normalisation has none.
    """

    kind: str
    array: Array | None = None

    def __call__(self, x: Array) -> Array:
        if self.array is None:
            return unit_length(x) * (1 if self.kind == "norm" else float(np.sqrt(x.shape[1])))
        dim, width = x.shape[1], self.array.shape[-1]
        if width != dim and (self.array.ndim == 1 or width != dim + 1):
            raise SubtoolsError(
                f"the step {self.kind}, of shape {self.array.shape}, does not fit vectors of {dim} dimensions"
            )
        if self.array.ndim == 1:
            return x - self.array
        return x @ self.array[:, :dim].T + (self.array[:, dim] if width > dim else 0)


def unit_length(x: Array) -> Array:
    """Scale each row to length 1. A row of zeros stays as it is."""
    return x / np.maximum(np.sqrt(np.vecdot(x, x)), 1e-30)[:, None]


def apply_steps(steps: Sequence[Step], vectors: Array) -> Array:
    """The vectors after the steps: computed in float64, and stored in float32 as Kaldi stores vectors."""
    if not steps:
        return vectors
    blocks = []
    for first in range(0, len(vectors), BLOCK):
        block = vectors[first : first + BLOCK].astype(np.float64)
        for step in steps:
            block = step(block)
        blocks.append(block.astype(np.float32))
    return np.concatenate(blocks)


def fit_steps(
    kinds: Sequence[str],
    vectors: Array,
    labels: Array,
    lda_dim: int,
    nap_dim: int = NAP_DIM,
    *,
    is_telephone: Array | None = None,
    weights: Array | None = None,
) -> tuple[list[Step], Array]:
    """Fit each step on the output of those before it. Returns the steps, and the vectors after all of them.

    Only `telephone` and `wccn` count the vectors by their `weights`.
    """
    weights = np.ones(len(vectors)) if weights is None else weights
    steps = []
    for kind in kinds:
        if kind in LENGTH_NORMS:
            step = Step(kind)
        elif kind == "submean":
            step = Step(kind, vectors.mean(0, dtype=np.float64))
        elif kind == "lda":
            step = Step(kind, _lda(vectors, labels, lda_dim))
        elif kind == "nap":
            step = Step(kind, _nap(vectors, labels, nap_dim))
        elif kind == "telephone":
            step = Step(kind, _without_telephone(vectors, is_telephone, weights))
        elif kind == "wccn":
            step = Step(kind, _wccn(vectors, labels, weights))
        else:
            step = Step(kind, _whitening(vectors, zca=kind == "whiten"))
        steps.append(step)
        vectors = apply_steps([step], vectors)
    return steps, vectors


def _lda(vectors: Array, labels: Array, wanted: int) -> Array:
    means, counts = class_means(vectors, labels)
    (count, dim), speakers = vectors.shape, len(means)
    mean = counts @ means / count
    within = scatter(vectors, means, labels) / count
    between = (means - mean).T * counts @ (means - mean) / count
    if speakers < 2 or not between.any():
        raise SubtoolsError("LDA needs at least two speakers whose vectors differ")
    kept = min(wanted, dim, speakers - 1)
    if kept < wanted:
        log.warning(
            "LDA keeps %d dimensions, not %d: %d speakers in %d dimensions span no more", kept, wanted, speakers, dim
        )
    if count - speakers < dim:
        log.warning(
            "LDA has %d vectors of %d speakers, too few to show how a speaker varies in %d dimensions; "
            "the covariance is floored, and the result will fit other speakers badly",
            *(count, speakers, dim),
        )
    projection = diagonalize(within + _TOTAL_SHARE * between, between, _FLOOR)[0][:kept]
    return np.column_stack([projection, -projection @ mean])


def _nap(vectors: Array, labels: Array, removed: int) -> Array:
    """Nuisance attribute projection: it removes the directions in which one speaker's vectors vary most."""
    means, (count, dim) = class_means(vectors, labels)[0], vectors.shape
    if removed > (most := min(dim - 1, count - len(means))):
        raise SubtoolsError(
            f"nap can remove at most {most} directions of {count} vectors of {len(means)} speakers in {dim} "
            f"dimensions, not {removed}; lower nap_dim, or give more vectors of each speaker"
        )
    nuisances = eigen(scatter(vectors, means, labels))[1][:removed]
    return (np.eye(dim) - nuisances.T @ nuisances).astype(np.float32)


def _without_telephone(vectors: Array, is_telephone: Array | None, weights: Array) -> Array:
    """A projection that removes the direction from wideband to telephone speech, which makes all callers alike."""
    if is_telephone is None or is_telephone.all() or not is_telephone.any():
        raise SubtoolsError(
            "the transform telephone needs vectors of both telephone and wideband audio, extracted with --source audio"
        )
    narrow, wide = (np.average(vectors[rows], 0, weights[rows]) for rows in (is_telephone, ~is_telephone))
    direction = unit_length((narrow - wide)[None])
    return (np.eye(vectors.shape[1]) - direction.T @ direction).astype(np.float32)


def _wccn(vectors: Array, labels: Array, weights: Array) -> Array:
    """Within-class covariance normalisation, drawn towards the identity so that it holds for other kinds of speech."""
    within = scatter(vectors, class_means(vectors, labels)[0], labels, weights)
    values, directions = eigen(within)
    gains = (1 + _WCCN_SHARE * values / max(values.mean(), 1e-30)) ** -0.5
    return (directions.T * gains @ directions).astype(np.float32)


def _whitening(vectors: Array, *, zca: bool) -> Array:
    count, dim = vectors.shape
    values, directions = eigen(scatter(vectors, np.zeros(dim)) / max(count - 1, 1))
    if count <= dim:  # the directions that the vectors do not span would swamp all others
        values = _shrunk(values, count)
        log.warning(
            "whitening has %d vectors for %d dimensions; their covariance is drawn towards a sphere", count, dim
        )
    scaled = directions / np.sqrt(np.maximum(values, _FLOOR))[:, None]
    return directions.T @ scaled if zca else scaled


def _shrunk(eigenvalues: Array, count: int) -> Array:
    """A covariance's eigenvalues, shrunk towards their mean when there are few vectors."""
    return eigenvalues + (eigenvalues.mean() - eigenvalues) * len(eigenvalues) / (len(eigenvalues) + count)


def coral(vectors: Array, in_domain: Array) -> Array:
    """Give `vectors` the mean and covariance of `in_domain` (Sun et al., 2016)."""

    def moments(x: Array, power: float) -> tuple[Array, Array]:
        mean = x.mean(0, dtype=np.float64)
        values, directions = eigen(scatter(x, mean) / len(x))
        if values[0] <= 0:
            raise SubtoolsError("CORAL needs at least two vectors that differ, in each domain")
        return mean, directions.T * _shrunk(values, len(x)) ** power @ directions

    (source, whitening), (target, colouring) = moments(vectors, -0.5), moments(in_domain, 0.5)
    matrix = colouring @ whitening
    return apply_steps([Step("coral", np.column_stack([matrix, target - matrix @ source]))], vectors)
