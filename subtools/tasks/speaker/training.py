"""Stage 3: from an egs directory to a model directory."""

import logging
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from subtools import __version__
from subtools.egs.table import EgsDir
from subtools.errors import SubtoolsError
from subtools.files import locked, write_text
from subtools.kaldi.tables import write_rows
from subtools.nnet.trust import remember_as_own
from subtools.settings import to_yaml
from subtools.tasks.speaker.description import BLUEPRINT
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.finetuning import transfer_weights
from subtools.tasks.speaker.identity import check_same_run, describe_run
from subtools.tasks.speaker.task import SpeakerTask
from subtools.training import starting
from subtools.training.group import Group
from subtools.training.lr_finder import find_rate
from subtools.training.modeldir import ModelDir
from subtools.training.trainer import Trainer
from subtools.training.updates import Updater
from subtools.training.weights import weights_of

log = logging.getLogger(__name__)


def train(
    egs: EgsDir,
    path: Path,
    experiment: Experiment,
    device: torch.device,
    train_stage: int = -1,
    group: Group | None = None,
) -> None:
    """Resume with a `train_stage` of -1, restart with 0, and go on after epoch N with N."""
    directory, group = ModelDir(path), group or Group()
    source = Path(experiment.transfer.exist_model or "/")
    if train_stage == 0 and source.resolve().is_relative_to(path.resolve()):
        raise SubtoolsError(f"a restart would move transfer.exist_model away with {path}; give a new model directory")
    if train_stage > experiment.train.epochs:
        raise SubtoolsError(f"--train-stage {train_stage} lies past train.epochs={experiment.train.epochs}")
    group.on_first(directory.check_ours)
    task = _task(egs, experiment, device, group)  # first, so that bad settings leave the directory alone
    trainer = Trainer(task, directory, experiment.train, experiment.optimizer, experiment.scheduler, device)
    with ExitStack() as stack:

        def prepare() -> None:
            run = describe_run(egs, experiment)
            stack.enter_context(locked(path))
            with starting.opened(directory, train_stage) as stage:
                if stage > 0 or starting.has_progress(directory):
                    check_same_run(directory, directory.manifest()["run"], run)
                    starting.resume(trainer, task, directory, stage if stage > 0 else None)
                else:
                    directory.latest_state.unlink(missing_ok=True)  # of a run that took no step
                    _transfer(task, egs, experiment, directory)
                    _describe(directory, task, egs, experiment, run)
            write_text(directory.experiment, to_yaml(experiment))

        group.on_first(prepare)
        whole, head = (sum(weight.numel() for weight in part.parameters()) for part in (task.model, task.classifier))
        facts = f"{whole - head:,} parameters and {len(task.classes):,} classes; {len(egs.train):,} examples"
        log.info("%s with %s on %s%s", experiment.model.encoder, facts, device, _team(group, experiment))
        trainer.run()


def _team(group: Group, experiment: Experiment) -> str:
    if group.size == 1:
        return ""
    solution = "Horovod" if group.place.launcher == "horovod" else "DDP"
    batch, scale = group.size * experiment.loader.batch_size, experiment.optimizer.rate_scale(group.size)
    return f", in {group.size} processes with {solution}: joined batches of {batch}, and {scale:.3g} times the rate"


def run_lr_finder(
    egs: EgsDir, path: Path, experiment: Experiment, device: torch.device, group: Group | None = None
) -> float:
    """Writes only in the model directory's log folder."""
    directory, group = ModelDir(path), group or Group()
    group.on_first(directory.check_ours)
    task = _task(egs, experiment, device, group)
    group.on_first(lambda: _transfer(task, egs, experiment, directory, "lr_finder.transfer.txt"))
    task.model.load_state_dict(group.share(weights_of(task.model)))
    updater = Updater(task, experiment.optimizer, experiment.train.precision, device)
    scale = experiment.optimizer.rate_scale(group.size)
    return find_rate(task, updater, experiment.lr_finder, experiment.train.epochs, directory.log, scale)


def _task(egs: EgsDir, experiment: Experiment, device: torch.device, group: Group) -> SpeakerTask:
    sizes = experiment.seed, len(egs.train), experiment.loader.batch_size, experiment.train.epochs
    if len(set(group.gather(sizes))) > 1:
        raise SubtoolsError("the processes were given different egs or settings; start all with the same command")
    torch.manual_seed(experiment.seed)
    return SpeakerTask(egs, experiment, device, group)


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
