"""Giving words to speakers: by time, with a cost for each change of speaker that is highest inside a sentence."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from subtools.arrays import Array
from subtools.diarization.turns import Turn, by_speaker
from subtools.transcripts.segments import Segment, Word
from subtools.transcripts.timing import TimedWords
from subtools.transcripts.words import ends_clause, ends_sentence, letters

# Costs are in seconds of words that lie in another speaker's turn.
_WORD_SECONDS = (0.1, 0.4)  # the least and the most that one word counts: recognisers stretch words over pauses
_IN_SENTENCE, _AT_CLAUSE, _AT_CUE, _AT_SENTENCE = 1.0, 0.5, 0.25, 0.01  # the costs of a change
_PAUSE, _LONG_PAUSE = 0.25, 1.5  # seconds; the first ends a sentence in text without punctuation, the second in any
_LONGEST_SENTENCE = 60  # words, on average; beyond that a text counts as having no punctuation

_SHORT = 2.0  # seconds; diarization may have missed a turn that is shorter
_CLEAR_LEAD = 0.5  # of a segment's time
_STRANGER = 0.2  # a cosine below this says nothing
_DECISIVE = 0.2  # a lead in the cosine that outweighs a whole segment's time

# For spans [spans, 2] in the order of their starts, and the speakers: the cosines [spans, speakers] of their voices.
Voices = Callable[[Array, Sequence[str]], Array]


def attribute(words: TimedWords, turns: Sequence[Turn], voices: Voices | None = None) -> list[Segment]:
    """Segments with all the words, in their order. With `voices`, a doubtful segment is settled by its sound."""
    speakers = by_speaker(turns)
    middles, lengths = words.spans.mean(1), np.maximum(np.diff(words.spans)[:, 0], _WORD_SECONDS[0])
    shares = np.column_stack([_share(own, middles, lengths) for own in speakers.values()])
    distances = np.column_stack([_distance(own, middles) for own in speakers.values()])
    # The distance matters only for words in no turn.
    costs = lengths.clip(*_WORD_SECONDS)[:, None] * (shares.max(1, keepdims=True) - shares + 0.1 * np.tanh(distances))
    changes = _change_costs(words)
    labels = _cheapest_path(costs, changes)

    is_first = (np.diff(labels) != 0) | (changes <= _AT_SENTENCE) | (np.diff(words.cues) != 0)
    parts = [slice(*bounds) for bounds in pairwise([0, *np.flatnonzero(is_first) + 1, len(labels)])]
    spans = np.array([(words.spans[part].min(), words.spans[part].max()) for part in parts])
    chosen, names = np.array([labels[part.start] for part in parts]), list(speakers)
    if voices and len(names) > 1:
        by_time = np.array([np.average(shares[part], 0, lengths[part]) for part in parts])
        is_held = np.array([changes[part.start - 1] > _AT_SENTENCE if part.start else False for part in parts])
        is_held &= chosen == np.roll(chosen, 1)  # to the segment before it, as one sentence in two cues
        if len(rows := _doubtful(spans, by_time, ~(is_held | np.roll(is_held, -1)))):
            chosen[rows] = _by_voice(voices(spans[rows], names), spans[rows], by_time[rows], chosen[rows])
    return [_segment(words, part, names[label]) for part, label in zip(parts, chosen, strict=True)]


def _share(turns: Array, middles: Array, lengths: Array) -> Array:
    """The share of each word that lies in one speaker's turns [turns, 2]."""
    talked = np.concatenate([[0], np.diff(turns)[:, 0].cumsum()]).repeat(2)[1:-1]  # up to each edge of a turn
    until = np.interp([middles - lengths / 2, middles + lengths / 2], turns.ravel(), talked)
    return (until[1] - until[0]) / lengths


def _distance(turns: Array, times: Array) -> Array:
    """Seconds from each time to the nearest of the turns [turns, 2]."""
    after = np.searchsorted(turns[:, 0], times).clip(max=len(turns) - 1)
    nearest = [times.clip(*turns[rows].T) for rows in (after, np.maximum(after - 1, 0))]
    return np.abs(nearest - times).min(0)


