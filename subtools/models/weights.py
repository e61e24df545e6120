"""Torch files: saving them whole, loading them without running code, averaging, and transfer between models."""

import io
import logging
import pickle
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from subtools.errors import SubtoolsError, first_few
from subtools.files.atomic import atomic_write
from subtools.kaldi.tables import write_rows
from subtools.models.directory import check_whole

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]


def to_bytes(value: object) -> bytes:
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def from_bytes(data: bytes) -> dict[str, Any]:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def save(value: object, *paths: Path) -> None:
    data = to_bytes(value)  # first, because torch turns a full disk into an error about its zip writer
    for path in paths:
        with atomic_write(path, binary=True, durable=True) as stream:
            stream.write(data)


def load(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise SubtoolsError(f"{path} does not exist")
    check_whole(path)
    try:
        value = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # a damaged file fails in many ways
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            reason = "holds pickled objects, which could run code; only tensors are loaded"
            remedy = "If you trust it, open it with torch.load(weights_only=False), and torch.save its weights alone"
            raise SubtoolsError(f"{path} {reason}. {remedy}") from error
        raise SubtoolsError(f"{path} is damaged, or is not a torch file; restore it from a copy") from error
    if not isinstance(value, dict):
        raise SubtoolsError(f"{path} does not hold named tensors")
    return value


def load_weights(path: Path) -> Weights:
    weights = load(path)
    if not weights or not all(isinstance(value, Tensor) for value in weights.values()):
        raise SubtoolsError(f"{path} does not hold weights alone; give a file such as final.params")
    return weights


def weights_of(model: torch.nn.Module) -> Weights:
    return {name: value.detach().cpu() for name, value in model.state_dict().items()}


def mismatches(wanted: Mapping[str, Tensor], found: Mapping[str, Tensor]) -> dict[str, str]:
    """By name, how `found` differs from `wanted`."""
    faults = dict.fromkeys((name for name in found if name not in wanted), "is unexpected")
    for name, value in wanted.items():
        if name not in found:
            faults[name] = "is missing"
        elif found[name].shape != value.shape:
            faults[name] = f"has the shape {list(found[name].shape)}, not {list(value.shape)}"
    return faults


def _listed(faults: Mapping[str, str]) -> str:
    return first_few([f"{name} {fault}" for name, fault in faults.items()])


def load_into(model: torch.nn.Module, weights: Weights, source: Path) -> None:
    if faults := mismatches(model.state_dict(), weights):
        raise SubtoolsError(f"{source} does not fit the model's settings: {_listed(faults)}")
    model.load_state_dict(weights)


def average(paths: Sequence[Path]) -> Weights:
    """The mean of each tensor, batch norm's statistics included. Counters come from the last file."""
    last = load_weights(paths[-1])
    sums = {name: value.double() for name, value in last.items() if value.is_floating_point()}
    for path in paths[:-1]:
        weights = load_weights(path)
        if faults := mismatches(last, weights):
            raise SubtoolsError(f"{path} and {paths[-1]} are of different networks: they differ in {first_few(faults)}")
        sums = {name: total + weights[name] for name, total in sums.items()}
    return last | {name: (total / len(paths)).to(last[name].dtype) for name, total in sums.items()}


def transfer(target: Weights, source: Weights, on_mismatch: str, origin: Path) -> dict[str, str]:
    """Copy `source` into `target` by name, and return what was done with each name of either."""
    faults = mismatches(target, source)
    if faults and on_mismatch == "error":
        raise SubtoolsError(
            f"{origin} does not fit the model: {_listed(faults)}. Use its model "
            "settings, or set transfer.on_mismatch to skip or partial"
        )
    report = {}
    for name, value in target.items():
        if name not in faults:
            value.copy_(source[name])
            report[name] = "loaded"
        elif on_mismatch == "partial" and name in source and source[name].ndim == value.ndim:
            overlap = tuple(slice(min(sizes)) for sizes in zip(value.shape, source[name].shape, strict=True))
            value[overlap] = source[name][overlap]
            report[name] = f"copied in part: {[part.stop for part in overlap]} of {list(value.shape)}"
        else:
            report[name] = f"skipped: in the source it {faults[name]}"
    if not any(action.startswith(("loaded", "copied")) and target[name].ndim for name, action in report.items()):
        raise SubtoolsError(f"no weight of {origin} fits the model; it is another kind of network")
    return report | {name: "skipped: the new model has no such tensor" for name in source if name not in target}


def tell(report: Mapping[str, str], origin: object, listing: Path) -> None:
    """Log a summary of what `transfer` did, and write each tensor's fate to `listing`."""
    write_rows(listing, report.items())
    counts = Counter(action.partition(":")[0] for action in report.values())
    summary = ", ".join(f"{count} tensors {action}" for action, count in counts.items())
    log.info("from %s: %s. Each is listed in %s", origin, summary, listing)
