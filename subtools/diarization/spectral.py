"""Spectral clustering of a graph of nearest neighbours (Park et al., 2019)."""

import warnings

import numpy as np
from scipy import linalg, sparse
from scipy.cluster.vq import kmeans2

from subtools.arrays import Array
from subtools.backend.transforms import unit_length
from subtools.diarization.pieces import Pieces

_MOST_VECTORS = 2000  # the graph is dense, so a larger set is clustered by a sample
_MOST_SEARCHED = 1100  # vectors; beyond, the number of neighbours is fixed, as each try takes a decomposition
_TRIES = 30
_RESTARTS = 10


def groups(pieces: Pieces, most: int) -> Array:
    """Each piece's group, of up to `most`."""
    if len(pieces) <= _MOST_VECTORS:
        return _labels(pieces.vectors, most)
    sample = pieces.take(np.linspace(0, len(pieces) - 1, _MOST_VECTORS).astype(int))
    centres = unit_length(sample.clusters(_labels(sample.vectors, most)).means)
    return np.unique((pieces.vectors @ centres.T).argmax(1), return_inverse=True)[1]


def _labels(vectors: Array, most: int) -> Array:
    """Labels for vectors of unit length. Their count is where the eigenvalues jump."""
    size = len(vectors)
    if size < 3:
        return np.arange(size)
    most, ranked = min(most, size - 1), np.argsort(-(vectors @ vectors.T), 1, kind="stable")
    laplacian = _laplacian(ranked, _neighbours(ranked, most) if size <= _MOST_SEARCHED else max(10, size // 100))
    values, directions = linalg.eigh(laplacian, subset_by_index=(0, most))
    count = 1 + int(np.diff(values).argmax())
    return _kmeans(directions[:, :count], count)


def _laplacian(ranked: Array, neighbours: int) -> Array:
    graph = np.zeros(ranked.shape)
    np.put_along_axis(graph, ranked[:, :neighbours], 1, 1)
    return sparse.csgraph.laplacian((graph + graph.T) / 2)


def _neighbours(ranked: Array, most: int) -> int:
    """The number that gives the clearest jump for the fewest neighbours. A connected graph comes before any other."""

    def cost(neighbours: int) -> tuple[bool, float]:
        values = linalg.eigvalsh(_laplacian(ranked, neighbours))
        is_apart = bool(values[1] < 1e-8)
        if is_apart:  # then the more neighbours, the better
            return True, -neighbours
        return False, neighbours * values[-1] / max(np.diff(values[: most + 1]).max(), 1e-10)

    return min(np.unique(np.linspace(2, max(len(ranked) // 4, 3), _TRIES).astype(int)).tolist(), key=cost)


def _kmeans(points: Array, count: int) -> Array:
    with warnings.catch_warnings(action="ignore"):  # of a start that loses a cluster, which another start beats
        tries = [kmeans2(points, count, 20, minit="++", seed=seed) for seed in range(_RESTARTS)]
    _, labels = min(tries, key=lambda found: np.square(points - found[0][found[1]]).sum())
    return np.unique(labels, return_inverse=True)[1]
