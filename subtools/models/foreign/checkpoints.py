"""Reading other toolkits' torch files without running code, and measuring their networks."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from subtools.errors import SubtoolsError
from subtools.models import weights
from subtools.system.installation import require

# What is pickled beside the tensors, and never needed.
_HARMLESS = (
    # by pyannote
    "torch.torch_version.TorchVersion",
    "pyannote.audio.core.task.Specifications",
    "pyannote.audio.core.task.Problem",
    "pyannote.audio.core.task.Resolution",
    # by AuxiliaryASR: the schedule of an old torch holds a method of its own, and so the whole optimiser
    "builtins.getattr",
    "builtins.dict",
    "torch.optim.lr_scheduler.OneCycleLR",
    "torch.optim.adamw.AdamW",
)


class _StandIn:
    """Takes the place of a pickled object, and does nothing."""

    def __init__(self, *arguments: object) -> None:
        pass


def load_checkpoint(path: Path) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        require(f"reading {path}", "safetensors")
        import safetensors.torch

        try:
            return safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            raise SubtoolsError(f"{path} is damaged or cut short ({error})") from error
    stand_ins: list[Any] = [(_StandIn, name) for name in _HARMLESS]
    stand_ins.append((lambda *_: {}, "collections.defaultdict"))  # torch puts items only into a plain dict
    with torch.serialization.safe_globals(stand_ins):
        return weights.load(path)


def tensors_in(checkpoint: dict[str, Any], path: Path) -> weights.Weights:
    """A checkpoint's tensors, whether bare or beside a trainer's other state, and without DataParallel's prefix."""
    inner = (checkpoint[name] for name in ("state_dict", "model") if isinstance(checkpoint.get(name), dict))
    found = next(inner, checkpoint)
    if not found or not all(isinstance(value, Tensor) for value in found.values()):
        raise SubtoolsError(f"{path} does not hold a network's weights")
    return {str(name).removeprefix("module."): value for name, value in found.items()}


def count_numbered(tensors: weights.Weights, prefix: str) -> int:
    """How many modules are called `prefix` and a number, such as the blocks `layer1.0` to `layer1.2` of `layer1.`."""
    numbered = re.compile(rf"{re.escape(prefix)}(\d+)\.")
    return len({match[1] for name in tensors if (match := numbered.match(name))})


def renamed(
    tensors: weights.Weights, rules: Mapping[str, str], left_out: tuple[str, ...] = ()
) -> dict[str, str | None]:
    """Our name for each tensor, after each regular expression of `rules` in turn; None if it starts with `left_out`."""
    names: dict[str, str | None] = dict.fromkeys(tensors)
    for theirs in tensors:
        if not theirs.startswith(left_out):
            ours = theirs
            for pattern, replacement in rules.items():
                ours = re.sub(pattern, replacement, ours)
            names[theirs] = ours
    return names
