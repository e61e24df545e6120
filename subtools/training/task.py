"""What a task hands to the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from subtools.arrays import Array
from subtools.egs.loader import Batch, Batches, Loader
from subtools.egs.record import read_record
from subtools.egs.sampling import BatchSource, Examples
from subtools.kaldi.skips import MAX_BAD
from subtools.training.experiment import BaseExperiment
from subtools.training.group import Group


@dataclass(frozen=True)
class Progress:
    """The step about to be taken. Everything counts from 0."""

    epoch: int
    iteration: int
    steps_per_epoch: int
    epochs: int

    @property
    def position(self) -> int:
        return self.epoch * self.steps_per_epoch + self.iteration


class Task(ABC):
    """A model, its batches and its loss: all that `Trainer` knows of a recipe.

    A subclass sets `model` and `train_loader` and gives `loss`. The rest is optional.
    """

    model: nn.Module  # everything that is trained and saved
    train_loader: Batches
    valid_loader: Batches | None = None
    group: Group = Group()  # the processes that its loaders are split over
    skips_weights = False  # whether a step may leave some weights unused
    max_bad = MAX_BAD  # the share of an epoch's examples that may be unreadable
    metrics: tuple[str, ...] = ()  # what `loss` gives beside the loss: parts of it, named ..._loss, or percentages
    evaluations: tuple[str, ...] = ()  # what `evaluate` gives

    def open_loaders(
        self,
        examples: Callable[[str], Examples | BatchSource],
        egs: Path,
        experiment: BaseExperiment,
        device: torch.device,
        group: Group,
    ) -> None:
        """Set the loaders, from `examples("train")` and, if the egs' record has that part, `examples("valid")`."""
        loader = partial(Loader, settings=experiment.loader, seed=experiment.seed, device=device, place=group.place)
        self.train_loader, self.group = loader(examples("train"), training=True), group
        if "valid" in read_record(egs, experiment.task)["examples"]:
            self.valid_loader = loader(examples("valid"), training=False)

    @abstractmethod
    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The batch's mean loss and mean metrics, in the model's current mode. Those of other tasks are left out."""

    def rate_factor(self, batch: Batch) -> float:
        """A factor on the learning rate of the step that starts with this batch."""
        return 1.0

    def start_step(self, progress: Progress) -> None:
        """Put the model in training mode and apply the task's schedules."""
        if not self.model.training:
            self.model.train()

    def ramps(self, steps_per_epoch: int) -> dict[str, tuple[float, float]]:
        """By name, the epochs between which a schedule makes the loss harder. They are marked on its curve."""
        return {}

    def evaluate(self) -> dict[str, float]:
        """Measures of the whole task, taken after each epoch in eval mode. Every process is asked."""
        return {}

    def pictures(self) -> dict[str, Array]:
        """Grey 8-bit images for the log, after each epoch in eval mode. Only rank 0 is asked."""
        return {}
