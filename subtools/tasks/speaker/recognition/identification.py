"""Naming the enrolled speakers that recordings are most like, and noticing enrolments that look wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from subtools.backend.backend import Backend
from subtools.backend.scoring import Scorer, best_matches
from subtools.backend.vectors import Vectors
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.embedding import speech_seconds
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.recognition import store
from subtools.tasks.speaker.recognition.store import Entries, Entry, speaker_means
from subtools.tasks.speaker.recognition.thresholds import open_set_threshold


@dataclass(frozen=True)
class Identification:
    """The answer of `SpeakerStore.identify`. Printed, it is a line for people."""

    test: str  # the recording
    speaker: str | None  # None for a stranger, and where there is no decision
    top: list[tuple[str, float]]  # speakers and their scores, the best first
    threshold: float | None  # None: the best is named even for a stranger
    speech: float | None  # seconds; None if the recording could not be read
    reason: str | None  # why there is no decision

    def __str__(self) -> str:
        if self.reason:
            return f"{self.test}: no decision: {self.reason.removeprefix(f'{self.test}: ')}"
        scores = ", ".join(f"{speaker} {score:.2f}" for speaker, score in self.top)
        return f"{self.test}: {self.speaker or '<unknown>'} ({scores}); {self.speech:.1f} s of speech"


def ranked(backend: Backend, enrolled: Vectors, tests: Vectors, top_k: int) -> Iterator[list[tuple[str, float]]]:
    """For each test vector, the best speakers and their scores."""
    for rows, scores in best_matches(Scorer(backend, enrolled, tests), top_k):
        yield [(enrolled.keys[row], score) for row, score in zip(rows.tolist(), scores.tolist(), strict=True)]


def doubts(backend: Backend, entries: Entries, new: list[Entry], model: str) -> Iterator[str]:
    """A sentence for each of the `new` entries that does not fit its speaker's other recordings, or fits another."""
    everyone = speaker_means(entries, "the store", model)
    by_speaker: dict[str, Entries] = {}
    for entry, vector in entries.items():
        by_speaker.setdefault(entry.speaker, {})[entry] = vector
    same, other = backend.thresholds.get("eer"), open_set_threshold(backend, None, len(everyone) - 1)
    for entry in new:
        alone = speaker_means({entry: entries[entry]}, "the recording", model)
        own = None
        if rest := {one: vector for one, vector in by_speaker[entry.speaker].items() if one != entry}:
            scorer = Scorer(backend, speaker_means(rest, "the store", model), alone)
            own = float(scorer.scores(np.array([0]), np.array([0]))[0])
        name = entry.source or "a recording"
        if own is not None and same is not None and own < same:
            yield f"{name} does not sound like the other recordings of {entry.speaker} (score {own:.2f})"
        rivals = [pair for pair in next(ranked(backend, everyone, alone, 2)) if pair[0] != entry.speaker]
        limit = own if other is None else other  # without thresholds, only a better fit is a sign
        if rivals and limit is not None and rivals[0][1] >= limit:
            yield f"{name}, enrolled as {entry.speaker}, sounds like {rivals[0][0]} (score {rivals[0][1]:.2f})"


def identify_all(
    model: LoadedModel,
    path: Path,
    items: Sequence[Audio],
    sample_rate: int | None,
    channel: int | None,
    threshold: float | str | None,
    top_k: int,
) -> list[Identification]:
    """An answer for each of the items, whatever is wrong with one."""
    if top_k < 1:
        raise SubtoolsError(f"top_k must be 1 or more, not {top_k}")
    embed = model.embed
    enrolled = store.speaker_means(store.read_store(path, model.identity), str(path), model.identity)
    backend = model.backend
    limit = open_set_threshold(backend, threshold, len(enrolled))
    faults: dict[int, str] = {}
    found = embed(items, sample_rate, channel, faults)
    measured = zip(ranked(backend, enrolled, found, top_k), speech_seconds(found), embed.shortfalls(found), strict=True)
    results = []
    for at, item in enumerate(items):
        top, seconds, reason = ([], None, faults[at]) if at in faults else next(measured)
        if reason:
            top = []
        is_known = top and (limit is None or top[0][1] >= limit)
        name = recordings.name_of(item, at)
        results.append(Identification(name, top[0][0] if is_known else None, top, limit, seconds, reason))
    return results
