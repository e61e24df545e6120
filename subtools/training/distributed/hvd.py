"""A group over Horovod."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from subtools.system.installation import missing_horovod
from subtools.system.ranks import Place
from subtools.training.group import Group, Replica, T, lost_contact, replace_norms

try:
    import horovod.torch as hvd
    from horovod.common.exceptions import HorovodInternalError
    from horovod.torch.mpi_ops import allreduce_async_  # absent if it was built against another torch
except ImportError as error:
    raise missing_horovod(error) from error


class _HorovodReplica(Replica):
    """Sends each gradient as it is ready. Horovod's own optimiser wrapper takes a real step to broadcast its state."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self._names: dict[Tensor, str] = {
            weight: name for name, weight in module.named_parameters() if weight.requires_grad
        }
        self._sent: dict[Tensor, int] | None = None
        for weight in self._names:
            weight.register_post_accumulate_grad_hook(self._send)

    def _send(self, weight: Tensor) -> None:
        if self._sent is not None:
            gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            self._sent[weight] = allreduce_async_(gradient.contiguous(), name=self._names[weight], op=hvd.Average)

    @contextmanager
    def passes(self, *, last: bool) -> Iterator[None]:
        self._sent = {} if last else None
        yield
        if self._sent is None:
            return
        for weight in self._names:
            if weight not in self._sent:  # another rank may have used it
                self._send(weight)
        for weight, handle in self._sent.items():
            mean = hvd.synchronize(handle)
            if weight.grad is not None:
                weight.grad.copy_(mean)
            elif mean.any():
                weight.grad = torch.empty_like(weight).copy_(mean)


class HorovodGroup(Group):
    """The group of Horovod, which `connected` sets up."""

    def add(self, tensor: Tensor) -> Tensor:
        return hvd.allreduce_(tensor, op=hvd.Sum, name=f"sum.{tensor.device.type}.{tensor.numel()}")

    def gather(self, value: T) -> list[T]:
        return hvd.allgather_object(value, name="gather")

    def share(self, value: T) -> T:
        return hvd.broadcast_object(value, name="share")

    def replicate(self, module: nn.Module, *, skips_weights: bool) -> Replica:
        return _HorovodReplica(module)

    def synchronize_norms(self, model: nn.Module) -> None:
        replace_norms(model, hvd.SyncBatchNorm)


@contextmanager
def connected(place: Place, device: torch.device) -> Iterator[Group]:
    os.environ.setdefault("HOROVOD_LOG_LEVEL", "fatal")  # its errors also come as exceptions
    try:
        hvd.init()
        group = HorovodGroup(place)
        yield group
        group.any(False)
    except HorovodInternalError as error:
        raise lost_contact(error) from error
    finally:
        hvd.shutdown()
