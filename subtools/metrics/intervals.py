"""Confidence intervals by resampling speakers. Resampling trials would not do: those of a speaker go together."""

from collections.abc import Mapping, Sequence

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError, counted, first_few
from subtools.kaldi.trials import Pairs
from subtools.metrics.roc import Costs, equal_error_rate

CONFIDENCE = 95  # percent


def speakers_of(trials: Pairs, utt2spk: Mapping[str, str] | None) -> Array:
    """A speaker number for each id. Without a table, ids that target trials link are one speaker."""
    if utt2spk is None:
        from scipy.sparse import coo_array, csgraph  # slow to import

        targets = trials.subset(np.asarray(trials.values == 1))
        links = coo_array((np.ones(len(targets)), (targets.enroll, targets.test)), shape=(len(trials.ids),) * 2)
        return csgraph.connected_components(links, directed=False)[1]
    names = set(utt2spk.values())  # an enrolled model goes by its speaker's name
    if unknown := [key for key in trials.ids if key not in utt2spk and key not in names]:
        raise SubtoolsError(
            f"utt2spk has no speaker for {counted(len(unknown), 'id')} of the trials: {first_few(unknown)}"
        )
    return np.unique([utt2spk.get(key, key) for key in trials.ids], return_inverse=True)[1]


def bootstrap(
    trials: Pairs, scores: Array, speakers: Array, costs: Sequence[Costs], count: int
) -> dict[str, Array] | None:
    """Lower and upper bounds of `eer` and `cllr` [2], and of `min_dcf` and `act_dcf` [costs, 2].

    None if there are too few speakers to resample.
    """
    if (samples := resampled(trials, scores, speakers, costs, count)) is None:
        return None
    ends = [(100 - CONFIDENCE) / 2, (100 + CONFIDENCE) / 2]
    return {name: np.percentile(values, ends, axis=0).T for name, values in samples.items()}


def resampled(
    trials: Pairs, scores: Array, speakers: Array, costs: Sequence[Costs], count: int
) -> dict[str, Array] | None:
    """`eer` and `cllr` [draws], and `min_dcf` and `act_dcf` [draws, costs], over `count` draws of the speakers.

    A trial counts once for each drawn copy of its speaker, or for each pair of copies of its two speakers.
    The draws do not depend on the scores, so those of two systems on the same trials are paired.
    """
    is_target = np.asarray(trials.values == 1)
    # Only the order among target scores and decision thresholds matters, so scores between two of them share a bin.
    edges = np.unique(np.append(scores[is_target], [cost.threshold for cost in costs]))
    decided = 2 * np.searchsorted(edges, [cost.threshold for cost in costs]) + 1
    total = speakers.max() + 1
    kinds = []
    for chosen, sign in ((is_target, -1), (~is_target, 1)):
        own = scores[chosen]
        first, second = speakers[trials.enroll[chosen]], speakers[trials.test[chosen]]
        bins = np.searchsorted(edges, own) + np.searchsorted(edges, own, side="right")
        kinds.append((first, np.where(first == second, total, second), bins, np.logaddexp(0, sign * own)))
    rng, samples = np.random.default_rng(0), []
    for _ in range(count):
        copies = np.append(rng.multinomial(total, np.full(total, 1 / total)), 1).astype(np.float64)
        below, cllr = [], 0.0
        for first, second, bins, nats in kinds:
            weights = copies[first] * copies[second]
            if not (mass := weights.sum()):
                break
            below.append(np.append(0, np.cumsum(np.bincount(bins, weights, 2 * len(edges) + 1))) / mass)
            cllr += weights @ nats / mass / np.log(4)
        else:
            miss, false_accept = below[0], 1 - below[1]
            curves = [cost.normalized(miss, false_accept) for cost in costs]
            actual = [curve[at] for curve, at in zip(curves, decided, strict=True)]
            samples.append((equal_error_rate(miss, false_accept), cllr, [curve.min() for curve in curves], actual))
    if total < 4 or len(samples) < count / 2:
        return None
    columns = zip(("eer", "cllr", "min_dcf", "act_dcf"), zip(*samples, strict=True), strict=True)
    return {name: np.array(values) for name, values in columns}
