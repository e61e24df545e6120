"""Several tasks of one model as a single task for the trainer, with loaders that mix their batches."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import count

from torch import Tensor

from subtools.arrays import Array
from subtools.egs.loader import Batch, Batches, Loader
from subtools.training.task import Progress, Task


class MultiTask(Task):
    """Each step is of one task, with its own batch size, loss and rate. Its measures get its name before theirs.

    `passes` says how much of each task's data an epoch holds, and `rates` are factors on the learning rate.
    """

    def __init__(
        self,
        tasks: Mapping[str, Task],
        accumulation: int = 1,
        passes: Mapping[str, float] | None = None,
        rates: Mapping[str, float] | None = None,
    ) -> None:
        self.tasks, self._rates = tasks, rates or {}
        (self.model,) = {task.model for task in tasks.values()}
        self.train_loader = MixedLoader({name: task.train_loader for name, task in tasks.items()}, accumulation, passes)
        valid = {name: task.valid_loader for name, task in tasks.items() if task.valid_loader}
        self.valid_loader = ChainedLoader(valid) if valid else None
        self.metrics = tuple(f"{name}_{metric}" for name, task in tasks.items() for metric in ("loss", *task.metrics))
        self.evaluations = tuple(f"{name}_{measure}" for name, task in tasks.items() for measure in task.evaluations)
        self.skips_weights = True  # those of the other tasks' heads

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        loss, metrics = self.tasks[batch.part].loss(batch)
        return loss, {f"{batch.part}_{name}": value for name, value in {"loss": loss, **metrics}.items()}

    def rate_factor(self, batch: Batch) -> float:
        return self._rates.get(batch.part, 1.0)

    def start_step(self, progress: Progress) -> None:
        for task in self.tasks.values():
            task.start_step(progress)

    def evaluate(self) -> dict[str, float]:
        return {f"{name}_{key}": value for name, task in self.tasks.items() for key, value in task.evaluate().items()}

    def pictures(self) -> dict[str, Array]:
        return {f"{name}_{key}": value for name, task in self.tasks.items() for key, value in task.pictures().items()}


class MixedLoader:
    """The training batches of several tasks. Each step goes to one task, whose steps are spread evenly over the epoch.

    An epoch holds `passes` of each task's data (1 if not given); the next goes on where it stopped. `run` is the number
    of batches in a step.
    """

    def __init__(self, loaders: Mapping[str, Batches], run: int = 1, passes: Mapping[str, float] | None = None) -> None:
        self._loaders, passes = loaders, passes or {}
        self.steps = {name: max(1, round(len(loader) * passes.get(name, 1) / run)) for name, loader in loaders.items()}
        turns = sorted(((step + 0.5) / steps, name) for name, steps in self.steps.items() for step in range(steps))
        self._turns = [name for _, name in turns for _ in range(run)]
        self.count = sum(loader.count * self.steps[name] * run // len(loader) for name, loader in loaders.items())

    def __len__(self) -> int:
        return len(self._turns)

    def batches(self, epoch: int = 0, start: int = 0) -> Generator[Batch, None, None]:
        with ExitStack() as stack:
            streams: dict[str, Iterator[Batch]] = {}
            for name, loader in self._loaders.items():
                taken = epoch * self._turns.count(name) + self._turns[:start].count(name)
                streams[name] = stack.enter_context(closing(_endless(loader, taken)))
            for name in self._turns[start:]:
                yield next(streams[name])._replace(part=name)


class ChainedLoader:
    """The validation batches of several tasks: all of the first, then all of the next."""

    def __init__(self, loaders: Mapping[str, Batches]) -> None:
        self._loaders, self.count = loaders, sum(loader.count for loader in loaders.values())

    def __len__(self) -> int:
        return sum(map(len, self._loaders.values()))

    def batches(self, epoch: int = 0, start: int = 0) -> Generator[Batch, None, None]:
        for name, loader in self._loaders.items():
            yield from (batch._replace(part=name) for batch in loader.batches(epoch, start))
            start = max(0, start - len(loader))


def loaders_in(batches: Batches | None) -> list[Loader]:
    """The loaders that do the reading for `batches`."""
    if isinstance(batches, MixedLoader | ChainedLoader):
        return [loader for part in batches._loaders.values() for loader in loaders_in(part)]
    return [batches] if isinstance(batches, Loader) else []


def _endless(loader: Batches, taken: int) -> Generator[Batch, None, None]:
    first, start = divmod(taken, len(loader))
    for epoch in count(first):
        yield from loader.batches(epoch, start if epoch == first else 0)
