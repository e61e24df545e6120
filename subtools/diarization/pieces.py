"""The embedded pieces of one recording, and the rule that tells whether two clusters of them are one voice."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from subtools.arrays import Array
from subtools.backend.transforms import unit_length
from subtools.diarization.ahc import weighted_means

_NOISE = 3.0  # seconds of speech whose embedding is half voice and half noise
# How far below 1 the likeness of one voice may fall, at a threshold of 0: for a moment of it, and for much of it.
_SLACK_OF_LITTLE, _SLACK_OF_MUCH = 1.0, 0.17
_SLACK_IF_CENTRED = 0.65  # for much of it, once what the voices share has been taken out
_ODD_SHARE = 0.02  # of a recording's speech


@dataclass
class Pieces:
    """Embeddings of short stretches of a recording, in the order of time."""

    spans: Array  # [pieces, 2], in seconds
    embeddings: Array  # [pieces, dim], after the back end's transforms
    weights: Array  # the seconds of speech that each stands for
    clear: Array  # the part of those seconds that is surely speech
    is_overlap: Array  # whether two people speak in it; its embedding is then mostly that of the louder
    is_centred: bool = False  # whether the transforms were fitted to such recordings

    @classmethod
    def of_windows(cls, spans: Array, embeddings: Array, *, is_centred: bool = False) -> Self:
        """Pieces that are all speech. Where they overlap, each second counts once."""
        weights = np.minimum(spans[:, 1] - spans[:, 0], np.diff(spans[:, 0], append=np.inf)).clip(min=1e-3)
        return cls(spans, embeddings, weights, weights, np.zeros(len(spans), bool), is_centred)

    def __len__(self) -> int:
        return len(self.spans)

    @cached_property
    def vectors(self) -> Array:
        return unit_length(self.embeddings)

    def take(self, rows: Array) -> "Pieces":
        columns = self.spans, self.embeddings, self.weights, self.clear, self.is_overlap
        spans, embeddings, weights, clear, is_overlap = (column[rows] for column in columns)
        return Pieces(spans, embeddings, weights, clear, is_overlap, self.is_centred)

    def clusters(self, labels: Array) -> "Clusters":
        return Clusters(*weighted_means(self.vectors, self.weights, labels))

    def limits(self, some: "Clusters", others: "Clusters", threshold: float) -> Array:
        """[some, others]: the likeness from which two are one voice.

        A laugh or a single word may be far from its speaker. But two clusters that each hold much speech must nearly
        coincide, since strangers who share a room, a line or a language reach 0.7.
        """
        smaller, larger = (choose.outer(some.seconds, others.seconds) for choose in (np.minimum, np.maximum))
        odd = np.maximum(np.sqrt(larger), _ODD_SHARE * self.weights.sum())  # odd moments add up as people talk on
        evidence = smaller / (smaller + odd)
        much = _SLACK_IF_CENTRED if self.is_centred else _SLACK_OF_MUCH
        return 1 - (1 - threshold) * (_SLACK_OF_LITTLE + evidence * (much - _SLACK_OF_LITTLE))


class Clusters(NamedTuple):
    means: Array  # [clusters, dim], of the pieces' unit vectors
    seconds: Array

    def take(self, rows: Array | list[int]) -> "Clusters":
        return Clusters(self.means[rows], self.seconds[rows])

    def likeness(self, others: "Clusters") -> Array:
        """[clusters, others]: the cosines that the means would have with endless speech. One voice gives about 1.

        Nothing in it is measured on the recording, where two alike voices would pass for one that varies much.
        """
        return self._denoised() @ others._denoised().T

    def _denoised(self) -> Array:
        return unit_length(self.means) * np.sqrt(1 + _NOISE / self.seconds)[:, None]
