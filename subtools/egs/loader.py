"""Batches in an order that depends only on the seed and the epoch, from any step on."""

import logging
import signal
from collections.abc import Generator
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from subtools.egs.settings import LoaderSettings
from subtools.errors import SubtoolsError
from subtools.jobs.processes import core_count, end_with_parent
from subtools.kaldi.matrices import Array

log = logging.getLogger(__name__)


class Examples(Protocol):
    is_costly: bool

    def __len__(self) -> int: ...

    def batch(self, rows: Array, epoch: int) -> tuple[list[str], dict[str, Array]]: ...


class Batch(NamedTuple):
    keys: list[str]
    tensors: dict[str, torch.Tensor]


class Loader:
    """For `training`, batches are shuffled and never hold one example, which batch norm cannot take."""

    def __init__(
        self, examples: Examples, settings: LoaderSettings, seed: int, device: torch.device, *, training: bool
    ) -> None:
        self._examples, self._settings, self._seed, self._device = examples, settings, seed, device
        self._shuffle = training and settings.shuffle
        count, size = len(examples), settings.batch_size
        if training and count < size:
            log.warning("there are only %d examples, so a batch has that many and not %d", count, size)
        self._edges = np.append(np.arange(0, count, size), count)
        left = count % size if count > size else 0
        if training and left and settings.drop_last:
            self._edges = self._edges[:-1]
        elif training and left == 1:
            self._edges = np.delete(self._edges, -2)

    def __len__(self) -> int:
        return len(self._edges) - 1

    def batches(self, epoch: int = 0, start: int = 0, stop: int | None = None) -> Generator[Batch, None, None]:
        settings, on_gpu = self._settings, self._device.type == "cuda"
        count = len(self._examples)
        order = np.random.default_rng([self._seed, epoch]).permutation(count) if self._shuffle else np.arange(count)
        edges = self._edges[start : None if stop is None else stop + 1]
        # On the CPU, workers take cores from training, which pays only if examples cost real work.
        usual = min(8, core_count() - 1) if on_gpu else min(8, -(-core_count() // 4)) * self._examples.is_costly
        workers = usual if settings.num_workers is None else settings.num_workers
        workers = min(workers, len(edges) - 2) if len(edges) > 2 else 0
        loader: torch.utils.data.DataLoader[Any] = torch.utils.data.DataLoader(
            _Epoch(self._examples, epoch, order, edges),
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=workers,
            prefetch_factor=(-(-settings.max_prefetch // workers) if settings.use_fast_loader else 1)
            if workers
            else None,
            pin_memory=on_gpu and settings.pin_memory is not False,
            worker_init_fn=_start_worker,
            generator=torch.Generator(),  # or the loader would draw from the generator that dropout uses
        )
        for item in loader:
            if isinstance(item, SubtoolsError):
                raise item
            yield Batch(item.keys, {name: x.to(self._device, non_blocking=True) for name, x in item.tensors.items()})


class _Epoch(torch.utils.data.Dataset[Batch | SubtoolsError]):
    def __init__(self, examples: Examples, epoch: int, order: Array, edges: Array) -> None:
        self._examples, self._epoch, self._order, self._edges = examples, epoch, order, edges

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: int) -> Batch | SubtoolsError:
        try:
            keys, arrays = self._examples.batch(self._order[self._edges[index] : self._edges[index + 1]], self._epoch)
        except SubtoolsError as error:
            return error  # raised in a worker, it would come back inside a traceback
        return Batch(keys, {name: torch.from_numpy(array) for name, array in arrays.items()})


def _unchanged(item: Any) -> Any:
    return item


def _start_worker(_: int) -> None:
    # Ctrl-C and schedulers signal every process. The trainer must still get the batch that it is waiting for.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    end_with_parent(signal.SIGKILL)
