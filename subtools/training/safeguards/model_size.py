"""Refusing a model that is too large for the machine, before its weights have filled the memory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from subtools.errors import SubtoolsError
from subtools.system.memory import memory_limit

T = TypeVar("T")

_SMALL = 2**28  # bytes of weights, up to which a model is built without being measured first
_SMALL_TENSORS, _MOST_TENSORS = 2_000, 20_000  # ResNet293 has about 900
_COPIES = 3  # of the weights: themselves, and at least two more for gradients, optimiser and checkpoint


class _Exceeded(BaseException):
    """Stops the building of a model. It is no Exception, so that no library takes it for a fault of its own."""


def built_if_it_fits(build: Callable[[torch.device], T], device: torch.device, remedy: str) -> T:
    """`build(device)`, which makes a model. It may be called again, so it must seed the random numbers itself.

    As soon as the model turns out to be large, it is measured on torch's meta device, where tensors take no memory.
    """
    with suppress(_Exceeded), _weights_within(_SMALL, _SMALL_TENSORS):
        return build(device)
    room = memory_limit() // _COPIES
    try:
        # A user's own network may compute with real values as it is built, and then cannot be measured.
        with suppress(Exception), _no_logging(), torch.device("meta"), _weights_within(room, _MOST_TENSORS):
            build(torch.device("meta"))
        with _weights_within(room, _MOST_TENSORS):
            return build(device)
    except _Exceeded as excess:
        raise SubtoolsError(f"the model has {excess}; {remedy}") from None


@contextmanager
def _weights_within(most_bytes: int, most_tensors: int) -> Iterator[None]:
    """Count the weights that modules are given, and stop at a large one before it is filled with numbers."""
    seen: set[nn.Parameter] = set()
    size = 0

    def check(more: int) -> None:
        if size + more > most_bytes:
            raise _Exceeded(f"more than the {most_bytes / 2**30:.1f} GiB of weights that the memory here can train")
        if len(seen) > most_tensors:
            raise _Exceeded(f"more than the limit of {most_tensors:,} weight tensors")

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

    with nn.modules.module.register_module_parameter_registration_hook(count), WatchAllocations():
        yield


@contextmanager
def _no_logging() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
