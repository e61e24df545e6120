"""Identification: which enrolled speaker a recording is of, if any."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subtools.backend.vectors import Vectors
from subtools.errors import SubtoolsError, counted
from subtools.tasks.speaker.recognition.gallery import OpenStore
from subtools.tasks.speaker.recognition.screening import Screened
from subtools.tasks.speaker.recognition.thresholds import NO_THRESHOLD, accepts, search_threshold

_MANY_MISSES = 0.5  # from which a store is too large for its model


@dataclass(frozen=True)
class Identification:
    """The answer of `SpeakerStore.identify`. Printed, it is a line for people."""

    test: str  # the recording
    speaker: str | None  # None for a stranger, and where there is no decision
    top: list[tuple[str, float]]  # speakers and their scores, the best first
    threshold: float | None  # None: the speakers are ranked, and nobody is named
    speech: float | None  # seconds; None if the recording could not be read
    reason: str | None  # why there is no decision
    expected_misses: float | None = None  # the share of enrolled people's recordings that stay below the threshold

    def __str__(self) -> str:
        if self.reason and not self.top:
            return f"{self.test}: no decision: {self.reason.removeprefix(f'{self.test}: ')}"
        scores = ", ".join(f"{speaker} {score:.2f}" for speaker, score in self.top)
        answer = f"no decision, as {self.reason}" if self.reason else self.speaker or "<unknown>"
        why = "" if self.speaker or self.reason else f", below the threshold {self.threshold:.2f}"
        return f"{self.test}: {answer} ({scores}){why}; {self.speech:.1f} s of speech"


class Identifier:
    """Names the speakers of screened recordings, by a store as it is now. `identify` and `diarize` both use it."""

    def __init__(self, speakers: OpenStore, threshold: float | str | None, far: float | None, top_k: int = 1) -> None:
        if top_k < 1:
            raise SubtoolsError(f"top_k must be 1 or more, not {top_k}")
        self._gallery, self._top_k = speakers.gallery(), top_k
        self.threshold = search_threshold(self._gallery, threshold, far)
        backend = self._gallery.backend
        self._misses = None if self.threshold is None else backend.misses_at(self.threshold)
        if threshold in (None, "far") and self._misses is not None and self._misses >= _MANY_MISSES:
            backend.warn_once(
                "large store",
                f"to keep strangers out of a store of {counted(len(self._gallery), 'speaker')}, the threshold is "
                f"{self.threshold:.1f}. Expect about {self._misses:.0%} of enrolled people's recordings to get no "
                "name. Enrol more speech for each, split the store, allow a higher --far, or check a claimed name with "
                "`verify --store`",
            )

    def __call__(self, found: Vectors, results: Sequence[Screened]) -> list[Identification]:
        """An answer for each result of `screening.screen`."""
        usable = found.take(np.array([result.row for result in results if not result.reason], int))
        rankings, limit, answers = self._gallery.best(usable, self._top_k), self.threshold, []
        for result in results:
            top = [] if result.reason else next(rankings)
            reason = result.reason or (NO_THRESHOLD if limit is None else None)
            speaker = top[0][0] if top and accepts(top[0][1], limit) else None
            answers.append(Identification(result.name, speaker, top, limit, result.speech, reason, self._misses))
        return answers
