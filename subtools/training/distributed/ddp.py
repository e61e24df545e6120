"""A group over torch.distributed, with DistributedDataParallel."""

import os
import secrets
import socket
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from subtools.errors import SubtoolsError
from subtools.files.atomic import write_text
from subtools.files.nfs import wait_for
from subtools.system.ranks import Place
from subtools.training.distributed.heartbeat import heartbeat
from subtools.training.group import Group, Replica, T, lost_contact, replace_norms

_MEETING = timedelta(minutes=10)
_WAITING = timedelta(hours=2)  # for a slow peer; the heartbeat notices a dead one


class _DdpReplica(Replica):
    forward: DistributedDataParallel

    def passes(self, *, last: bool) -> AbstractContextManager[None]:
        return nullcontext() if last else self.forward.no_sync()


class DdpGroup(Group):
    """The group of torch.distributed, which `connected` sets up."""

    def add(self, tensor: Tensor) -> Tensor:
        dist.all_reduce(tensor)
        return tensor

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def share(self, value: T) -> T:
        values = [value]
        dist.broadcast_object_list(values)
        return values[0]

    def replicate(self, module: nn.Module, *, skips_weights: bool) -> Replica:
        # They differ only on axes of length 1, as in a 1x1 convolution, which costs nothing.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        # The updater averages the buffers, where DDP would keep only those of rank 0.
        names = [name for name, _ in module.named_buffers()]
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, names)
        wrapped = DistributedDataParallel(module, find_unused_parameters=skips_weights, gradient_as_bucket_view=True)
        return _DdpReplica(wrapped)

    def synchronize_norms(self, model: nn.Module) -> None:
        replace_norms(model, nn.SyncBatchNorm)


@contextmanager
def connected(place: Place, device: torch.device) -> Iterator[Group]:
    if place.local_size == place.size and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # a laptop's host name need not resolve
    try:
        store = _meet(place)
        # Flags and objects go by Gloo even with GPUs, so that they do not wait for a device.
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=_WAITING, world_size=place.size, rank=place.rank, store=store)
        if place.rendezvous and place.rank == 0:
            place.rendezvous.unlink()
        group = DdpGroup(place)
        with heartbeat(store.clone(), place):
            yield group
            group.any(False)
        # Rank 0 holds the store, which the others' heartbeats used until now. A barrier has no tensor of Python's,
        # which Gloo's thread might free while Python exits, and so abort the process.
        dist.barrier(device_ids=[device.index] if device.type == "cuda" else None)
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
            raise lost_contact(error) from error
        raise
    finally:
        if dist.is_initialized() and device.type == "cpu":  # NCCL would wait for a dead peer
            dist.destroy_process_group()
    if dist.is_initialized():
        dist.destroy_process_group()


def _meet(place: Place) -> dist.Store:
    file = place.rendezvous
    if file is None:
        if absent := [name for name in ("MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
            raise SubtoolsError(f"this is rank {place.rank} of {place.size}, and its launcher has not set {absent[0]}")
        store = next(dist.rendezvous("env://", place.rank, place.size, timeout=_MEETING))[0]
        return dist.PrefixStore(_new_prefix(store, place), store)
    if place.rank == 0:
        alone = place.local_size == place.size
        host = "127.0.0.1" if alone else os.environ.get("MASTER_ADDR") or socket.gethostname()
        listener = socket.create_server((host if alone else "", 0))  # the system picks a free port, and we keep it
        port = listener.getsockname()[1]
        write_text(file, f"{host} {port}\n")
        return dist.TCPStore(host, port, place.size, True, _MEETING, master_listen_fd=listener.detach())
    if not wait_for(file.is_file, file.parent, _MEETING.total_seconds()):
        raise SubtoolsError(f"rank 0 has not written {file}; all machines must share that directory")
    host, number = file.read_text().split()
    return dist.TCPStore(host, int(number), place.size, False, _MEETING)


def _new_prefix(store: dist.Store, place: Place) -> str:
    """A new prefix for keys, which all ranks agree on. After a restart, torchrun's store has old addresses."""
    own, others = secrets.token_hex(8), range(1, place.size)
    if place.rank:
        store.set(f"hello/{place.rank}", own)
        prefix = store.get(f"reply/{own}").decode()
        store.set(f"{prefix}/{place.rank}", "here")
        return prefix
    deadline = time.monotonic() + _MEETING.total_seconds()
    while waiting := [rank for rank in others if not store.check([f"{own}/{rank}"])]:
        if time.monotonic() > deadline:
            raise SubtoolsError(f"rank {waiting[0]} has not started after {_MEETING}")
        for rank in waiting:
            store.set(f"reply/{store.get(f'hello/{rank}').decode()}", own)
        time.sleep(0.05)
    return own
