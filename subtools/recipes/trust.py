"""What in the record of a run could make `repeat-run` run someone else's code.

A record may have come with a stranger's folder. So the lists here name what is harmless, and all else needs consent.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from subtools.recipes.new_recipe import is_unedited_copy, recipe_names
from subtools.settings import flattened, parse_overrides, read_yaml
from subtools.system.installation import bundled

_TOOLS = ("train", "test-model")  # those that leave records
_OPTIONS = {
    *("config", "set", "stage", "stop-stage", "endstage", "train-stage", "force-clear", "run-lr-finder", "sleep"),
    *("nj", "nproc", "use-gpu", "gpu-id", "multi-gpu-solution", "benchmark", "max-bad", "json"),
    *("corpus", "work-dir", "model-dir", "model", "noise", "rirs", "musan", "rirs-noises", "test-sets", "encoding"),
    *("trials", "backend", "epoch", "position", "source", "unrecorded", "detect-speech", "batch-size"),
    *("videos", "test-set", "tasks", "segmentation", "tune"),
}
_OPTION_VALUES = {("cmd", "local"), ("allow-pipes", "false"), ("trust-blueprint", "false")}
_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NVIDIA_TF32_OVERRIDE")
_QUEUE_CONFS = ("slurm.conf", "sge.conf", "queue.conf")


def our_recipe(script: Path) -> Path | None:
    """The path by which to run a bundled recipe, or an unedited copy of one. None for any other script.

    The path has no links, as a recipe finds the scripts that it sources from the path by which it is run.
    """
    script = script.resolve()
    is_bundled = script in [(bundled("egs") / name / "run.sh").resolve() for name in recipe_names()]
    return script if is_bundled or (script.name == "run.sh" and is_unedited_copy(script.parent)) else None


def risks(command: Sequence[str], directory: Path, environment: Mapping[str, str], experiment: Path) -> Iterator[str]:
    """A phrase for each part of a recorded run that is not known to run only our code."""
    program, target, *words = command
    if not (our_recipe(directory / target) if program == "bash" else program == "subtools" and target in _TOOLS):
        yield f"`{program} {target}` is not train, test-model or an unedited recipe of subtools"
    for name, value in environment.items():
        if name not in _VARIABLES and os.environ.get(name) != value:
            yield f"it sets {name}={value}"
    overrides = []
    for name, value in _options(words):
        if name == "set":
            overrides.append(value)
        elif name not in _OPTIONS and (name, value) not in _OPTION_VALUES:
            yield f"it gives --{name} {value}".rstrip()
    for word in words:
        if "|" in word or "=--" in word:  # a recipe would hand the second on as an option
            yield f"{word} may be taken as a command"
    if program == "bash" and re.fullmatch("--[^=]*", command[-1]):
        yield f"{command[-1]} lacks its value, and would swallow the new --work-dir"
    for settings in (read_yaml(experiment), parse_overrides(dict, overrides)):
        for name, value in flattened(settings).items():
            if value and (name == "base" or name.endswith("blueprint") or re.search(r".\||\|.", str(value))):
                yield f"its setting {name} is {value}"
    for name in _QUEUE_CONFS:  # they name the program that submits jobs
        theirs, ours = directory / "conf" / name, bundled("conf") / name
        if theirs.is_file() and not (ours.is_file() and ours.read_bytes() == theirs.read_bytes()):
            yield f"it may submit jobs as {theirs} says"


def _options(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option's name, with its value or else the next word."""
    for word, following in pairwise([*words, ""]):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            yield name.replace("_", "-"), value if equals else following
