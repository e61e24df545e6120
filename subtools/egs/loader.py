"""Batches in an order that depends only on the seed, the epoch and the number of ranks, from any step on."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from subtools.arrays import Array
from subtools.egs import shared_memory
from subtools.egs.sampling import BatchSource, Examples, Plan, Reader, TableSource
from subtools.egs.settings import BatchSettings
from subtools.egs.workers import Workers
from subtools.errors import SubtoolsError, counted
from subtools.system.processes import core_count
from subtools.system.ranks import Place

log = logging.getLogger(__name__)

_MOST_WORKERS = {False: 8, True: 32}  # by default, for cheap and for costly examples; each holds a batch or more


class Batch(NamedTuple):
    """One rank's examples for one forward pass: their ids, and tensors whose first axis is the example."""

    keys: list[str]
    tensors: dict[str, torch.Tensor]
    others: int = 0  # the examples that the other ranks have at this step
    replaced: Sequence[tuple[str, str]] = ()  # for each example that stands in for a bad one: what was bad, and why
    part: str = ""  # in a multi-task run, the name of its task
    texts: Mapping[str, list[Any]] = {}  # what the examples have that is no number, such as captions
    computing: float = 0.0  # the seconds that `Loader`'s `compute` took, which were no wait for data


# From the tensors that were loaded, now on the device, and the `texts`, to the tensors that the task wants.
Compute = Callable[[Mapping[str, torch.Tensor], Mapping[str, list[Any]]], dict[str, torch.Tensor]]


class Batches(Protocol):
    """What the trainer asks of a loader."""

    count: int  # examples in an epoch, over all ranks

    def __len__(self) -> int: ...

    def batches(self, epoch: int = 0, start: int = 0) -> Generator[Batch, None, None]: ...


