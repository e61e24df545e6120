"""Finding wrong speaker labels by how alike the voices are. Arrays only."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.backend.scatter import class_means
from subtools.backend.transforms import unit_length
from subtools.errors import SubtoolsError

_SCORES_AT_ONCE = 2**23
_LEAST_SPEAKERS = 8  # for their neighbours to show how alike strangers can be
_NEAR = (
    5  # a speaker's fifth nearest is a stranger; the first is the speaker, and the next may be other labels of theirs
)


class Limits(NamedTuple):
    """Thresholds on the likeness of `Voices`."""

    misfit: float = 0.45  # a recording that is less like its speaker is mislabelled
    lead: float = 0.3  # and so is one that another speaker fits better by this much
    same: float = 0.7  # from here on, two sets of recordings are of one person


class Misfit(NamedTuple):
    row: int
    likeness: float  # to the speaker of its label
    speaker: int | None  # whose recording it seems to be, if anyone's


class Voices:
    """Vectors with their speakers, numbered from 0 without gaps.

    The likeness of two sets of recordings is the mean cosine between them, on the corpus's own scale: 0 is usual for
    two speakers, and 1 within one. So the same limits serve other models, channels and numbers of recordings.
    """

    def __init__(self, matrix: Array, labels: Array) -> None:
        self.vectors, self.labels = unit_length(matrix), labels
        self._means, counts = class_means(self.vectors, labels)
        if len(counts) < 2 or counts.max() < 2:
            raise SubtoolsError("labels can be checked only among two speakers or more, one with several recordings")
        self.members = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
        own = np.concatenate([_to_the_rest(self.vectors[rows]) for rows in self.members if len(rows) > 1])
        self._within = float(np.median(own))
        self._between = float(np.mean(_to_the_rest(self._means)))
        if self._within <= self._between + 1e-6:
            raise SubtoolsError(
                "recordings of one speaker are no more alike than others; check that the labels are speakers, and "
                "that the model is trained"
            )

    def likeness(self, cosines: Array) -> Array:
        return (cosines - self._between) / (self._within - self._between)

    def check(self, limits: Limits) -> tuple[list[Misfit], list[tuple[int, int, float]]]:
        """The mislabelled rows, and the (speaker, speaker, likeness) that are one person. The clearest come first."""
        cores = [self._core(rows, limits.misfit) for rows in self.members]
        means = np.stack([self.vectors[rows].mean(0) for rows in cores])
        rivals, cosines = nearest_others(self.vectors, self.labels, means)
        rival_likeness, misfits, kept = self.likeness(cosines), [], []
        for rows, core, mean in zip(self.members, cores, means, strict=True):
            own = self.likeness(self.vectors[rows] @ mean)
            if len(core) > 1:
                own[np.isin(rows, core)] = self.likeness(_to_the_rest(self.vectors[core]))
                is_wrong = (own < limits.misfit) | (rival_likeness[rows] - own > limits.lead)
            elif len(rows) > 1:  # no two agree: blame those that are someone else's, or else all
                own = self.likeness(_to_the_rest(self.vectors[rows]))
                is_wrong = rival_likeness[rows] >= limits.same
                is_wrong |= not is_wrong.any()
            else:
                is_wrong = np.zeros(1, bool)
            for row, likeness in zip(rows[is_wrong].tolist(), own[is_wrong].tolist(), strict=True):
                rival = int(rivals[row]) if rival_likeness[row] >= limits.same else None
                misfits.append(Misfit(row, likeness, rival))
            kept.append(rows[~is_wrong])
        pairs = sorted(self._same_people(kept, limits.same), key=lambda pair: -pair[2])
        return sorted(misfits, key=lambda misfit: misfit.likeness), pairs

    def _core(self, rows: Array, least: float) -> Array:
        """A speaker's rows that agree. The worst goes first, as a few wrong ones make the right ones look worse."""
        while len(rows) > 1 and (fit := self.likeness(_to_the_rest(self.vectors[rows]))).min() < least:
            rows = np.delete(rows, fit.argmin())
        return rows

    def _same_people(self, members: list[Array], least: float) -> Iterator[tuple[int, int, float]]:
        speakers = [speaker for speaker, rows in enumerate(members) if len(rows)]
        means = np.array([self.vectors[members[speaker]].mean(0) for speaker in speakers])
        # Among many people, and on short clips, the nearest stranger is far nearer than the usual one. So a pair must
        # also go that share of the way from each speaker's near strangers to 1.
        limits = np.full(len(speakers), least)
        if len(speakers) >= _LEAST_SPEAKERS:
            near = self.likeness(np.array([np.partition(means @ mean, -_NEAR)[-_NEAR] for mean in means])).clip(0, 1)
            limits = near + least * (1 - near)
        is_single = np.array([len(members[speaker]) == 1 for speaker in speakers])
        for at, speaker in enumerate(speakers):
            likeness, limit = self.likeness(means[at + 1 :] @ means[at]), np.maximum(limits[at], limits[at + 1 :])
            limit[is_single[at] & is_single[at + 1 :]] = 1  # one comparison is little evidence
            for later in np.flatnonzero(likeness >= limit):
                yield speaker, speakers[at + 1 + later], float(likeness[later])


def _to_the_rest(vectors: Array) -> Array:
    """Each row's mean product with the other rows."""
    return np.vecdot(vectors, vectors.sum(0) - vectors) / (len(vectors) - 1)


def nearest_others(vectors: Array, own: Array, candidates: Array) -> tuple[Array, Array]:
    """For each vector, the candidate with the highest product apart from the one that `own` names, and that product."""
    nearest, products = np.empty(len(vectors), int), np.empty(len(vectors))
    step = max(_SCORES_AT_ONCE // len(candidates), 1)
    for first in range(0, len(vectors), step):
        rows = slice(first, first + step)
        scores = vectors[rows] @ candidates.T.astype(vectors.dtype)
        scores[np.arange(len(scores)), own[rows]] = -np.inf
        nearest[rows], products[rows] = scores.argmax(1), scores.max(1)
    return nearest, products


def nearest_earlier(matrix: Array) -> tuple[Array, Array]:
    """For each row, the earlier one with the highest cosine, and that cosine. The first row gets minus infinity."""
    vectors = unit_length(matrix)
    nearest, cosines = np.empty(len(vectors), int), np.empty(len(vectors))
    step = max(_SCORES_AT_ONCE // len(vectors), 1)
    for first in range(0, len(vectors), step):
        rows = slice(first, first + step)
        scores = vectors[rows] @ vectors[: first + step].T
        scores[:, first:][np.triu_indices(len(scores))] = -np.inf
        nearest[rows], cosines[rows] = scores.argmax(1), scores.max(1)
    return nearest, cosines
