"""Running an exported network with ONNX Runtime."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError
from subtools.inference.embedder import Embedder, Runner
from subtools.system.installation import require
from subtools.system.processes import own_cores

INPUT, OUTPUT = "features", "embedding"  # in the graphs that we export


class OnnxEmbedder(Embedder):
    """Runs a graph from features [batch, frames, bins] to embeddings [batch, dim], on the CPU."""

    def __init__(self, graph: Path) -> None:
        require("an exported model", "onnxruntime")
        self.threads = own_cores()
        self._path, self._graph = graph, graph.read_bytes()  # kept for the second session, as the file may change
        self._session = self._open(self.threads)

    def _open(self, threads: int) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        try:
            return onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise SubtoolsError(f"ONNX Runtime {onnxruntime.__version__} cannot load {self._path}: {error}") from error

    @cached_property
    def _unthreaded(self) -> Any:
        return self._open(1)

    def _one_thread_each(self) -> AbstractContextManager[Runner]:
        session = self._unthreaded
        return nullcontext(lambda pieces: _embedded(session, np.stack(pieces)))

    def _run(self, pieces: Sequence[Array]) -> Array:
        return self.batch(np.stack(pieces))

    def batch(self, features: Array) -> Array:
        """[batch, frames, bins] to [batch, dim]."""
        return _embedded(self._session, features)


def _embedded(session: Any, features: Array) -> Array:
    """Other toolkits' graphs have their own names for the input and the output."""
    return session.run(None, {session.get_inputs()[0].name: features})[0]
