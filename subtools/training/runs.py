"""Stage 3 of every recipe: from an egs directory to a model directory."""

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from subtools.egs.record import read_record
from subtools.errors import SubtoolsError
from subtools.files import digest, file_digest
from subtools.files.atomic import write_text
from subtools.files.locks import locked
from subtools.models import weights
from subtools.models.directory import ModelDir
from subtools.nnet.devices import has_bfloat16_cpu
from subtools.recipes.run_records import RunRecord, corpus_facts
from subtools.settings import flattened, recorded, to_yaml, under, validated
from subtools.system.installation import __version__
from subtools.system.memory import memory_errors
from subtools.training import resume
from subtools.training.experiment import BaseExperiment
from subtools.training.group import Group
from subtools.training.lr_finder import find_rate
from subtools.training.multitask import loaders_in
from subtools.training.safeguards.model_size import trainable_size
from subtools.training.task import Task
from subtools.training.trainer import Trainer
from subtools.training.updates import Updater

log = logging.getLogger(__name__)

_ENOUGH_FOR_NORMS = 32  # examples of one rank, from which batch norm gains little from the others'


class Run(ABC):
    """An experiment with its egs, which `train` turns into a model directory.

    Each task subclasses it as `TaskRun`, and must give `task`. The other methods suit egs that have a record, and a
    folder config/ to copy into the model.
    """

    suits_bfloat16 = False  # whether its network is known to learn as well in it

    def __init__(self, egs: Path, experiment: BaseExperiment) -> None:
        self.path, self.experiment = egs, experiment

    @abstractmethod
    def task(self, device: torch.device, group: Group) -> Task:
        """A new model with its loaders."""

    def identity(self) -> dict[str, Any]:
        """The settings and input digests that a resumed run must match. Files count by content, so they may move."""
        experiment = self.experiment
        inputs = {"the egs": read_record(self.path, experiment.task)["content"]}
        for name, paths in experiment.training_inputs().items():
            if under(name, experiment.TRAINING) and all(path.is_file() for path in paths):
                inputs[f"the content of {name}"] = digest([file_digest(path) for path in paths])
        return {"settings": experiment.training_settings(), "inputs": inputs}

    def check_same(self, directory: ModelDir, then: dict[str, Any], now: dict[str, Any]) -> None:
        """Refuse to resume unless two identities agree."""

        def facts(run: dict[str, Any]) -> dict[str, Any]:
            # Through the schema, so that settings which a later release adds have their defaults on both sides.
            experiment = validated(type(self.experiment), run["settings"], str(directory.path))
            files, settings = experiment.training_inputs(), flattened(recorded(experiment))
            # A base model that has since been deleted is no longer needed.
            inputs = {name: value for name, value in run["inputs"].items() if name in now["inputs"]}
            return {name: bool(value) if name in files else value for name, value in settings.items()} | inputs

        resume.check_same_run(directory, facts(then), facts(now))

    def transfer(self, task: Task, listing: Path) -> None:
        """Give a new model the weights to start from, and write what was done with each tensor to `listing`."""
        if self.experiment.transfer.exist_model:
            (path,) = self.experiment.training_inputs()["transfer.exist_model"]
            self.copy_weights(weights.load_weights(path), task.model, path, listing)
        else:
            self.load_pretrained(task, listing)

    def load_pretrained(self, task: Task, listing: Path) -> None:  # noqa: B027
        """Without transfer.exist_model, start parts of the model from published networks, by `copy_weights`."""

    def copy_weights(self, source: weights.Weights, part: torch.nn.Module, origin: Path | str, listing: Path) -> None:
        report = weights.transfer(part.state_dict(), source, self.experiment.transfer.on_mismatch, Path(origin))
        weights.tell(report, origin, listing)

    def describe(self, task: Task, directory: ModelDir) -> dict[str, Any]:
        """Write all that is needed to use the model without its egs. Returns further facts for the manifest."""
        shutil.copytree(self.path / "config", directory.config, dirs_exist_ok=True)
        return {}

    def summary(self, task: Task) -> str:
        size, loader = sum(weight.numel() for weight in task.model.parameters()), task.train_loader
        return f"{self.experiment.task} with {size:,} parameters; {loader.count:,} examples in {len(loader):,} batches"


