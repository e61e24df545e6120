"""Statistics of labelled vectors, and the linear algebra that transforms and PLDA share. All in float64."""

import numpy as np

from subtools.arrays import Array

BLOCK = 4096  # rows at a time, so that no float64 copy of all vectors is needed


def class_means(vectors: Array, labels: Array) -> tuple[Array, Array]:
    """The mean and the count of each label, which must run from 0 without gaps."""
    counts = np.bincount(labels)
    sums = np.stack([np.bincount(labels, column) for column in vectors.T], axis=1)
    return sums / counts[:, None], counts


def scatter(vectors: Array, centres: Array, labels: Array | None = None, weights: Array | None = None) -> Array:
    """The sum of outer products of each vector's offset from the centre, or from its label's centre."""
    total = np.zeros((vectors.shape[1],) * 2)
    for first in range(0, len(vectors), BLOCK):
        rows = slice(first, first + BLOCK)
        offsets = vectors[rows].astype(np.float64) - (centres if labels is None else centres[labels[rows]])
        total += (offsets if weights is None else offsets * weights[rows, None]).T @ offsets
    return total


def eigen(symmetric: Array) -> tuple[Array, Array]:
    """Eigenvalues from the largest down, and the eigenvectors as rows."""
    values, vectors = np.linalg.eigh(symmetric)
    return values[::-1], vectors.T[::-1]


def diagonalize(within: Array, between: Array, floor: float) -> tuple[Array, Array]:
    """(T, psi) such that T makes `within` the identity and `between` diag(psi), largest first.

    Eigenvalues of `within` are raised to `floor` times the largest.
    """
    values, vectors = eigen(within)
    whitening = vectors / np.sqrt(np.maximum(values, floor * values[0]))[:, None]
    psi, rotation = eigen(whitening @ between @ whitening.T)
    return rotation @ whitening, np.maximum(psi, 0)
