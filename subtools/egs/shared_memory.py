"""Passing a batch's arrays from a worker to the trainer, through shared memory that is used again and again.

New shared memory for each tensor, as torch would take, costs more in page faults than reading the audio does.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from subtools.arrays import Array
from subtools.egs.padding import Padded

_ALIGNMENT = 64  # bytes. The first so many of a block are kept for its flag, which is 1 until the trainer has copied it
_SPARE = 1.25  # batches differ in size, and a block should fit the next ones too


class Parcel(NamedTuple):
    block: torch.Tensor  # of bytes
    places: dict[str, tuple[int, tuple[int, ...], str]]  # each array's offset, shape and type

    def array(self, name: str) -> Array:
        offset, shape, dtype = self.places[name]
        return np.ndarray(shape, dtype, self.block.numpy(), offset)


class Sender:
    """A worker's blocks of shared memory."""

    def __init__(self) -> None:
        self._blocks: list[torch.Tensor] = []

    def pack(self, arrays: Mapping[str, Array | Padded]) -> Parcel:
        places, size = {}, _ALIGNMENT
        for name, array in arrays.items():
            places[name] = size, array.shape, array.dtype.str
            size += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        parcel = Parcel(self._free_block(size), places)
        for name, array in arrays.items():
            if isinstance(array, Padded):
                array.write(parcel.array(name))
            else:
                parcel.array(name)[...] = array
        return parcel

    def _free_block(self, size: int) -> torch.Tensor:
        self._blocks = [block for block in self._blocks if len(block) >= size or block[0]]
        block = next((block for block in self._blocks if len(block) >= size and not block[0]), None)
        if block is None:  # it moves to shared memory when it is first sent
            self._blocks.append(block := torch.empty(int(_SPARE * size), dtype=torch.uint8))
        block[0] = 1
        return block


def unpack(parcel: Parcel, *, pinned: bool) -> dict[str, torch.Tensor]:
    """Copy the arrays out, perhaps to page-locked memory, and give the block back to its worker."""
    views = {name: parcel.array(name) for name in parcel.places}
    tensors = {name: torch.empty_like(torch.from_numpy(view), pin_memory=pinned) for name, view in views.items()}
    for name, view in views.items():
        tensors[name].numpy()[...] = view  # by numpy, since torch would start a team of threads for this thread
    parcel.block[0] = 0
    return tensors
