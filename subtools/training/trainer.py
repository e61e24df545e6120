"""The training loop, with validation, checkpoints and exact resumption. Only rank 0 reads or writes its directory."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from subtools.egs.loader import Batch, Batches
from subtools.errors import SubtoolsError, counted
from subtools.files.atomic import atomic_write
from subtools.kaldi.skips import skip_list
from subtools.models import weights
from subtools.models.directory import FORMAT_VERSION, ModelDir
from subtools.system.threads import polite_openmp
from subtools.training.monitoring.data_stalls import DataWaits
from subtools.training.monitoring.train_log import TrainLog
from subtools.training.safeguards.bad_examples import BadExamples
from subtools.training.safeguards.nan_steps import NanSteps
from subtools.training.safeguards.stop_signals import StopRequest
from subtools.training.schedules import Plateau, Schedule
from subtools.training.settings import OptimizerSettings, SchedulerSettings, TrainSettings
from subtools.training.task import Progress, Task
from subtools.training.updates import Updater

log = logging.getLogger(__name__)


class Trainer:
    """Trains a `Task` into a model directory. Call `restore` or `skip_to` to start after step 0, and then `run`."""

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
        self._group = group = task.group
        if device.type != "cpu" and settings.sync_batchnorm:
            group.synchronize_norms(task.model)
        self._updater = Updater(task, optimizer, settings.precision or "fp32", device)
        self._schedule, self._rate_scale = Schedule(scheduler, optimizer.learn_rate), optimizer.rate_scale(group.size)
        self._steps_per_epoch = math.ceil(len(task.train_loader) / settings.accumulation)
        self.position = 0  # steps taken
        self._nans = NanSteps(settings.max_nan_steps, task.model, directory.log / "nan.pt", group)
        self._bad = BadExamples(task.train_loader.count, task.max_bad, skip_list(directory.path, "train"), group)
        self._randoms: list[list[torch.Tensor]] = []  # by rank, the states to start from: the CPU's, and a GPU's
        self._train_log: TrainLog | None = None
        self._stop, self._waits = StopRequest(), DataWaits()
        self._saved_at = time.monotonic()

    @property
    def epoch(self) -> int:
        """The number of epochs that are done."""
        return self.position // self._steps_per_epoch

    def restore(self, path: Path) -> None:
        """Take the weights, the optimiser and the place in the data from a checkpoint."""
        state = weights.load(path)
        if state.get("format_version") != FORMAT_VERSION:
            raise SubtoolsError(f"{path} is not a training state of format {FORMAT_VERSION}")
        if state["position"] > (epochs := self._settings.epochs) * state["steps_per_epoch"]:
            raise SubtoolsError(
                f"{self._directory.path} is already past train.epochs={epochs}. Extract from that epoch with "
                f"extract.epochs, or go back to it with --train-stage {epochs}"
            )
        if (ranks := len(state["randoms"])) != self._group.size or state["steps_per_epoch"] != self._steps_per_epoch:
            # The batches are others now, so a place inside the epoch means nothing.
            epoch = state["position"] // state["steps_per_epoch"]
            state |= {"position": epoch * self._steps_per_epoch, "nan_steps": [], "damage": (0, {})}
            other_ranks = f"{counted(self._group.size, 'rank')} in place of {ranks}"
            change = "epochs of another length" if ranks == self._group.size else other_ranks
            if epoch < epochs:
                log.warning("%s: going on with the latest weights from the start of epoch %d", change, epoch + 1)
        self._load(state, path)

    def _load(self, state: dict[str, Any], source: Path) -> None:
        weights.load_into(self._task.model, state["model"], source)
        self._updater.load_state_dict(state["updater"])
        self._schedule.plateau = Plateau(**state["plateau"])
        self.position, self._nans.recent, self._randoms = state["position"], state["nan_steps"], state["randoms"]
        self._bad.count, self._bad.reasons = state["damage"]

    def _state(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "position": self.position,
            "steps_per_epoch": self._steps_per_epoch,
            "model": weights.weights_of(self._task.model),
            "updater": self._updater.state_dict(),
            "plateau": asdict(self._schedule.plateau),
            "nan_steps": self._nans.recent,
            "damage": (self._bad.count, self._bad.reasons),
            "randoms": self._randoms,
        }

    def skip_to(self, epoch: int) -> None:
        """Go on after `epoch` with a new optimiser, for weights whose state is gone."""
        self.position = epoch * self._steps_per_epoch

    def _align(self) -> None:
        """Bring all processes to the state of rank 0, each with its own random numbers."""
        group = self._group
        if group.size > 1:
            state = group.share(weights.to_bytes(self._state()) if group.rank == 0 else b"")
            self._load(weights.from_bytes(state), self._directory.path)
        if len(self._randoms) == group.size:
            on_cpu, *on_gpu = self._randoms[group.rank]
            torch.set_rng_state(on_cpu)
            if on_gpu and self._device.type != "cpu":
                torch.get_device_module(self._device).set_rng_state(on_gpu[0], self._device)
        elif group.rank or self.position:
            torch.manual_seed(torch.initial_seed() + self.position * group.size + group.rank)

    def run(self) -> None:
        """Train to the last epoch and write final.params. After SIGTERM or Ctrl-C, save and exit."""
        settings, directory, group = self._settings, self._directory, self._group
        self._align()
        epoch, iteration = divmod(self.position, self._steps_per_epoch)
        if epoch == settings.epochs:
            log.info("%s has all its %d epochs", directory.path, epoch)
        elif self.position:
            log.info("resuming at epoch %d, step %d of %d", epoch + 1, iteration + 1, self._steps_per_epoch)
        pairs = [f"{part}_{name}" for name in ("loss", *self._task.metrics) for part in ("train", "valid")]
        others = [*self._task.evaluations, "grad_norm"] if settings.log_grad_norm else self._task.evaluations
        columns = ["epoch", "iter", "position", "lr", *pairs, *others, "seconds", "data_wait"]
        with ExitStack() as stack, self._stop.deferred():

            def open_log() -> None:
                start = Progress(epoch, iteration, self._steps_per_epoch, settings.epochs)
                opened = TrainLog(directory.log, columns, start, tensorboard=settings.tensorboard)
                self._train_log = stack.enter_context(opened)

            group.on_first(open_log)
            if not group.share(directory.latest_state.exists()):  # so that no weights are ever there without a state
                self._save()
            drawn_at = time.monotonic()
            while self.position < settings.epochs * self._steps_per_epoch:
                self._epoch()
                if time.monotonic() > drawn_at + 120:
                    drawn_at = self._draw()
            self._draw()
        group.on_first(self._write_final)

    def _write_final(self) -> None:
        directory, epochs = self._directory, self._settings.epochs
        last = [directory.params(n) for n in range(max(epochs - self._settings.average_last, 0) + 1, epochs + 1)]
        if not last[-1].exists():  # train.save_every passed it over, and train.epochs was then lowered to it
            weights.save(weights.weights_of(self._task.model), last[-1])
        last = [path for path in last[:-1] if path.exists()] + last[-1:]  # a run may have started among them
        if len(last) > 1:
            weights.save(weights.average(last), directory.final)
        else:  # the same bytes, so that vectors from either file count as one model's
            with atomic_write(directory.final, binary=True, durable=True) as stream:
                stream.write(last[0].read_bytes())

    def _epoch(self) -> None:
        settings, steps = self._settings, self._steps_per_epoch
        epoch, first = divmod(self.position, steps)
        title = f"epoch {epoch + 1}/{settings.epochs}"
        logged: defaultdict[str, list[float]] = defaultdict(list)
        batches = self._task.train_loader.batches(epoch, first * settings.accumulation)
        quiet = True if self._group.rank else None
        bar = tqdm(total=steps, initial=first, desc=title, unit="step", disable=quiet, leave=False)
        with closing(batches), bar:
            for iteration in range(first, steps):
                with polite_openmp() if self._device.type == "cpu" else nullcontext():  # other runs come and go
                    row = self._step(Progress(epoch, iteration, steps, settings.epochs), batches)
                if self._train_log:
                    self._train_log.add(row)
                for name, value in row.items():
                    if math.isfinite(value):
                        logged[name].append(value)
                bar.set_postfix_str(_shown({k: v for k, v in row.items() if k.startswith("train_")}), refresh=False)
                bar.update()
                self._waits.note(row["data_wait"], row["seconds"])
                stop, due = self._group.any(self._stop.number, self._checkpoint_due())
                if iteration + 1 == steps:
                    self._bad.finish()
                    self._group.on_first(lambda: self._save_pictures(epoch + 1))
                    self._save_epoch(epoch + 1)
                elif stop or due:
                    self._save()
                if stop:
                    log.warning("stopped after step %d of %s and saved; the same command resumes", iteration + 1, title)
                    raise SystemExit(128 + max(self._group.gather(self._stop.number)))
        means = {name: sum(values) / len(values) for name, values in logged.items() if name.startswith("train_")}
        ends = {name: row[name] for name in row if name.startswith("valid_") or name in self._task.evaluations}
        seconds = sum(logged["seconds"])
        times = f"{seconds:.1f} s, {sum(logged['data_wait']) / seconds:.0%} waiting for data"
        log.info("%s: %s; rate %.2g; %s", title, _shown(means | ends), row["lr"], times)

    def _step(self, progress: Progress, batches: Iterator[Batch]) -> dict[str, float]:
        """Take one step, and return its row of the log."""
        started, failure = time.perf_counter(), None
        try:
            taken = list(islice(batches, self._settings.accumulation))
            self._bad.note(taken)
        except SubtoolsError as error:
            failure = error
        if self._group.any(failure is not None or self._bad.too_many)[0]:
            self._save()  # the steps so far are sound; but with too many bad examples, this ends the run unsaved
            self._group.end_if_failed(failure)
        waited = time.perf_counter() - started - sum(batch.computing for batch in taken)
        rate = self._schedule.rate(progress) * self._rate_scale * self._task.rate_factor(taken[0])
        self._task.start_step(progress)
        if (values := self._updater.step(taken, rate, self._schedule.beta1(progress))) is None:
            self._nans.note(self.position, taken)
        self.position += 1
        row = {"epoch": progress.epoch + 1, "iter": progress.iteration + 1, "lr": rate}
        row |= {f"train_{name}": value for name, value in (values or {"loss": math.nan}).items()}
        if self._settings.log_grad_norm:
            row["grad_norm"] = self._updater.gradient_norm
        return row | self._validate(progress) | {"seconds": time.perf_counter() - started, "data_wait": waited}

    def _validate(self, progress: Progress) -> dict[str, float]:
        settings, task, row = self._settings, self._task, {}
        times = settings.report_times_every_epoch
        interval = max(1, progress.steps_per_epoch // times) if times else settings.report_interval_iters
        is_last, is_check = progress.iteration + 1 == progress.steps_per_epoch, self._schedule.is_check(progress)
        if task.valid_loader and (is_last or is_check or progress.iteration % interval == 0):
            valid = self._updater.validate(self._checked(task.valid_loader, tell=is_last))
            row = {f"valid_{name}": value for name, value in valid.items()}
            if is_check and self._schedule.check(valid):
                self._save_weights(f"{progress.epoch + 1}.{progress.iteration + 1}")
        if is_last:
            task.model.eval()
            with torch.no_grad():
                row |= task.evaluate()
        return row

    def _checked(self, loader: Batches, *, tell: bool) -> Iterator[Batch]:
        """The validation batches. After the last, all ranks deal together with what any could not read."""
        bad = BadExamples(loader.count, self._task.max_bad, skip_list(self._directory.path, "valid"), self._group)
        failure = None
        try:
            for batch in loader.batches():
                bad.note([batch])
                yield batch
        except SubtoolsError as error:
            failure = error
        self._group.end_if_failed(failure)
        bad.finish(warn=tell)

    def _checkpoint_due(self) -> bool:
        steps, minutes = self._settings.checkpoint_steps, self._settings.checkpoint_minutes
        by_time = minutes > 0 and time.monotonic() > self._saved_at + 60 * minutes
        return by_time or (steps > 0 and self.position % steps == 0)

    def _save(self, *also: Path) -> None:
        self._bad.check()
        device = self._device
        on_gpu = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
        self._randoms = self._group.gather([torch.get_rng_state(), *on_gpu])
        self._group.on_first(lambda: weights.save(self._state(), *also, self._directory.latest_state))
        self._saved_at = time.monotonic()

    def _save_weights(self, name: int | str) -> None:
        self._group.on_first(lambda: weights.save(weights.weights_of(self._task.model), self._directory.params(name)))

    @torch.no_grad()
    def _save_pictures(self, epoch: int) -> None:
        assert self._train_log
        for name, picture in self._task.pictures().items():
            self._train_log.add_picture(name, epoch, picture)

    def _save_epoch(self, epoch: int) -> None:
        settings, directory, keep = self._settings, self._directory, self._settings.keep_states
        if epoch % settings.save_every == 0 or epoch > settings.epochs - settings.average_last:
            self._save_weights(epoch)
        kept = [directory.state(epoch)] if keep else []
        self._save(*kept)
        if self._group.rank == 0:
            for old in range(1, epoch - keep + 1):
                directory.state(old).unlink(missing_ok=True)

    def _draw(self) -> float:
        """Draw log/train.png, and return the time at which that was done."""
        if self._train_log:
            from subtools.training.monitoring import curves  # matplotlib is slow to import

            figure = curves.training_figure(self._train_log.path, self._task.ramps(self._steps_per_epoch))
            curves.save_figure(figure, self._train_log.path.with_suffix(".png"))
        return time.monotonic()


def _shown(values: dict[str, float]) -> str:
    shown = {name: f"{value:.3f}" if "loss" in name else f"{value:.2f}" for name, value in values.items()}
    return ", ".join(f"{name.replace('_', ' ')} {text}" for name, text in shown.items())
