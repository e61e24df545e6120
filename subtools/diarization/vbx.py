"""VBx (Landini et al., 2022): a hidden Markov model whose states are speakers, fitted by variational Bayes."""

import numpy as np
from scipy.special import softmax

from subtools.arrays import Array
from subtools.backend.plda import Plda
from subtools.diarization.ahc import Dendrogram, fitted_threshold, pair_scores
from subtools.diarization.options import ClusterOptions
from subtools.diarization.pieces import Pieces

_ROUNDS = 40
_SHARPNESS = 5.0  # of the first responsibilities
_MOST_AT_START = 64  # clusters
_SHIFT = 0.24  # seconds between the windows that the settings are for
_WITHIN, _BETWEEN = 0.4, 0.35  # without PLDA: the variance of unit vectors, over all dimensions


def groups(pieces: Pieces, options: ClusterOptions, plda: Plda | None) -> Array:
    """Each piece's group. AHC gives the start, with too many clusters, since VBx only removes speakers."""
    if len(pieces) < 3:
        return np.arange(len(pieces))
    tree = Dendrogram(pieces.vectors, np.ones(len(pieces)))
    start = tree.labels(min(tree.count_at(fitted_threshold(pair_scores(pieces.vectors))), _MOST_AT_START))
    if plda:
        vectors, between = (pieces.embeddings - plda.mean) @ plda.transform.T, plda.psi
    else:
        dim = pieces.vectors.shape[1]
        vectors = (pieces.vectors - pieces.vectors.mean(0)) * np.sqrt(dim / _WITHIN)
        between = np.full(dim, _BETWEEN / _WITHIN)
    steps = float(np.median(pieces.weights)) / _SHIFT
    return _refined(vectors, between, start, options.vbx_fa * steps, options.vbx_fb, options.vbx_loop**steps)


def _refined(vectors: Array, between: Array, start: Array, fa: float, fb: float, loop: float) -> Array:
    """Refine the labels `start` of vectors in the order of time. Speakers that are not needed fade away.

    The vectors have the identity covariance within speakers, and diag(`between`) between them. `fa` scales the
    evidence, `fb` the cost of a speaker, and `loop` is the probability that the next vector keeps the speaker.
    """
    speakers, rho = start.max() + 1, vectors * np.sqrt(between)
    gamma, prior, bound = softmax(_SHARPNESS * np.eye(speakers)[start], 1), np.full(speakers, 1 / speakers), -np.inf
    for _ in range(_ROUNDS):
        variance = 1 / (1 + fa / fb * gamma.sum(0)[:, None] * between)
        mean = fa / fb * variance * (gamma.T @ rho)
        gamma, prior, likelihood = _forward_backward(
            fa * (rho @ mean.T - (variance + mean**2) @ between / 2), prior, loop
        )
        earlier, bound = bound, likelihood + fb / 2 * (np.log(variance) - variance - mean**2 + 1).sum()
        if bound - earlier < 1e-6:
            break
    return np.unique(gamma.argmax(1), return_inverse=True)[1]


def _forward_backward(log_emissions: Array, prior: Array, loop: float) -> tuple[Array, Array, float]:
    """The responsibilities [vectors, speakers], the new prior, and the log-likelihood.

    A state stays with the probability `loop`, or else is drawn again from `prior`, so a step is linear in speakers.
    """
    peaks, prior = log_emissions.max(1, keepdims=True), np.maximum(prior, 1e-30)
    emissions, drawn = np.exp(log_emissions - peaks), (1 - loop) * prior
    forward, backward, scales = np.empty_like(emissions), np.ones_like(emissions), np.empty(len(emissions))
    expected = prior
    for at, emission in enumerate(emissions):
        joint = expected * emission
        scales[at] = joint.sum()
        forward[at] = joint / scales[at]
        expected = loop * forward[at] + drawn
    scaled = emissions / scales[:, None]
    for at in range(len(emissions) - 1, 0, -1):
        ahead = scaled[at] * backward[at]
        backward[at - 1] = loop * ahead + drawn @ ahead
    gamma = forward * backward
    draws = gamma[0] + drawn * (scaled * backward)[1:].sum(0)
    return gamma, draws / draws.sum(), float(np.log(scales).sum() + peaks.sum())
