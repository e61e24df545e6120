"""Grounding and retrieval as tasks of one model."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from subtools.egs.loader import Batch, Loader
from subtools.egs.record import read_record
from subtools.errors import SubtoolsError
from subtools.kaldi.datadir import DataDir
from subtools.models.hub import from_hub
from subtools.tasks.vision_language.examples import Grounding, Retrieval, Sentences, feature_width
from subtools.tasks.vision_language.experiment import Experiment
from subtools.tasks.vision_language.model import INPUTS, Vilbert, from_bert
from subtools.tasks.vision_language.regions import RegionReader
from subtools.tasks.vision_language.task_file import TASKS, TaskEntry, read_tasks
from subtools.training.group import Group
from subtools.training.multitask import MultiTask
from subtools.training.runs import Run
from subtools.training.task import Task

log = logging.getLogger(__name__)


class RegionTask(Task):
    """What the trainer needs for one entry of the task file. `run` calls the shared model, perhaps compiled."""

    metrics = ("acc",)

    def __init__(self, entry: TaskEntry, model: Vilbert, run: Callable[..., tuple[Tensor, Tensor]]) -> None:
        self._entry, self.model, self._run = entry, model, run

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        inputs, target = {name: batch.tensors[name] for name in INPUTS}, batch.tensors["target"]
        if self._entry.is_retrieval:
            logits, _ = self._run({name: pairs.flatten(0, 1) for name, pairs in inputs.items()}, self._entry.task_id)
            logits = logits.view(-1, 4)  # the true pair comes first
            # A tie is no success, or a model that gives all pairs one score would look perfect.
            return F.cross_entropy(logits, target), {"acc": 100 * (logits[:, 0] > logits[:, 1:].amax(1)).float().mean()}
        _, logits = self._run(inputs, self._entry.task_id)
        mask = inputs["region_mask"]
        loss = F.binary_cross_entropy_with_logits(logits.masked_fill(~mask, 0), target, mask.float(), reduction="sum")
        overlap = target[:, 1:].gather(1, logits[:, 1:].argmax(1, keepdim=True))  # of the best region, row 0 aside
        return loss / len(target), {"acc": 100 * (overlap > 0.5).float().mean()}


class TaskRun(Run):
    """Stage 3 of the vision-language recipe: a RegionTask for each entry, which take turns on one model."""

    experiment: Experiment

    def task(self, device: torch.device, group: Group) -> MultiTask:
        experiment, config = self.experiment, self.path / "config"
        entries, sets = read_tasks(config / TASKS), read_record(self.path, experiment.task)["examples"]
        read = RegionReader(feature_width(config), cache=experiment.loader.cache)
        model = Vilbert(config, experiment.model).to(device)
        run = torch.compile(model, dynamic=True) if experiment.train.compile else model

        def loader_of(key: str, part: str) -> Loader:
            entry, data, training = entries[key], DataDir(self.path / key / part), part == "train"
            if entry.is_retrieval:
                pool = experiment.loader.hard_pool if training else 0
                examples: Sentences = Retrieval(data, entry, config, read, seed=experiment.seed, pool=pool)
            else:
                examples = Grounding(data, entry, config, read, training=training)
            whole, shares = experiment.loader.batch_size or entry.batch_size, experiment.train.accumulation * group.size
            if whole < shares:
                raise SubtoolsError(f"{key}'s batch of {whole} cannot be cut into {shares}, for accumulation and ranks")
            workers = experiment.loader.num_workers  # shared among the ranks, like the batch; None and 0 stay
            workers = workers and max(1, workers // group.size)
            settings = replace(experiment.loader, batch_size=whole // shares, num_workers=workers)
            loader = Loader(examples, settings, experiment.seed, device, training=training, place=group.place)
            log.info("%s (%s) %s: %d batches of %d", key, entry.name, part, len(loader), settings.batch_size)
            return loader

        tasks = {key.lower(): RegionTask(entry, model, run) for key, entry in entries.items()}
        for key, task in zip(entries, tasks.values(), strict=True):
            task.train_loader = loader_of(key, "train")
            task.valid_loader = loader_of(key, "valid") if f"{key}/valid" in sets else None
        longest = max(entry.num_epoch or 1 for entry in entries.values())
        passes = {key.lower(): entry.num_epoch / longest for key, entry in entries.items() if entry.num_epoch}
        rates = {key.lower(): entry.lr / experiment.optimizer.learn_rate for key, entry in entries.items() if entry.lr}
        return MultiTask(tasks, experiment.train.accumulation, passes, rates)

    def load_pretrained(self, task: Task, listing: Path) -> None:
        if name := self.experiment.text.pretrained:
            with from_hub(name) as transformers:
                source = from_bert(transformers.AutoModel.from_pretrained(name).state_dict())
            self.copy_weights(source, task.model.get_submodule("text"), name, listing)
