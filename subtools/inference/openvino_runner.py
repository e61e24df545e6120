"""Running a network's graph with OpenVINO, which has bfloat16, and is ahead of ONNX Runtime on some processors."""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from subtools.arrays import Array
from subtools.inference.embedder import Embedder, Runner
from subtools.inference.onnx_runner import OnnxEmbedder, run_batch
from subtools.system.installation import absent

# The bindings set themselves up in their first calls, and deadlock on the GIL if two threads do that at once.
_bindings = threading.Lock()
_starter: int | None = None  # the process that has started OpenVINO's threads
_embedders: "weakref.WeakSet[OpenVinoEmbedder]" = weakref.WeakSet()


def is_usable() -> bool:
    """False if it is not installed, or in a forked child, which would wait for ever for its parent's threads."""
    return _starter == os.getpid() or (_starter is None and not absent(("openvino",)))


def has_bfloat16() -> bool:
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@cache
def core() -> Any:
    global _starter
    _starter = os.getpid()
    # Importing OpenVINO reports the fact to its maker, unless the package for that seems to be missing.
    hidden = sys.modules.setdefault("openvino_telemetry", None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if hidden:
            del sys.modules["openvino_telemetry"]
    return openvino.Core()


class OpenVinoEmbedder(Embedder):
    """Like OnnxEmbedder, which stands in for it in a forked child. The `precision` is f32 or bf16."""

    def __init__(self, graph: bytes, precision: str, threads: int) -> None:
        self._graph, self._precision, self.threads = graph, precision, threads
        self._model = self._compiled(streams=1)
        _embedders.add(self)

    def _compiled(self, streams: int) -> Any:
        """`streams` calls can run at once, and share the threads."""
        options = {
            "INFERENCE_PRECISION_HINT": self._precision,
            "INFERENCE_NUM_THREADS": self.threads,
            "NUM_STREAMS": str(streams),
            "ENABLE_CPU_PINNING": False,  # or every job would take the first cores
        }
        with _bindings:
            return core().compile_model(core().read_model(self._graph), "CPU", options)

    @cached_property
    def _side_by_side(self) -> Any:
        return self._compiled(streams=self.threads)

    @cached_property
    def _stand_in(self) -> OnnxEmbedder:
        return OnnxEmbedder(Path("the network's graph"), self._graph, self.threads)

    def _one_thread_each(self) -> AbstractContextManager[Runner]:
        if not is_usable():
            return self._stand_in._one_thread_each()
        return nullcontext(partial(run_batch, partial(_infer, self._side_by_side)))

    def _run(self, pieces: Sequence[Array]) -> Array:
        return run_batch(partial(_infer, self._model), pieces) if is_usable() else self._stand_in._run(pieces)


def _infer(model: Any, batch: Array) -> Array:
    with _bindings:
        request = model.create_infer_request()
        request.start_async([batch])  # which takes a free stream
    request.wait()
    with _bindings:
        return request.get_output_tensor().data.copy()


def _abandon_models() -> None:
    """A forked child never closes what it has inherited, as that would wait for the parent's threads."""
    if core.cache_info().currsize:
        for inherited in (*_embedders, core()):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
        libc = ctypes.CDLL(None)
        if hasattr(libc, "on_exit"):
            libc.on_exit(libc._exit, None)  # after Python has cleaned up, and before OpenVINO's own destructors


os.register_at_fork(after_in_child=_abandon_models)
