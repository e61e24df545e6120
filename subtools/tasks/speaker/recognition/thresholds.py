"""The thresholds that turn scores into decisions: for two recordings, for a claim against a store, and for a search.

Each threshold is chosen from what the user asked for: a `threshold` (a number, "eer", "far" or "none") or a false-
accept rate `far`. It is None where the back end has none, and then nothing is decided.
"""

import math
from statistics import NormalDist

import numpy as np

from subtools.backend.backend import Backend
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.recognition.gallery import Gallery

NO_THRESHOLD = "there is no threshold"
_LEAST_SPEAKERS = 5  # with fewer, one person under two names would decide the threshold
_PRIOR_SPEAKERS = 30  # with this many, the spread of their scores counts as much as the calibration's
_GROWTH = 0.25  # the power of a store's size that the calibration alone still answers for


def accepts(score: float, threshold: float | None) -> bool | None:
    """The decision itself: whether a score says "the same speaker". Without a threshold there is none."""
    return None if threshold is None else score >= threshold


def pair_threshold(
    backend: Backend, threshold: float | str | None, far: float | None, usual: str = "eer"
) -> float | None:
    """For one comparison of two recordings. `usual` is the back end's threshold to use if nothing is asked for."""
    if far is None:
        return backend.threshold(threshold, usual=usual)
    if threshold not in (None, "far"):
        raise SubtoolsError("give a threshold or a false-accept rate, not both")
    return backend.far_threshold(far)


def claim_threshold(gallery: Gallery, threshold: float | str | None, far: float | None) -> float | None:
    """For one recording against one enrolled speaker. It is raised if the store's speakers sound alike."""
    limit = pair_threshold(gallery.backend, threshold, far)
    if limit is None or threshold not in (None, "far"):
        return limit
    return max(limit, _among_enrolled(gallery, far or gallery.backend.thresholds["far_rate"]))


def search_threshold(gallery: Gallery, threshold: float | str | None, far: float | None) -> float | None:
    """For one recording against all N enrolled speakers. A number is used as it is.

    A stranger gets a try at each speaker, so each try may pass only 1/N as often. In a small store the calibration
    says where that is. It was fitted on hard speech too, and would miss nearly everyone in a large store of clean
    speech. So there the store's own speakers say it, and the calibration gives a floor that rises slowly.
    """
    backend, count = gallery.backend, len(gallery)
    limit = pair_threshold(backend, threshold, far, usual="far")
    if limit is None or threshold not in (None, "eer", "far"):
        return limit
    if threshold == "eer":
        return limit + math.log(count)
    rate = far or backend.thresholds["far_rate"]
    tries = min(count, _LEAST_SPEAKERS * (count / _LEAST_SPEAKERS) ** _GROWTH)
    return max(backend.far_threshold(rate / tries), _among_enrolled(gallery, rate / count))


def _among_enrolled(gallery: Gallery, rate: float) -> float:
    """The score that this share of strangers would reach, if they were as like the enrolled as those are like another.

    The enrolled speakers are strangers to each other, on the user's own microphones and in the user's language. Their
    highest scores are too few to use, and may be of one person under two names. So a normal tail is drawn through two
    lower quantiles. Among few speakers its slope is uncertain, and leans on the calibration's.
    """
    count, backend = len(gallery), gallery.backend
    if count < _LEAST_SPEAKERS:
        return -math.inf
    rare = float(np.clip(2 / count, 0.02, 0.1))
    common = 5 * rare
    low, high = np.quantile(gallery.stranger_scores, [1 - common, 1 - rare], method="lower")
    own_slope = (high - low) / (_deviations(rare) - _deviations(common))
    usual_slope = (backend.far_threshold(0.001) - backend.far_threshold(0.1)) / (_deviations(0.001) - _deviations(0.1))
    slope = (count * own_slope + _PRIOR_SPEAKERS * usual_slope) / (count + _PRIOR_SPEAKERS)
    return float(high + slope * (_deviations(rate) - _deviations(rare)))


def _deviations(rate: float) -> float:
    """How many standard deviations above its mean a normal variable lies with this probability."""
    return -NormalDist().inv_cdf(rate)
