"""One recording's reference and system turns laid side by side: the mapping of their speakers, and the errors."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from subtools.arrays import Array
from subtools.diarization.reference import Truth
from subtools.diarization.turns import KEEP_TOUCHING, Turn, by_speaker, covers, union
from subtools.errors import SubtoolsError

_JER_FRAME = 0.01  # seconds; the JER counts frames, with no collar, as dscore does for the published figures


@dataclass(frozen=True)
class Convention:
    """What the DER leaves out: `collar` seconds on each side of a reference boundary, and perhaps overlaps."""

    collar: float = 0.0
    skip_overlap: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.collar < np.inf:
            raise SubtoolsError(f"a collar is a number of seconds from 0, not {self.collar}")

    @property
    def name(self) -> str:
        return next((name for name, known in CONVENTIONS.items() if known == self), "custom")

    def __str__(self) -> str:
        collar = f"a collar of {self.collar:g} s on each side" if self.collar else "no collar"
        return f"{self.name} ({collar}, overlap {'skipped' if self.skip_overlap else 'scored'})"


CONVENTIONS = {"full": Convention(), "fair": Convention(0.25), "forgiving": Convention(0.25, skip_overlap=True)}


@dataclass(frozen=True)
class Errors:
    """The errors of one recording or of several. Times are seconds of speech, where two speakers count twice."""

    scored: float = 0.0
    miss: float = 0.0
    false_alarm: float = 0.0
    confusion: float = 0.0
    jaccard: float = 0.0  # the sum over the reference's speakers
    reference_speakers: int = 0
    system_speakers: int = 0

    @classmethod
    def pooled(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))

    def figures(self) -> dict[str, Any]:
        """Rates in percent, then seconds and counts. A rate is None where the reference has no speech."""
        seconds = {"miss": self.miss, "false_alarm": self.false_alarm, "confusion": self.confusion}
        errors = {"der": sum(seconds.values())} | seconds
        return {
            **{name: 100 * error / self.scored if self.scored else None for name, error in errors.items()},
            "jer": 100 * self.jaccard / self.reference_speakers if self.reference_speakers else None,
            **{f"{name}_seconds": round(value, 6) for name, value in ({"scored": self.scored} | seconds).items()},
            "reference_speakers": self.reference_speakers,
            "system_speakers": self.system_speakers,
        }


class Alignment:
    """Time is cut into cells at every boundary, so that nothing changes within a cell."""

    def __init__(self, reference: Truth, system: Sequence[Turn], convention: Convention) -> None:
        truth, guess = by_speaker(reference.turns, KEEP_TOUCHING), by_speaker(system)
        boundaries = [time for spans in truth.values() for time in spans.ravel().tolist()]
        collars = union((time - convention.collar, time + convention.collar) for time in boundaries)
        regions = [] if reference.regions is None else [reference.regions]
        spans = [*truth.values(), *guess.values(), collars, reference.excluded, reference.noises, *regions]
        edges = np.unique(np.concatenate(spans))
        middles = (edges[:-1] + edges[1:]) / 2
        inside = ~covers(reference.excluded, middles)
        if reference.regions is not None:
            inside &= covers(reference.regions, middles)
        self._lengths = np.diff(edges) * inside
        nearest = np.rint(edges / _JER_FRAME)
        self._frames = np.diff(nearest + (nearest * _JER_FRAME < edges)) * inside  # that start in each cell
        self._truth_names, self._truth = self._activity(truth, edges)
        self._guess_names, self._guess = self._activity(guess, edges)
        self._scored = np.where(covers(collars, middles) | covers(reference.noises, middles), 0, self._lengths)
        if convention.skip_overlap:
            self._scored[self._truth.sum(0) > 1] = 0

    def _activity(self, speakers: dict[str, Array], edges: Array) -> tuple[list[str], sparse.csr_array]:
        """The speakers who talk in the regions, and a 1 for each cell in which they do: sparse, for many labels."""
        cells = {
            name: np.concatenate([np.arange(first, stop) for first, stop in np.searchsorted(edges, spans)])
            for name, spans in speakers.items()
        }
        cells = {name: own for name, own in cells.items() if self._lengths[own].any()}
        columns = np.concatenate([np.zeros(0, int), *cells.values()])
        starts = np.cumsum([0, *map(len, cells.values())])
        return list(cells), sparse.csr_array((np.ones(len(columns)), columns, starts), (len(cells), len(self._lengths)))

    def _shared(self, lengths: Array) -> sparse.coo_array:
        """[reference speakers, system speakers]: the time in which both talk."""
        return sparse.coo_array(self._truth.multiply(lengths[None]) @ self._guess.T)

    def _mapped(self) -> tuple[Array, Array]:
        # As in md-eval, the collars and the overlaps count here, also where they are not scored.
        return _best_pairs(self._shared(self._lengths))

    def mapping(self) -> dict[str, str]:
        """The reference speaker that each system speaker stands for, if any."""
        return {self._guess_names[column]: self._truth_names[row] for row, column in zip(*self._mapped(), strict=True)}

    def errors(self) -> Errors:
        wanted, given = self._truth.sum(0), self._guess.sum(0)
        correct = _total(self._shared(self._scored), self._mapped())
        return Errors(
            scored=float(wanted @ self._scored),
            miss=float(np.maximum(wanted - given, 0) @ self._scored),
            false_alarm=float(np.maximum(given - wanted, 0) @ self._scored),
            confusion=max(float(np.minimum(wanted, given) @ self._scored - correct), 0.0),
            jaccard=self._jaccard_error(),
            reference_speakers=len(self._truth_names),
            system_speakers=len(self._guess_names),
        )

    def _jaccard_error(self) -> float:
        both = self._shared(self._frames)
        either = (self._truth @ self._frames)[both.row] + (self._guess @ self._frames)[both.col] - both.data
        overlap = sparse.coo_array((both.data / np.maximum(either, 1), (both.row, both.col)), both.shape)
        return max(len(self._truth_names) - _total(overlap, _best_pairs(overlap)), 0.0)


def _best_pairs(gains: sparse.coo_array) -> tuple[Array, Array]:
    """The rows and columns of the one-to-one pairs with the greatest total gain. No pair has a gain of 0."""
    gains.eliminate_zeros()
    rows, columns = gains.shape
    if not gains.nnz:
        return np.zeros(0, int), np.zeros(0, int)
    # The solver must match every row, so each gets a spare column. It takes 0 for no edge, so all gains grow by 1.
    edges = sparse.coo_array((gains.data + 1, (gains.row, gains.col)), gains.shape)
    found = min_weight_full_bipartite_matching(sparse.hstack([edges, sparse.eye_array(rows)], "csr"), maximize=True)
    is_real = found[1] < columns
    return found[0][is_real], found[1][is_real]


def _total(matrix: sparse.coo_array, pairs: tuple[Array, Array]) -> float:
    return float(matrix.tocsr()[pairs].sum()) if len(pairs[0]) else 0.0
