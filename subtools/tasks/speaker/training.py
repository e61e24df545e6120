"""Stage 3: from an egs directory to a model directory."""

import logging
import shutil
from pathlib import Path
from typing import Any

import torch

from subtools import __version__
from subtools.egs.table import EgsDir
from subtools.errors import SubtoolsError
from subtools.files import locked, remove_leftovers, write_text
from subtools.kaldi.tables import write_rows
from subtools.nnet.trust import remember_as_own
from subtools.settings import to_yaml
from subtools.tasks.speaker.description import BLUEPRINT
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.finetuning import transfer_weights
from subtools.tasks.speaker.identity import check_same_run, describe_run
from subtools.tasks.speaker.task import SpeakerTask
from subtools.training import starting
from subtools.training.lr_finder import find_rate
from subtools.training.modeldir import ModelDir
from subtools.training.trainer import Trainer
from subtools.training.updates import Updater

log = logging.getLogger(__name__)


def train(egs: EgsDir, path: Path, experiment: Experiment, device: torch.device, train_stage: int = -1) -> None:
    """Resume with a `train_stage` of -1, restart with 0, and go on after epoch N with N."""
    directory = ModelDir(path)
    directory.check_ours()
    source = Path(experiment.transfer.exist_model or "/")
    if train_stage == 0 and source.resolve().is_relative_to(path.resolve()):
        raise SubtoolsError(f"a restart would move transfer.exist_model away with {path}; give a new model directory")
    task = _task(egs, experiment, device)  # first, so that bad settings leave the directory alone
    trainer = Trainer(task, directory, experiment.train, experiment.optimizer, experiment.scheduler, device)
    if train_stage > experiment.train.epochs:
        raise SubtoolsError(f"--train-stage {train_stage} lies past train.epochs={experiment.train.epochs}")
    run = describe_run(egs, experiment)
    with locked(path):
        remove_leftovers(path)
        remove_leftovers(directory.states)
        if train_stage == 0 and (directory.has_weights() or directory.latest_state.exists()):
            directory.move_aside()
        if train_stage > 0 or starting.has_progress(directory):
            check_same_run(directory, directory.manifest()["run"], run)
            starting.resume(trainer, task, directory, train_stage if train_stage > 0 else None)
        else:
            directory.latest_state.unlink(missing_ok=True)  # of a run that took no step
            _transfer(task, egs, experiment, directory)
            _describe(directory, task, egs, experiment, run)
        write_text(directory.experiment, to_yaml(experiment))
        size = sum(weight.numel() for weight in task.model.parameters()) - sum(
            w.numel() for w in task.classifier.parameters()
        )
        facts = f"{size:,} parameters and {len(task.classes):,} classes; {len(egs.train):,} examples"
        log.info("%s with %s on %s", experiment.model.encoder, facts, device)
        trainer.run()


def run_lr_finder(egs: EgsDir, path: Path, experiment: Experiment, device: torch.device) -> float:
    """Writes only in the model directory's log folder."""
    directory = ModelDir(path)
    directory.check_ours()
    task = _task(egs, experiment, device)
    _transfer(task, egs, experiment, directory, "lr_finder.transfer.txt")
    updater = Updater(task, experiment.optimizer, experiment.train.precision, device)
    return find_rate(task, updater, experiment.lr_finder, experiment.train.epochs, directory.log)


def _task(egs: EgsDir, experiment: Experiment, device: torch.device) -> SpeakerTask:
    torch.manual_seed(experiment.seed)
    return SpeakerTask(egs, experiment, device)


def _transfer(
    task: SpeakerTask, egs: EgsDir, experiment: Experiment, directory: ModelDir, name: str = "transfer.txt"
) -> None:
    if experiment.transfer.exist_model:
        transfer_weights(task, experiment.transfer, egs.frontend, directory.log / name)


def _describe(directory: ModelDir, task: SpeakerTask, egs: EgsDir, experiment: Experiment, run: dict[str, Any]) -> None:
    """Write all that is needed to use the model without its egs."""
    directory.write_manifest(task="speaker", feat_dim=egs.feat_dim, subtools=__version__, run=run)
    egs.frontend.save(directory.config)
    write_rows(directory.config / "classes", ((name, label) for label, name in enumerate(task.classes)))
    if experiment.model.blueprint:
        copy = directory.config / BLUEPRINT
        if not (copy.exists() and copy.samefile(experiment.model.blueprint)):
            shutil.copyfile(experiment.model.blueprint, copy)
        remember_as_own(copy)
