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

_GPU_BATCH = 40000  # frames


class TorchEmbedder(Embedder):
    """Runs a network in eval mode on its own device: in padded batches on a GPU, and piece by piece on a CPU."""

    def __init__(self, network: EmbeddingNet, position: str, *, thread_safe: bool = False) -> None:
        self._network, self._position, self._device = network, position, next(network.parameters()).device
        if self._device.type == "cuda" and network.takes_padding:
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

    @torch.no_grad()
    def _run(self, pieces: Sequence[Array]) -> Array:
        lengths = [len(piece) for piece in pieces]
        batch = np.zeros((len(pieces), max(lengths), pieces[0].shape[1]), np.float32)
        for row, piece in zip(batch, pieces, strict=True):
            row[: len(piece)] = piece
        padded = lengths if min(lengths) < max(lengths) else None
        with exact_float32() if self._device.type == "cuda" else polite_openmp():
            vectors = self._network(torch.from_numpy(batch).to(self._device), self._position, padded).cpu().numpy()
        vectors[~np.isfinite(batch).all((1, 2))] = np.nan  # oneDNN's fused ReLU turns NaN into zero
        return vectors
