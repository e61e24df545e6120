"""Where the errors of a score list lie: groups of trials, their error rates, and the worst trials. Arrays only."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations_with_replacement, pairwise
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.kaldi.trials import Pairs
from subtools.metrics.measures import is_target
from subtools.metrics.roc import Roc

Groups = Iterator[tuple[str, Array]]  # each group's name, and a mask of its trials

MOST_GROUPS = 12
_SECONDS = (0, 1, 2, 4, 8, 16, 32, np.inf)


class GroupErrors(NamedTuple):
    """Rates are in percent, and None if the group lacks the kind of trial that they need."""

    name: str
    targets: int
    nontargets: int
    eer: float | None
    misses: float | None
    false_accepts: float | None


def group_errors(trials: Pairs, scores: Array, threshold: float, groups: Groups) -> list[GroupErrors]:
    """The errors of each group that has trials. All share one threshold, as they would in use."""
    found, labels = [], is_target(trials)
    for name, chosen in groups:
        own, target = scores[chosen], labels[chosen]
        targets, nontargets = int(target.sum()), int((~target).sum())
        eer = Roc(own, target).eer() if targets and nontargets else None
        misses = 100 * float(np.mean(own[target] < threshold)) if targets else None
        false_accepts = 100 * float(np.mean(own[~target] >= threshold)) if nontargets else None
        if len(own):
            found.append(GroupErrors(name, targets, nontargets, eer, misses, false_accepts))
    return found


def by_duration(trials: Pairs, seconds: Mapping[str, str]) -> Groups:
    """By the shorter side. An enrolled model has no length, and then the test side counts."""
    lengths = _numbers(trials.ids, seconds)
    shorter = np.fmin(lengths[trials.enroll], lengths[trials.test])
    for low, high in pairwise(_SECONDS):
        yield f"{low} to {high} s" if high < np.inf else f"{low} s or more", (low <= shorter) & (shorter < high)


def by_pair(trials: Pairs, values: Mapping[str, str]) -> Groups:
    """By the values of both sides, in either order. For a table with two or three values, such as genders."""
    names, codes = _codes(trials.ids, values)
    low, high = np.sort([codes[trials.enroll], codes[trials.test]], axis=0)
    for first, second in combinations_with_replacement(range(len(names)), 2):
        name = f"both {names[first]}" if first == second else f"{names[first]} with {names[second]}"
        yield name, (low == first) & (high == second)


def by_table(trials: Pairs, values: Mapping[str, str], *, are_names: bool = False) -> Groups:
    """By any table of utterances, in the way that suits how many values it has, and whether they are quantities."""
    names, codes = _codes(trials.ids, values)
    first, second = codes[trials.enroll], codes[trials.test]
    numbers = _numbers(trials.ids, values)
    if len(names) <= 3 and first.min() >= 0:
        yield from by_pair(trials, values)
    elif len(names) > MOST_GROUPS and not are_names and (np.isfinite(numbers) == (codes >= 0)).all():
        edges, tested = np.unique(np.nanpercentile(numbers, [0, 25, 50, 75, 100])), numbers[trials.test]
        for low, high in pairwise(edges):
            yield f"test {low:.4g} to {high:.4g}", (low <= tested) & ((tested < high) | (high == edges[-1]))
    else:
        if len(names) <= MOST_GROUPS:
            yield from ((f"test {name}", second == code) for code, name in enumerate(names))
        known = (first >= 0) & (second >= 0)
        yield "the same on both sides", known & (first == second)
        yield "different", known & (first != second)


def worst_speakers(trials: Pairs, scores: Array, threshold: float, utt2spk: Mapping[str, str]) -> Groups:
    """The speakers whose rates of misses and false accepts have the highest sum. A trial counts for both sides."""
    names, codes = _codes(trials.ids, utt2spk)
    first, second, target = codes[trials.enroll], codes[trials.test], is_target(trials)
    is_wrong, rates = (scores >= threshold) != target, np.zeros(len(names))
    for kind in (target, ~target):
        sides = np.concatenate([first[kind], second[kind]]) + 1  # 0 is for an unknown speaker
        errors = np.bincount(sides, np.tile(is_wrong[kind], 2), len(names) + 1)
        rates += (errors / np.maximum(np.bincount(sides, minlength=len(names) + 1), 1))[1:]
    for code in np.argsort(-rates, kind="stable")[:MOST_GROUPS]:
        yield names[code], (first == code) | (second == code)


def worst_trials(trials: Pairs, scores: Array, utt2spk: Mapping[str, str], count: int, *, targets: bool) -> list[int]:
    """The rows of the lowest targets or the highest non-targets, less those that would show the same fault again.

    No recording comes twice, and no speaker or pair of speakers three times.
    """
    rows = np.flatnonzero(is_target(trials) == targets)
    chosen: list[int] = []
    shown: set[str] = set()
    pairs: Counter[frozenset[str]] = Counter()
    for row in rows[np.argsort(scores[rows] if targets else -scores[rows], kind="stable")]:
        sides = trials.ids[trials.enroll[row]], trials.ids[trials.test[row]]
        speakers = frozenset(utt2spk.get(key, key) for key in sides)
        if shown.isdisjoint(sides) and pairs[speakers] < 2:
            chosen.append(int(row))
            shown.update(sides)
            pairs[speakers] += 1
        if len(chosen) == count:
            break
    return chosen


def _codes(ids: list[str], values: Mapping[str, str]) -> tuple[list[str], Array]:
    """The values that the ids have, and each id's place among them, or -1."""
    names = sorted({values[key] for key in ids if key in values})
    places = {name: at for at, name in enumerate(names)}
    return names, np.array([places[values[key]] if key in values else -1 for key in ids], np.int32)


def _numbers(ids: Iterable[str], values: Mapping[str, str]) -> Array:
    def number(key: str) -> float:
        try:
            return float(values[key])
        except (KeyError, ValueError):
            return np.nan

    return np.array([number(key) for key in ids])
