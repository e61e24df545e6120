"""What a diarization is scored against: the true turns, and the stretches that count. The rules are md-eval's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.diarization.rttm import LEXEME, NON_LEX, NOSCORE, REGION, Entry
from subtools.diarization.turn_lists import is_audacity, multichannel, read_entries, read_regions, spans_of, turns_of
from subtools.diarization.turns import Turn, covers, union

NO_SPANS = np.zeros((0, 2))
_NOISE_MARGIN = 0.5  # seconds around a laugh or a cough that are not scored either


@dataclass(frozen=True)
class Truth:
    """The reference of one recording. Stretches of time are arrays [spans, 2] of seconds."""

    turns: Sequence[Turn] = ()
    regions: Array | None = None  # to score; None is everything
    excluded: Array = field(default_factory=NO_SPANS.copy)  # by NOSCORE lines, as if outside the regions
    noises: Array = field(default_factory=NO_SPANS.copy)  # by NON-LEX lines; like collars, they count for the mapping


@dataclass(frozen=True)
class Reference:
    """The truth of each recording. `listed` has the recordings of the UEM, if one was given."""

    recordings: dict[str, Truth]
    listed: frozenset[str] | None = None

    @property
    def turns(self) -> dict[str, Sequence[Turn]]:
        return {name: truth.turns for name, truth in self.recordings.items() if truth.turns}


def read_reference(path: Path, uem: Path | None = None) -> Reference:
    """The reference for a system that hears all channels together."""
    entries = read_entries(path)
    return _reference(entries, _named_as(entries, read_regions(uem)) if uem else None)


def read_both(path: Path, system: Path, uem: Path | None = None) -> tuple[Reference, dict[str, list[Turn]]]:
    """A reference and a system's turns. Each of a recording's several channels is scored alone, as `name:channel`."""
    truth, guess = read_entries(path), read_entries(system)
    if is_audacity(system):
        guess = _of_the_same_recording(guess, truth)
    elif is_audacity(path):
        truth = _of_the_same_recording(truth, guess)
    regions = _named_as(truth, read_regions(uem)) if uem else []
    several = multichannel(truth) | multichannel(guess) | multichannel(regions)
    truth, guess, regions = (
        [one._replace(recording=f"{one.recording}:{one.channel}") if one.recording in several else one for one in own]
        for own in (truth, guess, regions)
    )
    return _reference(truth, regions if uem else None), turns_of(guess)


def _of_the_same_recording(labels: list[Entry], other: list[Entry]) -> list[Entry]:
    """Audacity's labels name no recording, so they belong to the other side's if that has only one."""
    names = {entry.recording for entry in other}
    return [entry._replace(recording=min(names)) for entry in labels] if len(names) == 1 else labels


def _named_as(entries: list[Entry], regions: list[Entry]) -> list[Entry]:
    """A UEM may name a recording by its file, with a folder and a suffix."""
    known = {entry.recording for entry in entries}

    def name(given: str) -> str:
        bare = re.sub(r"\.[^.]*$", "", given.rpartition("/")[2])
        return bare if given not in known and bare in known else given

    return [region._replace(recording=name(region.recording)) for region in regions]


def _reference(entries: list[Entry], uem: list[Entry] | None) -> Reference:
    turns, regions = turns_of(entries), spans_of(entries if uem is None else uem, REGION)
    excluded, noises, words = (spans_of(entries, kind) for kind in (NOSCORE, NON_LEX, LEXEME))
    recordings = {}
    for name in turns.keys() | regions.keys() | excluded.keys():
        own = turns.get(name, [])
        widened = _widened(noises.get(name, NO_SPANS), own, words.get(name, NO_SPANS))
        recordings[name] = Truth(own, regions.get(name), excluded.get(name, NO_SPANS), widened)
    return Reference(recordings, None if uem is None else frozenset(regions))


def _widened(noises: Array, turns: Sequence[Turn], words: Array) -> Array:
    """Each noise with its margin, which stops at a word and at the boundary of a turn."""
    stops = np.unique([0.0, np.inf, *words.ravel(), *(time for turn in turns for time in turn[:2])])
    starts, ends = noises.T
    before = np.maximum(starts - _NOISE_MARGIN, stops[np.searchsorted(stops, starts, "right") - 1])
    after = np.minimum(ends + _NOISE_MARGIN, stops[np.searchsorted(stops, ends)])
    before, after = np.where(covers(words, starts), starts, before), np.where(covers(words, ends), ends, after)
    return union(np.column_stack([before, after]).tolist())
