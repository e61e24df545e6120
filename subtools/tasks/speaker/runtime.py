"""Running an exported network with ONNX Runtime."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from subtools.errors import SubtoolsError
from subtools.installation import require
from subtools.jobs.processes import core_count
from subtools.kaldi.matrices import Array
from subtools.tasks.speaker.embedder import Embedder

INPUT, OUTPUT = "features", "embedding"


class OnnxEmbedder(Embedder):
    def __init__(self, graph: Path) -> None:
        require("an exported model", "onnxruntime")
        import onnxruntime

        options, threads = onnxruntime.SessionOptions(), os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else core_count()  # a job's share
        options.log_severity_level = 3
        try:
            self._session = onnxruntime.InferenceSession(graph.read_bytes(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise SubtoolsError(f"ONNX Runtime {onnxruntime.__version__} cannot load {graph}: {error}") from error

    def _run(self, pieces: Sequence[Array]) -> Array:
        return self.batch(np.stack(pieces))

    def batch(self, features: Array) -> Array:
        """[batch, frames, bins] to [batch, dim]."""
        return self._session.run([OUTPUT], {INPUT: features})[0]
