"""The training loop, with validation, checkpoints and exact resumption."""

import logging
import math
import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from subtools.egs.loader import Batch
from subtools.errors import SubtoolsError, examples
from subtools.files import atomic_write
from subtools.training import weights
from subtools.training.history import History
from subtools.training.modeldir import FORMAT_VERSION, ModelDir
from subtools.training.schedules import Plateau, Schedule
from subtools.training.settings import OptimizerSettings, SchedulerSettings, TrainSettings
from subtools.training.task import Progress, Task
from subtools.training.updates import Updater

log = logging.getLogger(__name__)

_NAN_WINDOW = 100  # steps


class Trainer:
    def __init__(
        self,
        task: Task,
        directory: ModelDir,
        settings: TrainSettings,
        optimizer: OptimizerSettings,
        scheduler: SchedulerSettings,
        device: torch.device,
    ) -> None:
        if scheduler.name == "reduceP" and task.valid_loader is None:
            log.warning("reduceP has no validation set to watch, so the learning rate stays as it is")
        self._task, self._directory, self._settings, self._device = task, directory, settings, device
        self._updater = Updater(task, optimizer, settings.precision, device)
        self._schedule = Schedule(scheduler, optimizer.learn_rate)
        self._steps_per_epoch = math.ceil(len(task.train_loader) / settings.accumulation)
        self.position = 0  # steps taken
        self._nan_steps: list[tuple[int, list[str]]] = []  # recent ones, with their examples
        self._signal = 0
        self._saved_at = time.monotonic()

    def restore(self, path: Path) -> None:
        state = weights.load(path)
        if state.get("format_version") != FORMAT_VERSION:
            raise SubtoolsError(f"{path} is not a training state of format {FORMAT_VERSION}")
        if state["position"] > (epochs := self._settings.epochs) * self._steps_per_epoch:
            raise SubtoolsError(
                f"{self._directory.path} is already past train.epochs={epochs}. Extract from that epoch with "
                f"extract.epochs, or go back to it with --train-stage {epochs}"
            )
        weights.load_into(self._task.model, state["model"], path)
        self._updater.load_state_dict(state["updater"])
        self._schedule.plateau = Plateau(**state["plateau"])
        self.position, self._nan_steps = state["position"], state["nan_steps"]
        torch.set_rng_state(state["random"])
        if self._device.type == "cuda" and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"], self._device)

    def skip_to(self, epoch: int) -> None:
        """Go on after `epoch` with a new optimiser, for weights whose state is gone."""
        self.position = epoch * self._steps_per_epoch

    def run(self) -> None:
        """Train to the last epoch and write final.params. After SIGTERM or Ctrl-C, save and exit."""
        settings, directory = self._settings, self._directory
        epoch, iteration = divmod(self.position, self._steps_per_epoch)
        if epoch == settings.epochs:
            log.info("%s has all its %d epochs", directory.path, epoch)
        elif self.position:
            log.info("resuming at epoch %d, step %d of %d", epoch + 1, iteration + 1, self._steps_per_epoch)
        pairs = [f"{part}_{name}" for name in ("loss", *self._task.metrics) for part in ("train", "valid")]
        columns = ["epoch", "iter", "position", "lr", *pairs, *self._task.evaluations, "seconds", "data_wait"]
        with (
            History(directory.log, columns, self.position, tensorboard=settings.tensorboard) as history,
            self._signals(),
        ):
            if not directory.latest_state.exists():  # so that no weights are ever there without a state
                self._save()
            drawn_at = time.monotonic()
            while self.position < settings.epochs * self._steps_per_epoch:
                self._epoch(history)
                if time.monotonic() > drawn_at + 120:
                    drawn_at = self._draw(history)
            self._draw(history)
        last = [
            directory.params(n) for n in range(max(settings.epochs - settings.average_last, 0) + 1, settings.epochs + 1)
        ]
        if len(last) > 1:
            weights.save(weights.average(last), directory.final)
        else:  # the same bytes, so that vectors from either file count as one model's
            with atomic_write(directory.final, binary=True, durable=True) as stream:
                stream.write(last[0].read_bytes())

    def _epoch(self, history: History) -> None:
        settings, steps = self._settings, self._steps_per_epoch
        epoch, first = divmod(self.position, steps)
        title = f"epoch {epoch + 1}/{settings.epochs}"
        rows: Counter[str] = Counter()
        sums: dict[str, float] = {}
        batches = self._task.train_loader.batches(epoch, first * settings.accumulation)
        with (
            closing(batches),
            tqdm(total=steps, initial=first, desc=title, unit="step", disable=None, leave=False) as bar,
        ):
            for iteration in range(first, steps):
                row = self._step(Progress(epoch, iteration, steps, settings.epochs), batches)
                history.add(row)
                for name in (name for name, value in row.items() if math.isfinite(value)):
                    sums[name], rows[name] = sums.get(name, 0) + row[name], rows[name] + 1
                bar.set_postfix_str(_shown({k: v for k, v in row.items() if k.startswith("train_")}), refresh=False)
                bar.update()
                if iteration + 1 == steps:
                    self._save_epoch(epoch + 1)
                elif self._signal or self._checkpoint_due():
                    self._save()
                if self._signal:
                    log.warning("stopped after step %d of %s and saved; the same command resumes", iteration + 1, title)
                    raise SystemExit(128 + self._signal)
        means = {name: sums[name] / rows[name] for name in sums if name.startswith("train_")}
        ends = {
            name: value for name, value in row.items() if name.startswith("valid_") or name in self._task.evaluations
        }
        waiting = sums["data_wait"] / sums["seconds"]
        log.info("%s: %s; %.1f s, %.0f%% waiting for data", title, _shown(means | ends), sums["seconds"], 100 * waiting)

    def _step(self, progress: Progress, batches: Iterator[Batch]) -> dict[str, float]:
        """Take one step, and return its row of the log."""
        started = time.perf_counter()
        try:
            group = list(islice(batches, self._settings.accumulation))
        except SubtoolsError:
            self._save()  # the steps so far are sound, and the user may mend the file
            raise
        waited, rate = time.perf_counter() - started, self._schedule.rate(progress)
        self._task.start_step(progress)
        values = self._updater.step(group, rate) or self._skipped(group)
        self.position += 1
        row = {"epoch": progress.epoch + 1, "iter": progress.iteration + 1, "position": self.position, "lr": rate}
        row |= {f"train_{name}": value for name, value in values.items()} | self._validate(progress)
        return row | {"seconds": time.perf_counter() - started, "data_wait": waited}

    def _validate(self, progress: Progress) -> dict[str, float]:
        settings, task, row = self._settings, self._task, {}
        times = settings.report_times_every_epoch
        interval = max(1, progress.steps_per_epoch // times) if times else settings.report_interval_iters
        is_last, is_check = progress.iteration + 1 == progress.steps_per_epoch, self._schedule.is_check(progress)
        if task.valid_loader and (is_last or is_check or progress.iteration % interval == 0):
            valid = self._updater.validate(task.valid_loader.batches())
            row = {f"valid_{name}": value for name, value in valid.items()}
            if is_check and self._schedule.check(valid):
                name = f"{progress.epoch + 1}.{progress.iteration + 1}"
                weights.save(weights.weights_of(task.model), self._directory.params(name))
        if is_last:
            task.model.eval()
            row |= task.evaluate()
        return row

    def _skipped(self, group: list[Batch]) -> dict[str, float]:
        """Deal with a step whose loss or gradient was not finite."""
        keys = [key for batch in group for key in batch.keys]
        floats = ((batch, x) for batch in group for x in batch.tensors.values() if x.is_floating_point())
        bad = [batch.keys[at] for batch, x in floats for at in range(len(x)) if not x[at].isfinite().all()]
        recent = [step for step in self._nan_steps if step[0] > self.position - _NAN_WINDOW]
        self._nan_steps = [*recent, (self.position, bad or keys)]
        if len(self._nan_steps) < self._settings.max_nan_steps:
            log.warning(
                "skipped step %d: its loss or gradient is not finite (%s)", self.position + 1, examples(bad or keys)
            )
            return {"loss": math.nan}
        dump = self._directory.log / "nan.pt"
        batches = [{"keys": batch.keys, **batch.tensors} for batch in group]
        weights.save({"batches": batches, "model": weights.weights_of(self._task.model)}, dump)
        named = examples(dict.fromkeys(key for _, step_keys in self._nan_steps for key in step_keys), 10)
        cause = "Their inputs are not finite: mend or remove them" if bad else "Lower optimizer.learn_rate, or use fp32"
        raise SubtoolsError(
            f"stopped: {len(self._nan_steps)} of the last {_NAN_WINDOW} steps had a NaN or infinite loss or "
            f"gradient, with the examples {named}. {cause}. The checkpoints are sound: with other settings or "
            "egs, go on from one as transfer.exist_model, in a new directory. "
            f"The last batch and the weights are in {dump}"
        )

    def _checkpoint_due(self) -> bool:
        steps, minutes = self._settings.checkpoint_steps, self._settings.checkpoint_minutes
        return bool(
            (steps and self.position % steps == 0) or (minutes and time.monotonic() > self._saved_at + 60 * minutes)
        )

    def _save(self, *also: Path) -> None:
        state: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "position": self.position,
            "model": weights.weights_of(self._task.model),
            "updater": self._updater.state_dict(),
            "plateau": asdict(self._schedule.plateau),
            "nan_steps": self._nan_steps,
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(self._device) if self._device.type == "cuda" else None,
        }
        weights.save(state, *also, self._directory.latest_state)
        self._saved_at = time.monotonic()

    def _save_epoch(self, epoch: int) -> None:
        directory, keep = self._directory, self._settings.keep_states
        weights.save(weights.weights_of(self._task.model), directory.params(epoch))
        self._save(*[directory.state(epoch)] * bool(keep))
        for old in range(1, epoch - keep + 1):
            directory.state(old).unlink(missing_ok=True)

    def _draw(self, history: History) -> float:
        from subtools.training import curves  # matplotlib is slow to import

        curves.save_figure(curves.training_figure(history.path), history.path.with_suffix(".png"))
        return time.monotonic()

    @contextmanager
    def _signals(self) -> Iterator[None]:
        """Put off SIGTERM and Ctrl-C to the end of the step. A second Ctrl-C stops at once."""

        def note(number: int, _: object) -> None:
            if self._signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number

        before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _shown(values: dict[str, float]) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} {value:.{3 if 'loss' in name else 2}f}" for name, value in values.items()
    )
