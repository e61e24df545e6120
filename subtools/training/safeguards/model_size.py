"""Refusing a model that is too large for the machine, before its weights have filled the memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from subtools.errors import SubtoolsError
from subtools.system.memory import memory_limit

_MOST_TENSORS = 20_000  # ResNet293 has about 900
_COPIES = 3  # of the weights: themselves, and at least two more for gradients, optimiser and checkpoint


class _Exceeded(BaseException):
    """Stops the building of a model. It is no Exception, so that no library takes it for a fault of its own."""


@contextmanager
def trainable_size(remedy: str) -> Iterator[None]:
    """Count the weights that are built in the block, and stop at one too many before it is filled with numbers."""
    seen: set[nn.Parameter] = set()
    size, room = 0, memory_limit() // _COPIES

    def check(more: int) -> None:
        if size + more > room:
            raise _Exceeded(f"more than the {room / 2**30:.1f} GiB of weights that the memory here can train")
        if len(seen) > _MOST_TENSORS:
            raise _Exceeded(f"more than the limit of {_MOST_TENSORS:,} weight tensors")

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        nonlocal size
        if weight not in seen and not nn.parameter.is_lazy(weight):
            seen.add(weight)
            check(weight.nbytes)
            size += weight.nbytes

    class WatchAllocations(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = function(*args, **kwargs or {})
            if function is torch.empty:  # which takes no memory until it is written to
                check(result.nbytes)
            return result

    try:
        with nn.modules.module.register_module_parameter_registration_hook(count), WatchAllocations():
            yield
    except _Exceeded as excess:
        raise SubtoolsError(f"the model has {excess}; {remedy}") from None
