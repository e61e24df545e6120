"""Two-covariance PLDA, in Kaldi's form and with its results."""

import logging
from typing import NamedTuple

import numpy as np

from subtools.backend.scatter import BLOCK, class_means, diagonalize, eigen, scatter
from subtools.errors import SubtoolsError
from subtools.kaldi.matrices import Array

log = logging.getLogger(__name__)

_FLOOR = 1e-10  # only against dimensions that never vary


class Plda(NamedTuple):
    """After transform @ (x - mean), the covariance is the identity within speakers and diag(psi) between them."""

    mean: Array
    transform: Array
    psi: Array

    def sides(self, enroll: Array, counts: Array, test: Array) -> tuple[Array, Array]:
        """Two matrices whose rows' products are log-likelihood ratios. `counts`: the utterances behind `enroll`."""
        dim, psi = len(self.mean), self.psi
        self._check(enroll)
        sizes, kind = np.unique(counts, return_inverse=True)
        gain = sizes[:, None] * psi / (sizes[:, None] * psi + 1)
        variance = 1 + psi / (sizes[:, None] * psi + 1)
        constant = (np.log1p(psi) - np.log(variance)).sum(1) / 2
        # The test vector's own term depends on the enrolment count, so it has a column for each count.
        left, right = np.zeros((len(enroll), dim + 1 + len(sizes))), np.ones((len(test), dim + 1 + len(sizes)))
        left[np.arange(len(enroll)), dim + 1 + kind] = 1
        for first in range(0, len(enroll), BLOCK):
            rows = slice(first, first + BLOCK)
            which = kind[rows] if len(sizes) > 1 else kind[:1]
            expected = self._project(enroll[rows], sizes[which, None]) * gain[which]
            left[rows, :dim] = expected / variance[which]
            left[rows, dim] = constant[which] - np.vecdot(left[rows, :dim], expected) / 2
        for first in range(0, len(test), BLOCK):
            rows = slice(first, first + BLOCK)
            right[rows, :dim] = projected = self._project(test[rows], 1)
            right[rows, dim + 1 :] = np.square(projected) @ (1 / (1 + psi) - 1 / variance).T / 2
        return left, right

    def _project(self, vectors: Array, counts: Array | int) -> Array:
        """With Kaldi's length normalisation: to the length expected of a mean of that many vectors."""
        projected = (vectors - self.mean) @ self.transform.T
        length = np.vecdot(projected, projected / (self.psi + 1 / counts))
        return projected * np.sqrt(len(self.psi) / np.maximum(length, 1e-30))[:, None]

    def _check(self, vectors: Array) -> None:
        if vectors.shape[1] != len(self.mean):
            raise SubtoolsError(
                f"the PLDA model has {len(self.mean)} dimensions and the vectors {vectors.shape[1]}; "
                "apply the transforms that it was trained behind"
            )

    def adapted(self, vectors: Array, mean_diff_scale: float, within_scale: float, between_scale: float) -> "Plda":
        """Add to the covariances what unlabelled in-domain `vectors` vary beyond the model's total."""
        self._check(vectors)
        mean = vectors.mean(0, dtype=np.float64)
        covariance = scatter(vectors, mean) / len(vectors) + mean_diff_scale * np.outer(
            mean - self.mean, mean - self.mean
        )
        whitening = self.transform / np.sqrt(1 + self.psi)[:, None]
        values, directions = eigen(whitening @ covariance @ whitening.T)
        excess = directions.T * np.maximum(values - 1, 0) @ directions
        within = np.diag(1 / (1 + self.psi)) + within_scale * excess
        between = np.diag(self.psi / (1 + self.psi)) + between_scale * excess
        transform, psi = diagonalize(within, between, 0)
        return Plda(mean, transform @ whitening, psi)


def train_plda(vectors: Array, labels: Array, iterations: int = 10) -> Plda:
    """By EM from identity covariances, as Kaldi's ivector-compute-plda."""
    means, counts = class_means(vectors, labels)
    (count, dim), speakers, sizes = vectors.shape, len(means), counts[:, None]
    offsets = scatter(vectors, means, labels)
    if speakers < 2 or count == speakers:
        raise SubtoolsError("PLDA needs two speakers or more, and some speaker with two vectors")
    if not offsets.any():
        log.warning("each speaker's vectors are all the same after the transforms, so PLDA will be far too sure")
    if (lacking := dim - (count - speakers)) > 0:
        log.warning(
            "PLDA has %d vectors of %d speakers, too few to show how a speaker varies in %d dimensions; "
            "the within-speaker covariance is drawn towards a sphere. Give more vectors, or put LDA first",
            *(count, speakers, dim),
        )
        # As if the missing observations had been made, and had the average variance in every direction.
        offsets = offsets + lacking * np.trace(offsets) / (dim * (count - speakers)) * np.eye(dim)
        count += lacking
    mean = means.mean(0)
    transform, psi = np.eye(dim), np.ones(dim)
    for _ in range(iterations):
        # In the current model's own space, every speaker's posterior is diagonal.
        observed = (means - mean) @ transform.T
        uncertainty = psi / (1 + sizes * psi)
        inferred = sizes * uncertainty * observed
        residual = observed - inferred
        between = (np.diag(uncertainty.sum(0)) + inferred.T @ inferred) / speakers
        within = transform @ offsets @ transform.T + np.diag(counts @ uncertainty) + residual.T * counts @ residual
        step, psi = diagonalize(within / count, between, _FLOOR)
        transform = step @ transform
    return Plda(mean, transform, psi)
