"""Where a run begins: afresh, at the last checkpoint, or after a chosen epoch."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError, first_few
from subtools.files.atomic import remove_leftovers, write_text
from subtools.models import weights
from subtools.models.directory import ModelDir
from subtools.settings import flattened, under
from subtools.system.ranks import job_identity
from subtools.training.settings import CHOSEN_AT_START, FREE_ON_RESUME, StartSettings
from subtools.training.task import Task
from subtools.training.trainer import Trainer

log = logging.getLogger(__name__)

_STARTED_BY = ".started-by"
_REMEDY = "Give a new --model-dir, or restart with --train-stage 0, which moves this one aside"


@contextmanager
def opened(directory: ModelDir, train_stage: int) -> Iterator[int]:
    """Tidy a locked directory, and move its model aside for a restart. Yields the effective `train_stage`."""
    remove_leftovers(directory.path)
    remove_leftovers(directory.states)
    train_stage = _effective_stage(directory, train_stage)
    if train_stage == 0 and (directory.has_weights() or directory.latest_state.exists()):
        directory.move_aside()
    yield train_stage
    if train_stage >= 0 and (job := job_identity()[0]):
        write_text(directory.path / _STARTED_BY, job)


def _effective_stage(directory: ModelDir, train_stage: int) -> int:
    """A job that was pre-empted and runs again has done its restart already, so it resumes."""
    (job, again), note = job_identity(), directory.path / _STARTED_BY
    return -1 if again and note.is_file() and note.read_text() == job else train_stage


def earlier_choices(directory: ModelDir, train_stage: int) -> dict[str, Any]:
    """The values of `CHOSEN_AT_START` with which the run began, if there is one to resume."""
    if _effective_stage(directory, train_stage) == 0 or not has_progress(directory):
        return {}
    settings = flattened(directory.manifest())
    return {name: settings.get(f"run.settings.train.{name}", old) for name, old in CHOSEN_AT_START.items()}


def has_progress(directory: ModelDir) -> bool:
    """Whether any trained step would be lost by starting again."""
    state = directory.latest_state
    return directory.has_weights() or (state.exists() and bool(weights.load(state).get("position")))


def check_same_run(directory: ModelDir, then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse to resume with other settings, given as {dotted name: value}."""
    names = [name for name in {**now, **then} if then.get(name) != now.get(name) and not under(name, FREE_ON_RESUME)]
    if names:
        changes = [name if " " in name else f"{name} ({then.get(name)} then, {now.get(name)} now)" for name in names]
        listed = first_few(changes, 5)
        raise SubtoolsError(f"{directory.path} was trained with other settings or data: {listed}. {_REMEDY}")


def set_counters(trainer: Trainer, settings: StartSettings, epochs: int) -> None:
    """Start a new run past its first step, if the settings say so."""
    if settings.with_state:
        trainer.restore(ModelDir(Path(settings.exist_model or "")).latest_state)
    else:
        trainer.skip_to(settings.start_epoch)
    if trainer.epoch >= epochs:
        raise SubtoolsError(f"the run would start after epoch {trainer.epoch}, so train.epochs must be more than that")


def resume(trainer: Trainer, task: Task, directory: ModelDir, after_epoch: int | None) -> None:
    """Bring a new trainer to the last checkpoint, or to the end of `after_epoch`."""
    if after_epoch is None:
        if not directory.latest_state.exists():
            epochs = directory.epochs()
            going_on = f"Go on from its last weights with --train-stage {epochs[-1]}. " if epochs else ""
            cause = f"{directory.latest_state} is missing, so training cannot resume exactly"
            raise SubtoolsError(f"{cause}. {going_on}{_REMEDY}")
        trainer.restore(directory.latest_state)
        return
    if directory.state(after_epoch).exists():
        trainer.restore(directory.state(after_epoch))
    else:
        path = directory.params(after_epoch)
        weights.load_into(task.model, weights.load_weights(path), path)
        trainer.skip_to(after_epoch)
        log.warning("the state of epoch %d is not kept (train.keep_states), so the optimiser starts anew", after_epoch)
    directory.set_aside_after(after_epoch)
