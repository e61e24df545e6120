"""Verification: whether two recordings are of one speaker."""

from dataclasses import dataclass

import numpy as np

from subtools.backend.scoring import Scorer
from subtools.tasks.speaker.model.embedding import speech_seconds
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import Audio

NO_THRESHOLD = "there is no threshold"


@dataclass(frozen=True)
class Comparison:
    """The answer of `SpeakerModel.compare`. Printed, it is a line for people."""

    score: float  # the back end's, before calibration; without a back end, the cosine
    llr: float | None  # the natural log of the likelihood ratio; None without calibration
    threshold: float | None  # on `llr`, or on `score` where that is None
    same_speaker: bool | None  # None: there is no decision
    reason: str | None = None  # why there is none
    speech_a: float | None = None  # seconds of speech in each recording
    speech_b: float | None = None

    def __str__(self) -> str:
        text = f"score {self.score:.3f}" + ("" if self.llr is None else f", log-likelihood ratio {self.llr:.2f}")
        if self.same_speaker is None:
            return f"{text}; no decision, as {self.reason or NO_THRESHOLD}"
        answer = "same speaker" if self.same_speaker else "different speakers"
        speech = "" if self.speech_a is None else f"; {self.speech_a:.1f} and {self.speech_b:.1f} s of speech"
        return f"{answer}: {text}, threshold {self.threshold:.2f}{speech}"

    def __bool__(self) -> bool:
        raise TypeError("a comparison is neither true nor false; test its same_speaker")


def compare(
    model: LoadedModel, a: Audio, b: Audio, sample_rate: int | None, channel: int | None, threshold: float | str | None
) -> Comparison:
    backend = model.backend
    limit = backend.threshold(threshold, usual="eer")
    both = model.embed([a, b], sample_rate, channel)
    scorer, first, second = Scorer(backend, both, both), np.array([0]), np.array([1])
    score, seconds = float(scorer.scores(first, second, calibrated=False)[0]), speech_seconds(both)
    if reasons := [reason for reason in model.embed.shortfalls(both) if reason]:
        return Comparison(score, None, limit, None, ", and ".join(reasons), *seconds)
    llr = float(scorer.scores(first, second)[0]) if backend.calibration else None
    if limit is None:
        return Comparison(score, llr, None, None, NO_THRESHOLD, *seconds)
    return Comparison(score, llr, limit, (score if llr is None else llr) >= limit, None, *seconds)
