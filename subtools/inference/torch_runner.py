"""Running an embedding network with torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from subtools.arrays import Array
from subtools.inference.embedder import Embedder, Runner
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.tf32 import exact_float32
from subtools.system.threads import polite_openmp

_GPU_BATCH = 40000  # frames, at most
_MEMORY_SHARE = 0.5  # of what is free on the GPU; the rest is for other jobs, and for what the estimate misses
_PROBE = (999, 1000)  # the lengths of the batch whose memory is measured


class TorchEmbedder(Embedder):
    """Runs a network in eval mode on its own device: in padded batches on a GPU, and piece by piece on a CPU."""

    def __init__(self, network: EmbeddingNet, position: str, *, thread_safe: bool = False) -> None:
        self._network, self._position, self._device = network, position, next(network.parameters()).device
        self._is_sized = False
        if self._device.type != "cpu" and network.takes_padding:
            self.batch_frames = _GPU_BATCH
        if self._device.type == "cpu" and thread_safe:
            self.threads = torch.get_num_threads()

    @contextmanager
    def _one_thread_each(self) -> Iterator[Runner]:
        def run(pieces: Sequence[Array]) -> Array:
            if torch.get_num_threads() > 1:
                torch.set_num_threads(1)
            return self._run(pieces)

        usual = torch.get_num_threads()
        try:
            yield run
        finally:
            torch.set_num_threads(usual)  # a thread's choice is also the default for those that start later

    def _run(self, pieces: Sequence[Array]) -> Array:
        """A batch that is too large for the GPU runs in halves, and later ones are formed smaller."""
        if len(pieces) == 1 or self._device.type == "cpu":
            return self._forward(pieces)
        frames = len(pieces) * len(pieces[-1])
        try:
            if not self._is_sized:
                self._is_sized, self.batch_frames = True, min(self.batch_frames, self._fitting_frames(pieces[0]))
            if frames <= self.batch_frames:
                return self._forward(pieces)
        except torch.OutOfMemoryError:  # its tensors are freed only after this block
            self.batch_frames = max(min(self.batch_frames, frames) // 2, 1)
        half = len(pieces) // 2
        return np.concatenate([self._run(pieces[:half]), self._run(pieces[half:])])

    def _fitting_frames(self, like: Array) -> int:
        """How many frames the GPU has room for, by the memory that this network takes for a small batch."""
        gpu, device = torch.get_device_module(self._device), self._device
        gpu.reset_peak_memory_stats(device)
        held = gpu.memory_allocated(device)
        self._forward([np.zeros((length, like.shape[1]), np.float32) for length in _PROBE])
        per_frame = (gpu.max_memory_allocated(device) - held) / sum(_PROBE)
        free = gpu.mem_get_info(device)[0] + gpu.memory_reserved(device) - gpu.memory_allocated(device)
        return max(int(_MEMORY_SHARE * free / per_frame), 1)

    @torch.no_grad()
    def _forward(self, pieces: Sequence[Array]) -> Array:
        lengths = [len(piece) for piece in pieces]
        batch = np.zeros((len(pieces), max(lengths), pieces[0].shape[1]), np.float32)
        for row, piece in zip(batch, pieces, strict=True):
            row[: len(piece)] = piece
        padded = lengths if min(lengths) < max(lengths) else None
        with polite_openmp() if self._device.type == "cpu" else exact_float32():
            vectors = self._network(torch.from_numpy(batch).to(self._device), self._position, padded).cpu().numpy()
        vectors[~np.isfinite(batch).all((1, 2))] = np.nan  # oneDNN's fused ReLU turns NaN into zero
        return vectors
