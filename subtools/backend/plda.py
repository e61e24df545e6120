"""Two-covariance PLDA, in Kaldi's form and with its results."""

import logging
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.backend.bilinear import Offsets, Sides
from subtools.backend.scatter import class_means, diagonalize, eigen, scatter
from subtools.errors import SubtoolsError

log = logging.getLogger(__name__)

_BLOCK = 512  # rows, which stay in the processor's cache
FLOOR = 1e-10  # only against dimensions that never vary


class Plda(NamedTuple):
    """A PLDA model, from `train_plda` or a Kaldi file. `sides` prepares vectors for scoring with it.

    After transform @ (x - mean), the covariance is the identity within speakers and diag(psi) between them.
    """

    mean: Array
    transform: Array
    psi: Array

    def sides(self, enroll: Array, counts: Array | None, test: Array) -> Sides:
        """The two sides, whose products are log-likelihood ratios.

        `counts` are the utterances behind each row of `enroll`; None means one each.
        """
        self._check(enroll)
        psi, shared = self.psi, counts is None and test is enroll
        sizes, kind = np.unique(np.ones(len(enroll)) if counts is None else counts, return_inverse=True)
        # Given a mean u of n vectors, the speaker's next is normal with mean gain * u and this variance.
        gain = sizes[:, None] * psi / (sizes[:, None] * psi + 1)
        variance = 1 + psi / (sizes[:, None] * psi + 1)
        constant = (np.log1p(psi) - np.log(variance)).sum(1) / 2
        test_weights = (1 / (1 + psi) - 1 / variance).T / 2
        if shared:  # the ratio is symmetric, so one matrix serves both sides
            rows, terms = self._project(test, 1, np.sqrt(gain[0] / variance[0]), test_weights)
            return Sides(rows, rows, Offsets(constant[0] + terms[:, 0], kind, terms))
        left, own = np.empty(enroll.shape), np.empty(len(enroll))
        for at, size in enumerate(sizes):
            weights = -(gain[at] ** 2 / variance[at] / 2)[:, None]
            left[kind == at], terms = self._project(enroll[kind == at], size, gain[at] / variance[at], weights)
            own[kind == at] = constant[at] + terms[:, 0]
        right, terms = self._project(test, 1, np.ones(len(psi)), test_weights)
        return Sides(left, right, Offsets(own, kind, terms))

    def _project(self, vectors: Array, count: float, scale: Array, weights: Array) -> tuple[Array, Array]:
        """(u * scale, u**2 @ weights), where u has Kaldi's length: that expected of a mean of `count` vectors."""
        rows, terms = np.empty(vectors.shape), np.empty((len(vectors), weights.shape[1]))
        weights = np.column_stack([1 / (self.psi + 1 / count), weights])
        for first in range(0, len(vectors), _BLOCK):
            part = slice(first, first + _BLOCK)
            projected = np.matmul(vectors[part] - self.mean, self.transform.T, out=rows[part])
            sums = np.square(projected) @ weights
            stretch = len(scale) / np.maximum(sums[:, :1], 1e-30)
            terms[part] = sums[:, 1:] * stretch
            projected *= np.sqrt(stretch)
            projected *= scale
        return rows, terms

    def _check(self, vectors: Array) -> None:
        if vectors.shape[1] != len(self.mean):
            raise SubtoolsError(
                f"the PLDA model has {len(self.mean)} dimensions and the vectors {vectors.shape[1]}; "
                "apply the transforms that it was trained behind"
            )

    def covariances(self) -> Array:
        """[2, dim, dim]: those of the vectors within speakers, and between them."""
        inverse = np.linalg.inv(self.transform)
        return np.stack([inverse @ inverse.T, inverse * self.psi @ inverse.T])

    def moments(self, vectors: Array, mean_diff_scale: float = 1) -> tuple[Array, Array]:
        """The mean of `vectors`, and their covariance with the shift from the model's mean added."""
        self._check(vectors)
        mean = vectors.mean(0, dtype=np.float64)
        shift = mean - self.mean
        return mean, scatter(vectors, mean) / len(vectors) + mean_diff_scale * np.outer(shift, shift)

    def adapted(self, vectors: Array, mean_diff_scale: float, within_scale: float, between_scale: float) -> "Plda":
        """Adapt the model to unlabelled `vectors`, by adding their excess variance to its two covariances."""
        mean, covariance = self.moments(vectors, mean_diff_scale)
        whitening = self.transform / np.sqrt(1 + self.psi)[:, None]
        values, directions = eigen(whitening @ covariance @ whitening.T)
        excess = directions.T * np.maximum(values - 1, 0) @ directions
        within = np.diag(1 / (1 + self.psi)) + within_scale * excess
        between = np.diag(self.psi / (1 + self.psi)) + between_scale * excess
        transform, psi = diagonalize(within, between, 0)
        return Plda(mean, transform @ whitening, psi)


def train_plda(vectors: Array, labels: Array, iterations: int = 10) -> Plda:
    """Train PLDA by EM from identity covariances, as Kaldi's ivector-compute-plda."""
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
        step, psi = diagonalize(within / count, between, FLOOR)
        transform = step @ transform
    return Plda(mean, transform, psi)
