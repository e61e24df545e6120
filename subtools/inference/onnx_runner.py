"""Running an exported network with ONNX Runtime."""

from collections.abc import Sequence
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

    def __init__(self, graph: Path) -> None:
        self.threads = own_cores()
        self.session = OnnxSession(graph, self.threads)

    @cached_property
    def _unthreaded(self) -> OnnxSession:
        return self.session.with_threads(1)

    def _one_thread_each(self) -> AbstractContextManager[Runner]:
        return nullcontext(partial(self._run, session=self._unthreaded))

    def _run(self, pieces: Sequence[Array], session: OnnxSession | None = None) -> Array:
        return (session or self.session)(np.stack(pieces))