def _change_costs(words: TimedWords) -> Array:
    """[words - 1]: the cost of a change of speaker after each word."""
    is_stop = np.array([ends_sentence(text) for text in words.texts[:-1]], bool)
    is_clause = np.array([ends_clause(text) for text in words.texts[:-1]], bool)
    is_capital = np.array([text.strip()[0].isupper() for text in words.texts[1:]], bool)
    is_mark = np.array([ends_sentence(text) and not letters(text) for text in words.texts[1:]], bool)  # as in `Oui ?`
    pauses, is_cue = words.spans[1:, 0] - words.spans[:-1, 1], np.diff(words.cues) != 0
    hurry = np.exp(-pauses.clip(0) / _PAUSE)  # 1 without a pause, and 0 after a long one
    if len(words.texts) < _LONGEST_SENTENCE * (is_stop.sum() + ends_sentence(words.texts[-1])):
        costs = np.where(is_clause, _AT_CLAUSE, _AT_CLAUSE + (_IN_SENTENCE - _AT_CLAUSE) * hurry)
        costs[is_cue] = _AT_CUE
        is_stop |= is_cue & is_capital & ~is_clause & (pauses >= _PAUSE)
    else:
        costs = _AT_CLAUSE * hurry
        is_stop |= is_cue | (pauses >= _PAUSE)
    costs[is_stop | (pauses >= _LONG_PAUSE)] = _AT_SENTENCE
    # A cue that lies over the one before it is someone else's, if anyone else is talking.
    costs[is_cue & (words.spans[1:].mean(1) < words.spans[:-1, 1] - _PAUSE)] = -_WORD_SECONDS[0] / 2
    costs[is_mark] = np.inf
    return costs


def _cheapest_path(costs: Array, changes: Array) -> Array:
    """Viterbi: a speaker for each row of `costs` [words, speakers], given the cost of a change between rows."""
    is_change = ~np.eye(costs.shape[1], dtype=bool)
    totals, origins = costs[0], []
    for own, change in zip(costs[1:], changes, strict=True):
        steps = totals + np.where(is_change, change, 0)  # [to, from]
        origins.append(steps.argmin(1))
        totals = steps.min(1) + own
    path = [totals.argmin()]
    for origin in reversed(origins):
        path.append(origin[path[-1]])
    return np.array(path[::-1])


def _doubtful(spans: Array, by_time: Array, is_free: Array) -> Array:
    """The segments to listen to, by their starts. Not those inside another, in which the other's voice is heard."""
    second, first = np.sort(by_time, 1)[:, -2:].T
    lengths, order = np.diff(spans)[:, 0], np.argsort(spans[:, 0], kind="stable")
    is_inside = np.zeros(len(spans), bool)
    is_inside[order[1:]] = spans[order[1:]].mean(1) < np.maximum.accumulate(spans[order[:-1], 1])
    is_doubtful = (first - second < _CLEAR_LEAD) | (lengths < _SHORT)
    return order[(is_doubtful & is_free & ~is_inside & (lengths > _WORD_SECONDS[0]))[order]]


def _by_voice(cosines: Array, spans: Array, by_time: Array, chosen: Array) -> Array:
    trust = np.diff(spans).clip(max=1)  # under a second, an embedding is unsure
    scores = by_time + trust * np.maximum(cosines, _STRANGER) / _DECISIVE
    scores[np.arange(len(chosen)), chosen] += 0.1
    return scores.argmax(1)


def _segment(words: TimedWords, part: slice, speaker: str) -> Segment:
    spans, texts = words.spans[part].round(3), words.texts[part]
    own = tuple(Word(start, end, text.strip()) for (start, end), text in zip(spans.tolist(), texts, strict=True))
    return Segment(float(spans.min()), float(spans.max()), speaker, "".join(texts).strip(), own)
