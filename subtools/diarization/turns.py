"""Speaker turns, and the arithmetic of stretches of time."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array

KEEP_TOUCHING = -1e-9  # as a `gap`, joins only what overlaps: where two turns of a reference touch, a collar applies


class Turn(NamedTuple):
    """A stretch in which one speaker talks. Times are seconds from the recording's start."""

    start: float
    end: float
    speaker: str


def union(spans: Iterable[Sequence[float]], gap: float = 0.0) -> Array:
    """[spans, 2], sorted and apart. Spans that overlap or lie within `gap` are joined; empty ones are dropped."""
    joined: list[list[float]] = []
    for start, end in sorted((span[0], span[1]) for span in spans if span[1] > span[0]):
        if joined and start <= joined[-1][1] + gap:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start, end])
    return np.array(joined, np.float64).reshape(-1, 2)


def covers(spans: Array, times: Array) -> Array:
    """For each time, whether it lies in the spans that `union` gave."""
    return np.searchsorted(spans.ravel(), times, "right") % 2 == 1


def by_speaker(turns: Iterable[Turn], gap: float = 0.0) -> dict[str, Array]:
    """The `union` of each speaker's turns, in the order of their first words."""
    spans: dict[str, list[tuple[float, float]]] = {}
    for start, end, speaker in sorted(turns):
        if end > start:
            spans.setdefault(speaker, []).append((start, end))
    return {speaker: union(own, gap) for speaker, own in spans.items()}


def merged(turns: Iterable[Turn], gap: float = 0.0) -> list[Turn]:
    """Sorted turns, with those of one speaker joined as by `union`."""
    speakers = by_speaker(turns, gap)
    return sorted(Turn(start, end, speaker) for speaker in speakers for start, end in speakers[speaker].tolist())


def exclusive(turns: Sequence[Turn]) -> list[Turn]:
    """One speaker at a time, as a transcript needs. In an overlap, whoever began first keeps the floor."""
    kept, free = [], 0.0
    for start, end, speaker in sorted(turns, key=lambda turn: (turn.start, -turn.end)):
        if end > free:
            kept.append(Turn(max(start, free), end, speaker))
            free = end
    return merged(kept)


def window_turns(windows: Array, speakers: Sequence[str]) -> list[Turn]:
    """Turns from labelled windows [windows, 2]. Neighbours that disagree are cut in the middle of their overlap."""
    turns: list[Turn] = []
    for (start, end), speaker in sorted(zip(windows.tolist(), speakers, strict=True)):
        if turns and start < turns[-1].end:
            last = turns.pop()
            if end < last.end:  # it lies inside the one before, which goes on after it
                turns += [last._replace(end=max(start, last.start)), Turn(max(start, last.start), end, speaker)]
                start, end, speaker = max(end, last.start), last.end, last.speaker
            else:
                start = max((start + last.end) / 2, last.start)
                turns.append(last._replace(end=start))
        turns.append(Turn(start, end, speaker))
    return merged(turns)


def anonymous(number: int) -> str:
    """The label of a recording's speaker, who are numbered from 0 by their first words."""
    return f"speaker{number + 1}"


def without(spans: Array, removed: Array) -> Array:
    """What is left of `spans` outside `removed`. Both are as `union` gives them."""
    edges = np.unique(np.concatenate([spans, removed]))
    cells = np.column_stack([edges[:-1], edges[1:]])
    return cells[covers(spans, cells.mean(1)) & ~covers(removed, cells.mean(1))]


def bridged(turns: Sequence[Turn], pause: float) -> list[Turn]:
    """Join a speaker's turns over pauses of up to `pause` seconds, unless someone else talks for half of the pause."""
    speakers, bridges = by_speaker(turns), []
    for speaker, own in speakers.items():
        others = union(span for name, spans in speakers.items() if name != speaker for span in spans.tolist())
        gaps = own.ravel()[1:-1].reshape(-1, 2)
        is_free = ~covers(others, gaps.mean(1))
        lengths = gaps[:, 1] - gaps[:, 0]
        is_short = lengths <= np.where(is_free, pause, pause / 2)
        bridges += [Turn(start, end, speaker) for start, end in gaps[is_short].tolist()]
    return merged([*turns, *bridges])
