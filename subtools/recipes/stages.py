"""Beginning a recipe's stage: wait for other runs, decide whether it must run, and say why."""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError, first_few
from subtools.files.atomic import write_text
from subtools.kaldi.datadir import DataDir
from subtools.recipes.fingerprints import Dependencies, source_digests
from subtools.recipes.run_locks import wait_for_readers, wait_for_turn
from subtools.recipes.stage_records import StageRecord
from subtools.recipes.staleness import Verdict, judge
from subtools.settings import under

log = logging.getLogger(__name__)

Experiment = Any  # a `BaseExperiment`, which cannot be imported here, as training imports this package


@dataclass(frozen=True)
class Stage:
    """A stage as its recipe describes it. The fields are the options of `subtools stage`."""

    record: Path
    title: str
    asked: bool  # false for a stage before --stage
    force: bool
    after: Path | None  # the record of the stage before
    script: Path | None
    line: int | None
    settings: Sequence[str]  # the sections of the experiment that it uses
    reads: Sequence[Path]
    ignore: Sequence[Path]
    writes: Sequence[Path]
    made_by_hand: Path | None
    apart: Sequence[Path]  # the training set, and then the sets that must not overlap it


def begin_stage(stage: Stage, experiment: Experiment, before_running: Callable[[], None]) -> bool:
    """Whether the stage must run. If so, `before_running` is called, and then the stage's record is begun."""
    wait_for_turn(stage.record)
    stage, record = replace(stage, settings=experiment.used_with(stage.settings)), StageRecord(stage.record)
    if not stage.asked and stage.made_by_hand and stage.made_by_hand.exists() and not record.was_begun():
        _say(stage, f"left out, as {stage.made_by_hand.parent} is there already")
        return False
    now = _dependencies(stage, experiment)
    verdict = judge(record, now, partial(_reloaded, experiment, stage.settings))
    runs, message = _decide(verdict, stage)
    _say(stage, message)
    sources = _training_sources(stage, now, warn=runs)
    if runs:
        before_running()
        _check_apart(stage.apart, experiment)
        wait_for_readers(stage.record)
        record.begin(now, stage.writes, sources)
    elif sources and verdict.state == "current" and not record.trained_on():
        record.amend(trained_on=sources)
    return runs


def _say(stage: Stage, message: str) -> None:
    if message:
        print(f"== Stage {stage.title}: {message}", file=sys.stderr)


def _decide(verdict: Verdict, stage: Stage) -> tuple[bool, str]:
    """Whether the stage runs, and what to tell the user."""
    if verdict.state == "missing":
        return True, f"running{'' if stage.asked else ' it first'}, as {verdict.reason}"
    if verdict.state == "stale" and stage.asked:
        return True, f"running again, as {verdict.reason}"
    if verdict.state == "stale":
        return False, f"warning: it is stale, as {verdict.reason}, and is left alone"
    if not stage.asked:
        return False, ""
    return stage.force, "running again, as asked" if stage.force else "current, skipped"


def _dependencies(stage: Stage, experiment: Experiment) -> Dependencies:
    reads = list(stage.reads)
    for setting, paths in experiment.training_inputs().items():
        if under(setting, stage.settings):
            reads += paths
    return Dependencies(
        _settings(experiment, stage.settings),
        reads,
        stage.ignore,
        block=(stage.script, stage.line) if stage.script and stage.line else None,
        earlier_run=StageRecord(stage.after).run_id() if stage.after else None,
        reads_corpus=stage.after is None,
    )


def _settings(experiment: Experiment, sections: Sequence[str], *, inside: bool = True) -> dict[str, Any]:
    """By dotted name, the settings inside some sections, or those outside them."""
    return {name: value for name, value in experiment.stage_settings().items() if under(name, sections) == inside}


def _reloaded(experiment: Experiment, sections: Sequence[str], then: dict[str, Any]) -> dict[str, Any]:
    """Load a stage's recorded settings as an experiment file, which fills in the settings added since."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "recorded.yaml")
        write_text(file, json.dumps(_settings(experiment, sections, inside=False) | then, ensure_ascii=False))
        try:
            return _settings(type(experiment).load(str(file), []), sections)
        except (SubtoolsError, OSError):  # they no longer go with the other sections, so they have changed
            return then


def _training_sources(stage: Stage, now: Dependencies, *, warn: bool) -> dict[str, str]:
    """For a stage that trains, the digests that the audio and pictures had when its model was begun.

    Training cannot see that audio has changed under the same egs, so this warns of it.
    """
    weights = next((path for path in stage.writes if path.name == "final.params"), None)
    if not (stage.after and weights):
        return {}
    egs_sources = StageRecord(stage.after).read().get("watched", {})
    sources = source_digests(egs_sources | now.watched(os.getcwd()) | now.inputs)
    if stage.force or not weights.exists():
        return sources
    then = StageRecord(stage.record).trained_on()
    if warn and (changed := [name for name in sources if name in then and then[name] != sources[name]]):
        log.warning(
            "%s changed after %s was trained, and training will only resume. To train on the files as they are now, "
            "give a new --model-dir, or --train-stage 0",
            first_few(changed),
            weights.parent,
        )
    return sources | then


def _check_apart(paths: Sequence[Path], experiment: Experiment) -> None:
    """Refuse test data that is also trained on. Stage -1 checks only the sets that it makes itself."""
    if not paths:
        return
    from subtools.corpora.leakage import keep_data_apart

    named = {"dev" if path.name == "dev" else str(path): path for path in paths[1:]} | {"train": paths[0]}
    parts = {name: DataDir(path) for name, path in named.items() if (path / "utt2spk").is_file()}
    keep_data_apart(parts, experiment.allow_overlap, speakers=experiment.task == "speaker")
