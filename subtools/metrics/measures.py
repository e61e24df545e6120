"""All the metrics of one score list, as a record that JSON can hold."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError
from subtools.kaldi.trials import Pairs
from subtools.metrics.intervals import bootstrap, speakers_of
from subtools.metrics.roc import Costs, Roc

log = logging.getLogger(__name__)


def measure(
    trials: Pairs, scores: Array, costs: Sequence[Costs], resamplings: int = 0, utt2spk: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """All metrics of a score list, with confidence intervals if there are `resamplings`.

    `eer` is in percent. `min_dcf` and `act_dcf` are those of the first of `costs`; `dcf` lists all.
    """
    roc = Roc(scores, is_target(trials))
    points = [asdict(cost) | {"min_dcf": roc.min_dcf(cost), "act_dcf": roc.act_dcf(cost)} for cost in costs]
    record: dict[str, Any] = {"eer": roc.eer(), "eer_threshold": roc.eer_threshold(), **points[0], "dcf": points}
    record |= {"cllr": roc.cllr(), "min_cllr": roc.min_cllr()}
    record |= {"targets": len(roc.targets), "nontargets": len(roc.nontargets)}
    del roc
    if resamplings:
        speakers = speakers_of(trials, utt2spk)
        record["speakers"] = int(speakers.max() + 1)
        if bounds := bootstrap(trials, scores, speakers, costs, resamplings):
            record |= {f"{name}_interval": bounds[name].tolist() for name in ("eer", "cllr")}
            for at, point in enumerate(points):
                point |= {f"{name}_interval": bounds[name][at].tolist() for name in ("min_dcf", "act_dcf")}
        else:
            log.warning("no confidence intervals: %d speakers are too few to resample", record["speakers"])
    return record


def is_target(trials: Pairs) -> Array:
    if trials.values is None:
        raise SubtoolsError("the trials have no labels; a line is `enroll test target` or `enroll test nontarget`")
    return trials.values == 1


def confusion(trials: Pairs, scores: Array) -> dict[str, Any]:
    """For trials of `class utterance`, the `accuracy` in percent of taking each utterance's best class.

    `confusion[true][taken]` counts the utterances. Those that are no class's target are left out.
    """
    target, order = is_target(trials), np.lexsort((-scores, trials.test))
    utterances, firsts = np.unique(trials.test[order], return_index=True)
    taken = dict(zip(utterances.tolist(), trials.enroll[order[firsts]].tolist(), strict=True))
    pairs = zip(trials.enroll[target].tolist(), trials.test[target].tolist(), strict=True)
    counts = Counter((trials.ids[true], trials.ids[taken[utterance]]) for true, utterance in pairs)
    classes = sorted(trials.ids[at] for at in np.unique(trials.enroll))
    return {
        "accuracy": 100 * sum(counts[name, name] for name in classes) / counts.total(),
        "confusion": {true: {name: counts[true, name] for name in classes} for true in classes},
    }


def average_cost(trials: Pairs, scores: Array, p_target: float = 0.5) -> dict[str, float]:
    """NIST's Cavg for trials of `class utterance`: at Bayes' threshold (`cavg`), and at the best one (`min_cavg`).

    Each class counts alike, and so does each other class's share of its false accepts. Utterances that are no
    class's target form one further class.
    """
    target, size = is_target(trials), len(trials.ids) + 1
    truth = np.full(size, size - 1)
    truth[trials.test[target]] = trials.enroll[target]
    if (wrong := np.flatnonzero(target & (truth[trials.test] != trials.enroll))).size:
        raise SubtoolsError(
            "Cavg needs trials of `class utterance`, and "
            f"{trials.ids[trials.test[wrong[0]]]} is the target of several classes"
        )
    cells, cell, counts = np.unique(
        trials.enroll.astype(np.int64) * size + truth[trials.test], return_inverse=True, return_counts=True
    )
    model, actual = np.divmod(cells, size)
    rivals, has_target = np.bincount(model[model != actual], minlength=size), np.isin(model, model[model == actual])
    if not has_target.all() or not rivals[model].all():
        lacking = trials.ids[model[np.argmin(has_target & (rivals[model] > 0))]]
        raise SubtoolsError(f"Cavg needs target and non-target trials for each class, and {lacking} lacks one kind")
    shares = np.where(model == actual, p_target, (1 - p_target) / rivals[model])
    weights = (shares / counts / len(np.unique(model)))[cell]
    thresholds, bins = np.unique(scores, return_inverse=True)
    # From accepting everything, raising the threshold past a score adds its misses and takes off its false accepts.
    curve = (1 - p_target) + np.append(0, np.cumsum(np.bincount(bins, np.where(target, weights, -weights))))
    at = np.searchsorted(thresholds, Costs(p_target).threshold)
    return {"cavg": max(float(curve[at]), 0.0), "min_cavg": max(float(curve.min()), 0.0)}
