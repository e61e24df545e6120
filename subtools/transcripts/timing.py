"""A time for every word of a transcript, and the check that those times fit the recording."""

import math
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.diarization.turns import covers, union
from subtools.errors import DataError
from subtools.transcripts.reading import Transcript
from subtools.transcripts.words import gap, letters, split_words

_LATE_START, _LATE_END = 5.0, 30.0  # seconds past the recording's end; Whisper may end a line at its window's end
_SLACK = 0.5  # seconds by which times may be off
_LEAST_IN_SPEECH = 0.5  # of the words
_PAUSE = 0.3  # seconds
_ENOUGH_PAUSES = 8
# Over two minutes, the pauses of read speech correlate by 0.27 or more with its own transcript, and by up to 0.11 with
# another. What chance gives falls with the root of the length.
_LEAST_AGREEMENT, _AGREEMENT_SECONDS = 0.15, 120


class TimedWords(NamedTuple):
    """A transcript's words, in its order."""

    texts: list[str]  # each with the space before it
    spans: Array  # [words, 2], in seconds
    cues: Array  # [words]: the number of each one's cue


def timed_words(transcript: Transcript, speech: Array, seconds: float) -> TimedWords:
    """Words without times of their own are spread over the `speech` [regions, 2] that their neighbours leave them."""
    texts: list[str] = []
    cues: list[int] = []
    for number, cue in enumerate(transcript.cues):
        own = split_words(gap(texts[-1] if texts else "", cue.text) + cue.text)
        texts += own
        cues += [number] * len(own)
    spans = _known_spans(texts, transcript)
    for (number, is_unknown), group in groupby(range(len(texts)), lambda at: (cues[at], math.isnan(spans[at, 0]))):
        if is_unknown:
            rows, cue = list(group), transcript.cues[number]
            before, after = rows[0] - 1, rows[-1] + 1
            start, end = cue.start, cue.end
            if before >= 0 and (cues[before] == number or math.isnan(start)):
                start = spans[before, 1]
            if after < len(texts) and (cues[after] == number or math.isnan(end)):
                end = spans[after, 0]
            start, end = np.nan_to_num(start), seconds if math.isnan(end) else end
            spans[rows] = _spread([texts[at] for at in rows], start, max(start, end), speech)
    return TimedWords(texts, spans.clip(0, seconds), np.array(cues, int))


def _known_spans(texts: list[str], transcript: Transcript) -> Array:
    """[words, 2], or NaN. The timed words may lack the text's punctuation, be cut otherwise, or have been edited."""
    ours = [(run, at) for at, text in enumerate(texts) for run in letters(text)]
    theirs = [(run, word) for word in transcript.words for run in letters(word.word)]
    spans = np.full((len(texts), 2), np.nan)
    for first, second in _matches([run for run, _ in ours], [run for run, _ in theirs]):
        at, word = ours[first][1], theirs[second][1]
        spans[at] = np.fmin(spans[at, 0], word.start), np.fmax(spans[at, 1], word.end)
    spans[:, 1] = np.fmax(spans[:, 0], spans[:, 1])
    return spans


def _matches(first: list[str], second: list[str]) -> Iterator[tuple[int, int]]:
    same = [(0, 0, len(first))]
    for a, b, size in same if first == second else SequenceMatcher(None, first, second).get_matching_blocks():
        yield from zip(range(a, a + size), range(b, b + size), strict=True)


def _spread(texts: list[str], start: float, end: float, speech: Array) -> Array:
    """[words, 2]: each word gets a share of the speech from `start` to `end`, by its length."""
    regions = union(speech[(speech[:, 1] > start) & (speech[:, 0] < end)].clip(start, end).tolist())
    if not len(regions):
        regions = np.array([[start, end]])
    lengths = np.diff(regions)[:, 0]
    shares = np.cumsum([0] + [1 + sum(map(len, letters(text))) for text in texts])
    edges = shares / shares[-1] * lengths.sum()  # on a clock that stops in the pauses
    spans = np.column_stack([edges[:-1], edges[1:]])
    return unpaused(spans, regions)


def unpaused(spans: Array, regions: Array) -> Array:
    """Move spans from a clock that runs only in the `regions` to the recording's. Each stays in its middle's region."""
    ends = np.diff(regions)[:, 0].cumsum()
    own = np.searchsorted(ends[:-1], spans.mean(1))
    return (spans + (regions[own, 1] - ends[own])[:, None]).clip(regions[own, :1], regions[own, 1:])


def check_fit(transcript: Transcript, speech: Array, seconds: float) -> None:
    """Refuse a transcript whose length or pauses show that it is of another recording."""
    words = timed_words(transcript, speech, seconds)
    times = np.nan_to_num([timed[:2] for timed in (*transcript.cues, *transcript.words)])
    given = union((words.spans if transcript.words else times).tolist(), _PAUSE)
    is_heard = covers(union((speech + np.array([-_SLACK, _SLACK])).tolist()), words.spans.mean(1))
    if times[:, 0].max() > seconds + _LATE_START or times.max() > seconds + _LATE_END:
        fault = f"it goes on to {times.max():.0f} s, and the recording ends at {seconds:.0f} s"
    elif abs(transcript.seconds - seconds) > _LATE_START:
        fault = f"it is of {transcript.seconds:.0f} s of audio, and the recording has {seconds:.0f} s"
    elif is_heard.mean() < _LEAST_IN_SPEECH:
        fault = f"{1 - is_heard.mean():.0%} of its words lie where no speech was found"
    elif pause_agreement(given, speech) < _LEAST_AGREEMENT / math.sqrt(max(seconds / _AGREEMENT_SECONDS, 1)):
        fault = "its pauses are not where the recording's are"
    else:
        return
    raise DataError(f"the transcript does not fit the recording: {fault}. Is it of another recording, or shifted?")


def pause_agreement(given: Array, speech: Array) -> float:
    """The correlation of two sets of speech regions, at the best small shift. NaN if either has too few pauses."""
    speech = union(speech.clip(given[0, 0], given[-1, 1]).tolist(), _PAUSE) if len(given) else given
    if min(len(given), len(speech)) <= _ENOUGH_PAUSES:
        return math.nan
    times = np.arange(given[0, 0], given[-1, 1], 0.05)
    shifts = np.linspace(-_SLACK, _SLACK, 5)
    return max(np.corrcoef(covers(given, times), covers(speech, times + shift))[0, 1] for shift in shifts)
