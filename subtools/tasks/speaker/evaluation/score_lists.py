"""`metrics`: the error rates of a list of scores."""

from pathlib import Path
from typing import Any

import numpy as np

from subtools.backend.fusion import scores_for
from subtools.kaldi.tables import read_table
from subtools.kaldi.trials import Pairs
from subtools.metrics.measures import average_cost, confusion, is_target, measure
from subtools.metrics.roc import Costs, Roc


def measure_list(
    trials: Pairs,
    path: Path,
    costs: list[Costs],
    *,
    threshold: float | None = None,
    bootstrap: int = 0,
    utt2spk: Path | None = None,
    cavg: bool = False,
    allow_missing: bool = False,
) -> dict[str, Any]:
    """The record of `metrics --json` for the scores in a file, which are joined to the trials by their ids."""
    is_target(trials)  # refuses trials without labels before the scores are read
    scores = scores_for(trials, path, allow_missing=allow_missing)
    if (missing := np.isnan(scores)).any():
        trials, scores = trials.subset(~missing), scores[~missing]
    record = measure(trials, scores, costs, bootstrap, read_table(utt2spk, one_word=True) if utt2spk else None)
    record["left_out"] = int(missing.sum())
    if cavg:
        record |= average_cost(trials, scores) | confusion(trials, scores)
    if threshold is not None:
        misses, false_accepts = Roc(scores, is_target(trials)).errors_at(threshold)
        record |= {"threshold": threshold, "misses": misses, "false_accepts": false_accepts}
    return record
