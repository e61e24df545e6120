"""The LR finder: a short run at a rising rate, to see where the loss falls and where it diverges."""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import numpy as np
from tqdm import tqdm

from subtools.egs.loader import Batch, Batches
from subtools.errors import SubtoolsError
from subtools.files.atomic import write_text
from subtools.training.monitoring import curves
from subtools.training.settings import FinderSettings
from subtools.training.task import Progress, Task
from subtools.training.updates import Updater

_SMOOTHING = 0.98
_NOISY_START, _DIVERGED_END = 5, 10  # points left out


def _endless(loader: Batches) -> Iterator[list[Batch]]:
    """Each step's batch. A rank may have none at the last step of validation."""
    for epoch in count():
        batches = loader.batches(epoch)
        yield from (list(islice(batches, 1)) for _ in range(len(loader)))


def find_rate(
    task: Task, updater: Updater, settings: FinderSettings, epochs: int, directory: Path, scale: float = 1
) -> float:
    """Write lr_finder.csv and lr_finder.png, and return a tenth of the rate at which the loss was lowest.

    Rates are those to set; the optimiser gets them times `scale`.
    """
    units = {"loss": 1, "acc": 100} if "acc" in task.metrics else {"loss": 1}  # the file has accuracy as a share
    names = [f"{part}_{name}" for part in ("train", "valid") for name in units]
    train, valid = _endless(task.train_loader), _endless(task.valid_loader) if task.valid_loader else None
    average, best, rows = np.zeros(len(names)), np.inf, []
    rates = np.geomspace(settings.init_lr, settings.final_lr, settings.num_iters).tolist()
    quiet = True if task.group.rank else None
    for step, rate in enumerate(tqdm(rates, desc="LR finder", unit="step", disable=quiet, leave=False)):
        # The schedules stay at their start: a growing margin would pass for divergence.
        task.start_step(Progress(0, 0, len(task.train_loader), epochs))
        if (trained := updater.step(next(train), rate * scale)) is None:
            break
        validated = updater.validate(next(valid)) if valid else dict.fromkeys(trained, np.nan)
        values = [part.get(name, np.nan) / units[name] for part in (trained, validated) for name in units]
        average = _SMOOTHING * average + (1 - _SMOOTHING) * np.array(values)
        smoothed = average / (1 - _SMOOTHING ** (step + 1))
        rows.append([np.log10(rate), *smoothed])
        best = min(best, smoothed[0])
        if smoothed[0] > 4 * best:
            break
    rows = rows[_NOISY_START:-_DIVERGED_END]
    if not rows:
        raise SubtoolsError("the loss diverged in the LR finder's first steps; lower lr_finder.init_lr")
    lines = [
        ",".join([str(index), *("" if np.isnan(x) else f"{x:.6f}" for x in row)]) for index, row in enumerate(rows)
    ]
    columns = dict(zip(["log_lr", *names], np.array(rows).T, strict=True))
    suggested = float(10 ** (columns["log_lr"][columns["train_loss"].argmin()] - 1))
    if task.group.rank == 0:
        write_text(directory / "lr_finder.csv", "\n".join([",".join(["", "log_lr", *names]), *lines, ""]))
        curves.save_figure(curves.finder_figure(columns, suggested), directory / "lr_finder.png")
    return suggested
