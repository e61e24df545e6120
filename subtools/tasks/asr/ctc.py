"""Hypotheses and forced alignments from CTC's log posteriors [frames, symbols]."""

from collections.abc import Sequence

import numpy as np

from subtools.arrays import Array
from subtools.errors import DataError
from subtools.tasks.asr.symbols import PAD

REACH = 0.1  # seconds that a symbol takes of a pause beside it
_MOST_MOVES = 2**28  # that an alignment remembers, a byte each
_LEAST_BAND = 1000  # states


def best_path(posteriors: Array, blank: int = PAD) -> list[int]:
    """The likeliest symbol of each frame, with repeats collapsed and then blanks removed."""
    return best_spans(posteriors, blank)[0].tolist()


def best_spans(posteriors: Array, blank: int) -> tuple[Array, Array]:
    """Those symbols, and their frames as `align` gives them."""
    ids = posteriors.argmax(1)
    edges = np.flatnonzero(np.diff(ids, prepend=-1, append=-1))
    spans = np.stack([edges[:-1], edges[1:]], 1)
    spans = spans[ids[spans[:, 0]] != blank]
    return ids[spans[:, 0]], spans


def align(posteriors: Array, tokens: Sequence[int], blank: int = PAD, band: int | None = None) -> Array:
    """Force-align the tokens by Viterbi. Returns [tokens, 2]: each one's first frame, and the one after its last.

    Each frame keeps `band` states around its best. By default that is all of them, up to several minutes of speech.
    """
    labels = np.full(2 * len(tokens) + 1, blank)  # the states: a blank before, between and after the tokens
    labels[1::2] = tokens
    frames, may_skip = len(posteriors), np.append([False, False], labels[2:] != labels[:-2])
    band = min(len(labels), band or max(_MOST_MOVES // frames, _LEAST_BAND))
    earliest = _earliest_states(tokens, frames)
    if earliest[0] > 1:
        raise DataError(f"its {len(tokens)} symbols cannot be aligned with {frames} frames")
    scores, firsts = np.full(len(labels) + 2, -np.inf), np.zeros(frames, int)  # scores[2:] are those of the states
    scores[2:4], moves, first = posteriors[0, labels[:2]], np.zeros((frames, band), np.int8), 0
    for frame in range(1, frames):
        if band < len(labels):
            lowest = max(first, earliest[frame - 1])
            best = lowest + int(scores[2 + lowest : 2 + first + band].argmax())
            first = firsts[frame] = min(max(first, best - band // 2), len(labels) - band)
        kept = slice(first, first + band)
        # A path stays in its state, comes from the one before, or skips a blank between two different tokens.
        stays, steps = scores[2:][kept], scores[1:][kept]
        skips, near = np.where(may_skip[kept], scores[kept], -np.inf), np.maximum(stays, steps)
        moves[frame] = np.where(skips > near, 2, steps > stays)
        scores[2:][kept] = np.maximum(near, skips) + posteriors[frame, labels[kept]]
        scores[first : first + 2] = -np.inf  # which have left the band
    state = len(labels) - 2 + int(scores[-2:].argmax())
    if not np.isfinite(scores[2 + state]):
        raise DataError(f"its {len(tokens)} symbols cannot be aligned with {frames} frames")
    states = np.empty(frames, int)
    for frame in reversed(range(frames)):
        states[frame], state = state, state - int(moves[frame, state - firsts[frame]])
    token_states = np.arange(1, len(labels), 2)
    return np.stack([np.searchsorted(states, token_states), np.searchsorted(states, token_states, "right")], 1)


def _earliest_states(tokens: Sequence[int], frames: int) -> Array:
    """For each frame, the first state from which the last token can still be reached in time."""
    steps = 1 + (np.diff(tokens) == 0)  # from each token to the next; a repeated one needs a blank between
    needed = np.zeros(2 * len(tokens) + 1, int)  # further frames, from each state
    needed[1:-2:2] = steps[::-1].cumsum()[::-1]
    needed[:-1:2] = needed[1::2] + 1
    return np.searchsorted(-needed, np.arange(1 - frames, 1))


def joined(spans: Array) -> Array:
    """Spans in which the blanks between two tokens are shared evenly between them."""
    edges = np.concatenate([spans[:1, 0], (spans[:-1, 1] + spans[1:, 0]) / 2, spans[-1:, 1]])
    return np.stack([edges[:-1], edges[1:]], 1)


def widened(spans: Array, reach: float) -> Array:
    """Spans in which each token takes half the blanks beside it, but at most `reach` frames, so that pauses remain."""
    gaps = np.concatenate([[np.inf], spans[1:, 0] - spans[:-1, 1], [np.inf]])
    taken = np.minimum(gaps / 2, reach)
    return spans + np.stack([-taken[:-1], taken[1:]], 1)[: len(spans)]