class Loader:
    """Gives one rank's batches on its device: `for batch in loader.batches(epoch)`.

    Each rank gets its part of a joined batch, so all take the same number of steps. For `training`, batches are
    shuffled and the last never holds one example, which batch norm cannot take. Workers start with the first pass,
    and stay until `close`, or until the loader is dropped.
    """

    # Whether to replace a table's unreadable examples. A caller that sets it must count `Batch.replaced`.
    stand_ins = False

    def __init__(
        self,
        examples: Examples | BatchSource,
        settings: BatchSettings,
        seed: int,
        device: torch.device,
        *,
        training: bool,
        place: Place | None = None,
        compute: Compute | None = None,
    ) -> None:
        self._compute = compute
        self._source = examples if isinstance(examples, BatchSource) else TableSource(examples)
        self._settings, self._seed, self._device, self._place = settings, seed, device, place or Place()
        self._shuffle, ranks = training and settings.shuffle, self._place.size
        count, size = len(examples), settings.batch_size * ranks
        least = min(2, settings.batch_size) * ranks
        if training and count < least:
            raise SubtoolsError(f"{counted(count, 'example')} are too few for {ranks} processes, which need {least}")
        if training and count < size:
            log.warning("there are only %d examples, so a batch has that many and not %d", count, size)
        self._edges = np.append(np.arange(0, count, size), count)
        left = count % size if count > size else 0
        if training and left and settings.drop_last:
            self._edges = self._edges[:-1]
        elif training and 0 < left < least:
            self._edges = np.delete(self._edges, -2)
        self.count = int(self._edges[-1])  # examples in an epoch, over all ranks
        self._workers: Workers | None = None
        self._passes = 0

    def __len__(self) -> int:
        return len(self._edges) - 1

    def batches(self, epoch: int = 0, start: int = 0) -> Generator[Batch, None, None]:
        place = self._place
        plan = Plan(self._edges, place.rank, place.size, self._seed, epoch, self._shuffle, self.stand_ins)
        steps = (start + np.flatnonzero(plan.sizes()[start:])).tolist()  # validation may have no last batch for a rank
        for batch in self._loaded(plan, steps):
            tensors = {name: x.to(self._device, non_blocking=True) for name, x in batch.tensors.items()}
            if self._compute:
                started = time.perf_counter()
                tensors = self._compute(tensors, batch.texts)
                batch = batch._replace(texts={}, computing=time.perf_counter() - started)
            yield batch._replace(tensors=tensors)

    def close(self) -> None:
        """End the workers. A later pass starts new ones."""
        if self._workers:
            self._workers.close()
        self._workers = None

    def _loaded(self, plan: Plan, steps: list[int]) -> Iterator[Batch]:
        settings, count = self._settings, self._worker_count()
        pins = self._device.type == "cuda" and settings.pin_memory is not False
        if not count:
            read = self._source.reader(plan)
            for batch, arrays in (_read_batch(read, plan, step) for step in steps):
                tensors = {name: torch.from_numpy(np.asarray(array)) for name, array in arrays.items()}
                yield batch._replace(tensors={name: x.pin_memory() if pins else x for name, x in tensors.items()})
            return
        if not self._workers:  # Horovod's transports do not all survive a fork
            load, finish = _WorkerReader(self._source, plan), partial(_received, self._device if pins else None)
            self._workers = Workers(load, count, finish, may_fork=self._place.launcher != "horovod")
        self._passes += 1
        workers, this_pass = self._workers, (self._passes, plan.epoch, plan.stand_ins)
        requests = (workers.submit(self._source.worker_of(step, count), *this_pass, step) for step in steps)
        ahead = deque(islice(requests, max(count, settings.max_prefetch) if settings.use_fast_loader else count))
        while ahead:
            wait = ahead.popleft()
            try:
                batch = wait()
            except BaseException:
                self.close()  # a worker may be dead or stuck
                raise
            ahead.extend(islice(requests, 1))
            yield batch

    def _worker_count(self) -> int:
        wanted = self._settings.num_workers
        if wanted is None:
            cores = max(1, core_count() // self._place.local_size)
            # On the CPU, workers take cores from training, which pays only if examples cost real work.
            on_cpu = -(-cores // 4) if self._source.is_costly else 0
            wanted = min(_MOST_WORKERS[self._source.is_costly], on_cpu if self._device.type == "cpu" else cores - 1)
        return self._source.fitting_workers(max(0, min(wanted, len(self) - 1)))


class _WorkerReader:
    """Loads the batches that one worker is asked for. Each pass over the data gets a new reader."""

    def __init__(self, source: BatchSource, plan: Plan) -> None:
        self._source, self._plan, self._pass, self._sender = source, plan, 0, shared_memory.Sender()

    def __call__(self, number: int, epoch: int, stand_ins: bool, step: int) -> tuple[Batch, shared_memory.Parcel]:
        if number != self._pass:
            torch.set_num_threads(1)  # the trainer's threads do not survive a fork
            self._plan = self._plan._replace(epoch=epoch, stand_ins=stand_ins)
            self._read, self._pass = self._source.reader(self._plan), number
        batch, arrays = _read_batch(self._read, self._plan, step)
        return batch, self._sender.pack(arrays)


def _read_batch(read: Reader, plan: Plan, step: int) -> tuple[Batch, dict[str, Array]]:
    """Read a step's batch. Its arrays come separately, still to be made into tensors."""
    keys, arrays, replaced = read(step)
    texts = {name: array.tolist() for name, array in arrays.items() if array.dtype == object}
    others = int(plan.edges[step + 1] - plan.edges[step]) - len(keys)
    return Batch(keys, {}, others, replaced, texts=texts), {name: arrays[name] for name in arrays if name not in texts}


def _received(pinned_for: torch.device | None, sent: tuple[Batch, shared_memory.Parcel]) -> Batch:
    batch, parcel = sent
    # Without the device, another thread than the main one would take memory on GPU 0.
    with torch.cuda.device(pinned_for) if pinned_for else nullcontext():
        return batch._replace(tensors=shared_memory.unpack(parcel, pinned=pinned_for is not None))
