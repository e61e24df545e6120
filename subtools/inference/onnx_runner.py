"""Running a network's graph with ONNX Runtime."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.inference.embedder import Embedder, Runner
from subtools.system.onnx_session import OnnxSession
from subtools.system.processes import own_cores

INPUT, OUTPUT = "features", "embedding"  # in the graphs that we export


class OnnxEmbedder(Embedder):
    """Runs a graph from features [batch, frames, bins] to embeddings [batch, dim], on the CPU."""

    def __init__(
        self, path: Path, graph: bytes | None = None, threads: int | None = None, *, is_optimized: bool = False
    ) -> None:
        self.threads = threads or own_cores()
        self.session = OnnxSession(path, self.threads, graph, is_optimized=is_optimized)

    @cached_property
    def _unthreaded(self) -> OnnxSession:
        return self.session.with_threads(1)

    def _one_thread_each(self) -> AbstractContextManager[Runner]:
        return nullcontext(partial(run_batch, self._unthreaded))

    def _run(self, pieces: Sequence[Array]) -> Array:
        return run_batch(self.session, pieces)


def run_batch(session: Callable[[Array], Array], pieces: Sequence[Array]) -> Array:
    """For pieces of one length."""
    batch = np.stack(pieces, dtype=np.float32)
    vectors = session(batch)
    vectors[~np.isfinite(batch).all((1, 2))] = np.nan  # a fused ReLU turns NaN into zero
    return vectors