def train(
    run: Run, path: Path, device: torch.device, train_stage: int, group: Group, command: Sequence[str] = ()
) -> None:
    """Resume with a `train_stage` of -1, restart with 0, and go on after epoch N with N. A `command` is recorded."""
    directory, experiment = ModelDir(path), run.experiment
    source = Path(experiment.transfer.exist_model or "/")
    if train_stage == 0 and source.resolve().is_relative_to(path.resolve()):
        raise SubtoolsError(f"a restart would move transfer.exist_model away with {path}; give a new model directory")
    if train_stage > experiment.train.epochs:
        raise SubtoolsError(f"--train-stage {train_stage} lies past train.epochs={experiment.train.epochs}")
    group.on_first(directory.check_ours)
    earlier: dict[str, Any] = {}
    group.on_first(lambda: earlier.update(resume.earlier_choices(directory, train_stage)))
    choices = group.share(_choices(run, device, group, earlier))
    with ExitStack() as stack:
        task = stack.enter_context(_task(run, device, group))  # first, so that bad settings leave the directory alone
        settings = replace(experiment.train, **choices)
        trainer = Trainer(task, directory, settings, experiment.optimizer, experiment.scheduler, device)

        def prepare() -> None:
            identity = run.identity()
            identity["settings"]["train"] |= choices
            stack.enter_context(locked(path))
            with resume.opened(directory, train_stage) as stage:
                if stage > 0 or resume.has_progress(directory):
                    directory.check_task(experiment.task)
                    run.check_same(directory, directory.manifest()["run"], identity)
                    resume.resume(trainer, task, directory, stage if stage > 0 else None)
                else:
                    directory.latest_state.unlink(missing_ok=True)  # of a run that took no step
                    run.transfer(task, directory.log / "transfer.txt")
                    resume.set_counters(trainer, experiment.transfer, experiment.train.epochs)
                    manifest = {"task": experiment.task, "subtools": __version__, "run": identity}
                    directory.write_manifest(**manifest)  # first, as it marks the directory as ours
                    directory.write_manifest(**manifest, **run.describe(task, directory))
            write_text(directory.experiment, to_yaml(experiment))
            if command:
                facts = {"device": str(device), "processes": group.size, "corpus": corpus_facts(run.path)}
                RunRecord.new_in(directory.log).begin(command, experiment, path, **facts)

        group.on_first(prepare)
        precision = "" if settings.precision == "fp32" else f" in {settings.precision}"
        log.info("%s on %s%s%s", run.summary(task), device, precision, _describe_ranks(group, experiment))
        trainer.run()


def _choices(run: Run, device: torch.device, group: Group, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """The values of `CHOSEN_AT_START`: as the user gave them, or as they were `earlier`, or to suit this machine."""
    settings, loader = run.experiment.train, run.experiment.loader
    batch = loader.batch_size / (group.size * settings.accumulation if loader.whole_step else 1)
    suited = {
        "precision": "bf16" if run.suits_bfloat16 and device.type == "cpu" and has_bfloat16_cpu() else "fp32",
        "sync_batchnorm": batch < _ENOUGH_FOR_NORMS,
    }
    given = {name: value for name in suited if (value := getattr(settings, name)) is not None}
    return {**suited, **earlier, **given}


def _describe_ranks(group: Group, experiment: BaseExperiment) -> str:
    if group.size == 1:
        return ""
    solution = "Horovod" if group.place.launcher == "horovod" else "DDP"
    batch, scale = group.size * experiment.loader.batch_size, experiment.optimizer.rate_scale(group.size)
    batches = "" if experiment.loader.whole_step else f"joined batches of {batch}, and "
    return f", in {group.size} processes with {solution}: {batches}{scale:.3g} times the rate"


def run_lr_finder(run: Run, path: Path, device: torch.device, group: Group) -> float:
    """Sweep the learning rate, and return the one to suggest. It writes only in the model directory's log folder."""
    directory, experiment = ModelDir(path), run.experiment
    group.on_first(directory.check_ours)
    with _task(run, device, group) as task:
        group.on_first(lambda: run.transfer(task, directory.log / "lr_finder.transfer.txt"))
        task.model.load_state_dict(group.share(weights.weights_of(task.model)))
        precision = group.share(_choices(run, device, group, {}))["precision"]
        updater = Updater(task, experiment.optimizer, precision, device)
        scale = experiment.optimizer.rate_scale(group.size)
        return find_rate(task, updater, experiment.lr_finder, experiment.train.epochs, directory.log, scale)


@contextmanager
def _task(run: Run, device: torch.device, group: Group) -> Iterator[Task]:
    """The run's task, ready to train. Its loaders' workers end with the block."""
    experiment = run.experiment
    suspects = ", ".join(experiment.outsized(("model", "loss", "text", "features")))
    smaller = f"make the model smaller (above their defaults: {suspects})" if suspects else "make the model smaller"
    torch.manual_seed(experiment.seed)
    with memory_errors(smaller), trainable_size(smaller):
        task = run.task(device, group)
    sizes = experiment.seed, task.train_loader.count, experiment.loader.batch_size, experiment.train.epochs
    if len(set(group.gather(sizes))) > 1:
        raise SubtoolsError("the processes were given different egs or settings; start all with the same command")
    task.group, task.max_bad = group, experiment.max_bad
    with ExitStack() as stack, memory_errors(f"lower loader.batch_size and raise train.accumulation, or {smaller}"):
        for loader in (*loaders_in(task.train_loader), *loaders_in(task.valid_loader)):
            loader.stand_ins = True
            stack.callback(loader.close)
        yield task
