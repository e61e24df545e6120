"""Verification: whether two recordings are of one speaker, or a recording is of the enrolled speaker it claims."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subtools.backend.backend import Backend
from subtools.backend.scoring import Scorer
from subtools.backend.vectors import Vectors
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.recognition.gallery import OpenStore
from subtools.tasks.speaker.recognition.screening import Screened, require_readable, screen
from subtools.tasks.speaker.recognition.store import known_name
from subtools.tasks.speaker.recognition.thresholds import NO_THRESHOLD, accepts, claim_threshold, pair_threshold


@dataclass(frozen=True)
class Comparison:
    """The answer of `SpeakerModel.compare` and `SpeakerStore.verify`. Printed, it is a line for people."""

    score: float | None  # the back end's, before calibration, or else the cosine; None if a side has no embedding
    llr: float | None  # the natural log of the likelihood ratio; None without calibration
    threshold: float | None  # on `llr`, or on `score` where that is None
    same_speaker: bool | None  # None: there is no decision
    reason: str | None = None  # why there is none
    speech_a: float | None = None  # seconds of speech on each side; None if unknown, or if it could not be read
    speech_b: float | None = None

    def __str__(self) -> str:
        if self.score is None:
            return f"no decision, as {self.reason}"
        text = f"score {self.score:.3f}" + ("" if self.llr is None else f", log-likelihood ratio {self.llr:.2f}")
        if self.same_speaker is None:
            return f"{text}; no decision, as {self.reason or NO_THRESHOLD}"
        answer = "same speaker" if self.same_speaker else "different speakers"
        speech = "" if self.speech_a is None else f"; {self.speech_a:.1f} and {self.speech_b:.1f} s of speech"
        return f"{answer}: {text}, threshold {self.threshold:.2f}{speech}"

    def __bool__(self) -> bool:
        raise TypeError("a comparison is neither true nor false; test its same_speaker")


def compare(
    model: LoadedModel,
    pairs: Sequence[tuple[Audio, Audio]],
    sample_rate: int | None,
    channel: int | None,
    threshold: float | str | None,
    far: float | None,
    *,
    strict: bool,
) -> list[Comparison]:
    """A comparison for each pair, with each recording embedded once. If `strict`, an unreadable one is an error."""
    limit = pair_threshold(model.backend, threshold, far)
    distinct = {recordings.key_of(item): item for pair in pairs for item in pair}
    found, results = screen(model, list(distinct.values()), sample_rate, channel)
    if strict:
        require_readable(results)
    by_key = dict(zip(distinct, results, strict=True))
    sides = [(by_key[recordings.key_of(a)], by_key[recordings.key_of(b)]) for a, b in pairs]
    return _decide(model.backend, found, found, sides, limit)


def verify(
    speakers: OpenStore,
    speaker: str,
    audio: Audio,
    sample_rate: int | None,
    channel: int | None,
    threshold: float | str | None,
    far: float | None,
) -> Comparison:
    """Compare an enrolled speaker, as side a, with a recording."""
    gallery = speakers.gallery()
    name = known_name(gallery.contents, speaker)
    limit = claim_threshold(gallery, threshold, far)
    found, results = screen(speakers.model, [audio], sample_rate, channel)
    require_readable(results)
    claimed = Screened(name, 0, None, gallery.contents.speech(gallery.contents.speakers[name]) or None, None)
    return _decide(gallery.backend, gallery.speakers([name]), found, [(claimed, results[0])], limit)[0]


def _decide(
    backend: Backend, left: Vectors, right: Vectors, sides: list[tuple[Screened, Screened]], limit: float | None
) -> list[Comparison]:
    def scores(pairs: dict[int, tuple[Screened, Screened]], calibrated: bool) -> dict[int, float]:
        if not pairs:
            return {}
        rows = np.array([(a.row, b.row) for a, b in pairs.values()])
        values = Scorer(backend, left, right).scores(rows[:, 0], rows[:, 1], calibrated=calibrated)
        return dict(zip(pairs, values.tolist(), strict=True))

    embedded = {at: (a, b) for at, (a, b) in enumerate(sides) if a.row is not None and b.row is not None}
    usable = {at: (a, b) for at, (a, b) in embedded.items() if not a.reason and not b.reason}
    raw, llrs = scores(embedded, False), scores(usable, True) if backend.calibration else {}
    comparisons = []
    for at, (a, b) in enumerate(sides):
        reason = ", and ".join(dict.fromkeys(side.reason for side in (a, b) if side.reason))
        same = None if reason else accepts(llrs.get(at, raw[at]), limit)
        why = (reason or NO_THRESHOLD) if same is None else None
        comparisons.append(Comparison(raw.get(at), llrs.get(at), limit, same, why, a.speech, b.speech))
    return comparisons
