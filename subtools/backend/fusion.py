"""Score lists joined by key, and the fusion of several systems' lists."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.backend.backend import FORMAT_VERSION, install, load_calibration, save_calibration
from subtools.backend.calibration import Calibration, fit_calibration
from subtools.errors import SubtoolsError, counted, first_few
from subtools.files.atomic import scratch_directory
from subtools.files.records import read_json, write_json
from subtools.kaldi.trials import Pairs, read_scores

log = logging.getLogger(__name__)

MANIFEST = "fusion.json"


def scores_for(trials: Pairs, path: Path, *, allow_missing: bool = False) -> Array:
    """Each trial's score in a list, joined by its two ids. With `allow_missing`, NaN for a trial that has none."""
    scores = read_scores(path)
    assert scores.values is not None
    places, count = scores.positions_in(trials.ids), len(trials.ids)
    enroll, test = places[scores.enroll], places[scores.test]
    # One number stands for each pair, and -1 for a pair that is no trial.
    codes = np.where((enroll >= 0) & (test >= 0), enroll * count + test, -1)
    del enroll, test
    order = np.argsort(codes)
    codes, values = codes[order], scores.values[order]
    clashes = np.flatnonzero((codes[1:] == codes[:-1]) & (codes[1:] >= 0) & (values[1:] != values[:-1]))
    if len(clashes):
        raise SubtoolsError(f"{path} has different scores for one trial, {scores.name(order[clashes[0]])}")
    del order
    wanted = trials.enroll.astype(np.int64) * count + trials.test
    at = np.searchsorted(codes, wanted).clip(max=len(codes) - 1)
    found = codes[at] == wanted
    if not found.all():
        missing = np.flatnonzero(~found)
        named = first_few([trials.name(row) for row in missing[:3]])
        message = f"{path} has no score for {len(missing):,} of {counted(len(trials), 'trial')}, such as {named}"
        if not found.any():
            raise SubtoolsError(f"{message}. It starts with {scores.name(0)}")
        if not allow_missing:
            raise SubtoolsError(f"{message}. Score them, or take them out of the trials")
        log.warning("%s. They are left out", message)
    return np.where(found, values[at], np.nan)


def train_fusion(trials: Pairs, lists: Sequence[Path], directory: Path, prior: float) -> Calibration:
    """Fit the weights of the systems' score `lists` on labelled trials, and save them in `directory`."""
    fusion = fit_calibration(np.column_stack([scores_for(trials, path) for path in lists]), trials, prior)
    with scratch_directory(directory) as target:
        record = {"format_version": FORMAT_VERSION, "systems": [*map(str, lists)], **save_calibration(fusion, target)}
        write_json(target / MANIFEST, record)
        install(target, directory, MANIFEST)
    return fusion


def fuse(directory: Path, lists: Sequence[Path]) -> Pairs:
    """Log-likelihood ratios for the trials of the first list."""
    if not (directory / MANIFEST).is_file():
        raise SubtoolsError(f"{directory} has no {MANIFEST}; run `subtools train-fusion`")
    try:
        fusion = load_calibration(read_json(directory / MANIFEST, format_version=FORMAT_VERSION), directory)
    except (KeyError, TypeError, ValueError) as error:
        raise SubtoolsError(f"{directory} is damaged ({error!r}); train it again") from error
    if len(lists) != len(fusion.weights):
        raise SubtoolsError(
            f"{directory} fuses {counted(len(fusion.weights), 'system')}, not {len(lists)}; give them in its order"
        )
    first = read_scores(lists[0])
    fusion.refuse_overlap(first, "fit the fusion on development trials")
    return replace(first, values=fusion(np.column_stack([scores_for(first, path) for path in lists])))
