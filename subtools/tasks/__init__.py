"""What each kind of recipe adds to the engine. A task's package is imported only when an experiment names it.

Each has `experiment.Experiment`, which imports no torch, and `training.TaskRun`.
"""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from subtools.errors import SubtoolsError, suggestion
from subtools.system.installation import EXTRAS, require

if TYPE_CHECKING:
    from subtools.training.experiment import BaseExperiment
    from subtools.training.preflight import Check
    from subtools.training.runs import Run

TASKS = (
    "speaker",
    "asr",
    "audio_text",
    "active_speaker",
    "vision_language",
)


def load_any_experiment(
    path: str | None, overrides: Sequence[str], task: str | None = None, *, fetch: bool = False
) -> "BaseExperiment":
    """The experiment of the task that it names. With `task`, that of another is refused.

    A tool that needs the model to start from, or the settings that are inherited from it, asks to `fetch` that model.
    """
    from subtools.training.experiment import BaseExperiment  # the data tools start without it

    tree, source = BaseExperiment.read_tree(path, overrides)
    name = str(tree.get("task", task or "speaker"))
    if name not in TASKS:
        raise SubtoolsError(f"{source}: unknown task {name}; {suggestion(name, TASKS)}")
    if task and name != task:
        raise SubtoolsError(f"{source} is an experiment of the task {name}, and this tool is for {task}")
    experiment = importlib.import_module(f"subtools.tasks.{name}.experiment").Experiment.load(path, overrides)
    if fetch and (awaited := getattr(experiment, "awaited_model", None)):  # of a task that has published models
        importlib.import_module(f"subtools.tasks.{name}.published").resolve_model(awaited)
        return experiment.load(path, overrides)
    return experiment


def require_extra(task: str) -> None:
    require(f"the task {task}", *EXTRAS.get(task.replace("_", "-"), ()))


def own_checks(experiment: "BaseExperiment") -> "Sequence[Check]":
    """What a task checks before a recipe's first stage: the CHECKS of its module `preflight`, if it has one."""
    name = f"subtools.tasks.{experiment.task}.preflight"
    return importlib.import_module(name).CHECKS if importlib.util.find_spec(name) else ()


def run_of(experiment: "BaseExperiment", egs: Path) -> "Run":
    require_extra(experiment.task)
    return importlib.import_module(f"subtools.tasks.{experiment.task}.training").TaskRun(egs, experiment)
