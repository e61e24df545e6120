"""The processes that train together. As written here, a group of one; DDP and Horovod fill in the communication."""

import logging
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from subtools.errors import SubtoolsError, describe
from subtools.system.ranks import Place

log = logging.getLogger(__name__)

T = TypeVar("T")


class Replica:
    """One process's copy of a model."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self.forward = forward

    def passes(self, *, last: bool) -> AbstractContextManager[None]:
        """Holds a forward and a backward pass. After a step's `last`, gradients are the means over the group."""
        return nullcontext()


class Group:
    """The processes that train one model, and the ways in which they exchange values.

    `rendezvous.joined` gives one. Every process must make the same calls on it, in the same order.
    """

    def __init__(self, place: Place | None = None) -> None:
        self.place = place or Place()
        self.rank, self.size = self.place.rank, self.place.size

    def add(self, tensor: Tensor) -> Tensor:
        """The sum over all processes."""
        return tensor

    def gather(self, value: T) -> list[T]:
        """Each process's value, by rank."""
        return [value]

    def concatenate(self, items: list[T]) -> list[T]:
        """The items of all processes, by rank."""
        return [item for rank in self.gather(items) for item in rank]

    def share(self, value: T) -> T:
        """The value of rank 0."""
        return value

    def replicate(self, module: nn.Module, *, skips_weights: bool) -> Replica:
        """Wrap `module` so that its gradients are averaged over the processes."""
        return Replica(module)

    def synchronize_norms(self, model: nn.Module) -> None:
        """Make batch norm use the batches of all processes. This works only on GPUs."""

    def join_rows(self, rows: Tensor) -> Tensor:
        """The rows of all processes, for a loss that every process takes over all of them.

        Gradients reach only its own rows, magnified so that the trainer's mean over the processes is exact.
        """
        counts = self.gather(len(rows))
        own = slice(sum(counts[: self.rank]), sum(counts[: self.rank + 1]))
        joined = rows.new_zeros(sum(counts), *rows.shape[1:])
        joined[own] = rows.detach()
        joined = self.add(joined)
        joined[own] += (rows - rows.detach()) * (sum(counts) / len(rows))
        return joined

    def any(self, *flags: int) -> list[bool]:
        """For each flag, whether some process has raised it."""
        raised = [bool(flag) for flag in flags]
        return raised if self.size == 1 else self.add(torch.tensor(raised).float()).bool().tolist()

    def on_first(self, action: Callable[[], object]) -> None:
        """Rank 0 acts, and the others wait for it. If it fails, all end."""
        failure = None
        if self.rank == 0:
            try:
                action()
            except (SubtoolsError, OSError) as error:
                failure = error
        self.end_if_failed(failure)

    def end_if_failed(self, failure: Exception | None) -> None:
        """End all processes if any has a `failure`. Rank 0 logs the first one."""
        if failure and self.size == 1:
            raise failure
        if self.any(failure is not None)[0]:
            messages = self.gather(failure and describe(failure))
            if self.rank == 0:
                rank, message = next((rank, text) for rank, text in enumerate(messages) if text)
                log.error("%s", f"on rank {rank}: {message}" if rank else message)
            self.any(False)  # a launcher kills the rest when one ends, so none ends before that is said
            raise SystemExit(1)


def replace_norms(model: nn.Module, kind: Callable[[int], nn.Module]) -> None:
    """Put a `kind(channels)` in the place of each batch norm, with its tensors, settings, mode and hooks.

    A norm that some ranks may skip in a step sets `is_optional`, and stays: the others would wait for them for ever.
    """
    for name, norm in list(model.named_modules(remove_duplicate=False)):
        if getattr(norm, "is_optional", False):
            continue
        if type(norm).forward is nn.BatchNorm1d.forward:  # which 2-D and 3-D share; a subclass's own would be lost
            twin = kind(cast(int, norm.num_features))
            vars(twin).update(vars(norm))
            model.set_submodule(name, twin)


def lost_contact(error: Exception) -> SubtoolsError:
    """One line from a long error of Gloo, NCCL or Horovod."""
    first_line = str(error).strip().partition("\n")[0]
    cause = first_line.rpartition("] ")[2].partition(". ")[0][:200]
    if last := re.search(r"Last error:\s*(\S.*)", str(error)):  # NCCL gives the true cause only here
        cause += f". Last error: {last[1].strip()[:300]}"
    return SubtoolsError(f"lost contact with another training process ({cause}); the same command resumes")
