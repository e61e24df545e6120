"""The one place that opens a session of ONNX Runtime."""

import ctypes
import os
import tempfile
import weakref
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from subtools.arrays import Array
from subtools.errors import SubtoolsError
from subtools.system.installation import require


class OnnxSession:
    """An ONNX file, run on the CPU. Threads may call it at once, and it goes on working in a forked process."""

    def __init__(self, path: Path, threads: int = 1, graph: bytes | None = None, *, is_optimized: bool = False) -> None:
        require(f"running {path.name}", "onnxruntime")
        self._path, self._threads, self._is_optimized = path, threads, is_optimized
        self._graph = graph or path.read_bytes()  # kept, as the file may have changed when it is opened again
        self.inputs, self.outputs = self._session.get_inputs(), self._session.get_outputs()
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        if threads > 1:
            _threaded.add(self)

    def __call__(self, values: Array) -> Array:
        """Run a graph of one input and one output, whatever their names."""
        return self.run({self.inputs[0].name: values})[0]

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        return list(self._session.run(None, inputs))

    def with_threads(self, threads: int) -> "OnnxSession":
        return OnnxSession(self._path, threads, self._graph, is_optimized=self._is_optimized)

    def optimized(self) -> bytes:
        """The graph as ONNX Runtime rewrites it. That opens sooner, but only with this version on this processor."""
        with tempfile.TemporaryDirectory() as folder:
            self._open(save_as=f"{folder}/graph.onnx")
            return Path(folder, "graph.onnx").read_bytes()

    @cached_property
    def _session(self) -> Any:
        return self._open()

    def _open(self, save_as: str = "") -> Any:
        # Its telemetry calls its maker from a thread, for which a forked child would wait as it ends.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.optimized_model_filepath = save_as
        if self._is_optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False  # it plans for one length, and the next input has another
        options.log_severity_level = 4  # failures come as exceptions
        # Threads that spin while they wait take the cores from other processes.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            return onnxruntime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise SubtoolsError(
                f"{self._path} is damaged, or is not an ONNX graph that holds its weights and that ONNX Runtime "
                f"{onnxruntime.__version__} can run: {error}"
            ) from error


_threaded: weakref.WeakSet[OnnxSession] = weakref.WeakSet()


def _abandon_sessions() -> None:
    """A forked child lacks its parent's threads. It opens its own sessions, and never closes the inherited ones."""
    for owner in _threaded:
        if inherited := vars(owner).pop("_session", None):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))  # closing would wait for those threads


os.register_at_fork(after_in_child=_abandon_sessions)
