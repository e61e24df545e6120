"""What would stop a recipe at a later stage, found before its first. These checks hold for every task.

A rule within one section of the settings belongs in that section's validator. Here are those that depend on which
stages run, on files or on the machine. A task adds its own in tasks/<task>/preflight.py.
"""

import logging
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from subtools.errors import SubtoolsError, describe
from subtools.jobs.launching import own_submission
from subtools.models.directory import ModelDir
from subtools.system.installation import require
from subtools.training.experiment import BaseExperiment

log = logging.getLogger(__name__)

TRAINING = 3
# The stage that first opens the files which a section names, if it is not training.
_OPENED_AT = {"corpus": -1, "text": 2}


@dataclass(frozen=True)
class RunPlan:
    """What a recipe is about to do."""

    first: int  # the first stage that is not skipped
    last: int
    data: Path
    model_dir: Path
    corpus: Path | None = None
    trains: bool = True  # false for a recipe that only uses a model
    generates: bool = False  # whether it makes its data, as the section `synthetic` says
    cmd: str = "local"  # what runs the training
    use_gpu: bool | None = None
    gpu_id: tuple[int, ...] = ()

    @property
    def will_wait_for_training(self) -> bool:
        """Whether training comes after other stages. Only then is a check worth the import of torch."""
        return self.trains and self.first < TRAINING <= self.last


class Check(NamedTuple):
    """`test(experiment, plan)` raises the error that `stage` would."""

    stage: int
    test: Callable[[Any, RunPlan], None]


def refuse_conflicts(experiment: BaseExperiment, plan: RunPlan, own: Iterable[Check] = ()) -> None:
    """Raise one error for all that the planned stages would fail at. Later stages' faults draw a warning."""
    faults: dict[str, int] = {}
    for stage, test in sorted([*_checks(experiment), *own], key=lambda check: check.stage):
        if stage < plan.first or (stage >= 0 and not plan.trains):
            continue
        try:
            test(experiment, plan)
        except (SubtoolsError, OSError) as error:
            faults.setdefault(describe(error), stage)
    lines = {f"stage {stage} would fail: {text}": stage for text, stage in faults.items()}
    for line, stage in lines.items():
        if stage > plan.last:
            log.warning("%s", line)
    if fatal := [line for line, stage in lines.items() if stage <= plan.last]:
        raise SubtoolsError("\n  ".join(["nothing was run, because", *fatal]))


def _checks(experiment: BaseExperiment) -> Iterator[Check]:
    for section, name in experiment.PATHS:
        yield Check(_OPENED_AT.get(section, TRAINING), _exists(section, name))
    for test in (_model_directory, _epochs, _packages, _runner, _device):
        yield Check(TRAINING, test)


def _exists(section: str, name: str) -> Callable[[BaseExperiment, RunPlan], None]:
    def test(experiment: BaseExperiment, plan: RunPlan) -> None:
        if section == "transfer" and is_resumed(plan):
            return
        for path in experiment.training_inputs().get(f"{section}.{name}", ()):
            if not path.exists() and not path.is_relative_to(plan.data):  # the recipe fills data/
                raise SubtoolsError(f"{section}.{name} needs {path}, which does not exist")

    return test


def is_resumed(plan: RunPlan) -> bool:
    """Whether training has begun, after which transfer.exist_model is no longer needed."""
    directory = ModelDir(plan.model_dir)
    return directory.has_weights() or directory.latest_state.exists()


def _model_directory(experiment: BaseExperiment, plan: RunPlan) -> None:
    ModelDir(plan.model_dir).check_ours()


def _epochs(experiment: BaseExperiment, plan: RunPlan) -> None:
    if (start := experiment.transfer.start_epoch) >= experiment.train.epochs:
        raise SubtoolsError(f"transfer.start_epoch is {start}, so train.epochs must be more than that")


def _packages(experiment: BaseExperiment, plan: RunPlan) -> None:
    if experiment.train.tensorboard:
        require("train.tensorboard", "tensorboard")


def _runner(experiment: BaseExperiment, plan: RunPlan) -> None:
    if own_submission(plan.cmd) is None and not shutil.which(program := shlex.split(plan.cmd)[0]):
        raise SubtoolsError(f"{program}, which is to run the training, is not on PATH; check cmd.sh")


def _device(experiment: BaseExperiment, plan: RunPlan) -> None:
    submission = own_submission(plan.cmd)
    is_here = submission is not None and submission.engine == "local"
    if plan.will_wait_for_training and is_here and (plan.use_gpu or plan.gpu_id):
        from subtools.nnet.devices import choose_device

        choose_device(plan.use_gpu, max(plan.gpu_id, default=0))
