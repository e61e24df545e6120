"""The cache of speaker networks as ONNX graphs, and of the engines that run them fastest on each kind of machine.

Once it has a model's graph, using the model needs no torch. It may be read-only, and any of it may be deleted.
"""

import json
import logging
import os
import shutil
import zlib
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError
from subtools.files import cache_directory, digest, file_digest
from subtools.files.atomic import atomic_write
from subtools.files.locks import locked
from subtools.inference import engines
from subtools.inference.embedder import Embedder
from subtools.inference.onnx_runner import OnnxEmbedder
from subtools.inference.openvino_runner import OpenVinoEmbedder
from subtools.system.installation import require
from subtools.system.onnx_session import OnnxSession
from subtools.system.processes import own_cores
from subtools.system.threads import polite_openmp
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.inputs import synthetic_features

log = logging.getLogger(__name__)

_KEPT = 12  # networks; those that were used longest ago make way
_TOLERANCE = 1e-3  # of an embedding's length; rounding gives far less, and a wrong graph far more
_UNPADDED_BATCH = 1200  # frames
_PROBES = 6  # utterances that bfloat16 is checked on
_CODE = Path(__file__).parents[3] / "nnet"


class CachedGraphs:
    """The graphs of one network: a model's weights at an epoch, read at a position."""

    def __init__(self, model: ModelDescription, epoch: str, position: str) -> None:
        self._model, self._epoch, self._position = model, epoch, position
        sources = [model.params(epoch), model.directory.experiment, *sorted(_CODE.rglob("*.py"))]
        self._folder = cache_directory() / "graphs" / digest([position, *map(file_digest, sources)])
        self._graphs: dict[str, bytes | None] = {}
        self._engines: dict[tuple[str, int], Embedder] = {}

    @cached_property
    def network(self) -> Any:
        require("a model that is not exported", "torch")
        from subtools.tasks.speaker.model.network import load_network

        with polite_openmp():
            return load_network(self._model, self._model.params(self._epoch))

    def embedder(self, *, measured: bool) -> Embedder | None:
        """On the engines that were `measured` to be fastest, or else the usual one. None if only torch can run it."""
        if not any(self._folder.glob("tiled.*")) and not self._graph("tiled"):
            return None
        choice = self._choice() if measured else {}
        short, long = (self._engine(choice.get(kind, engines.USUAL), own_cores()) for kind in ("short", "long"))
        embedder = short if short is long else engines.ByLength(short, long)
        embedder.unpadded_frames = _UNPADDED_BATCH
        return embedder

    def _choice(self) -> dict[str, str]:
        path = self._folder / f"engines.{engines.machine()}.json"
        with ExitStack() as stack:
            if not path.exists():
                with suppress(OSError, SubtoolsError):
                    stack.enter_context(locked(self._folder))  # so that all jobs of a run take the same engines
            with suppress(OSError, ValueError):
                return json.loads(path.read_bytes())
            log.info("finding the fastest way to run this model on this processor, which is done once")
            choice = engines.fastest(partial(self._engine, threads=1), self._model.feat_dim, self._probes)
            self._keep(path, json.dumps(choice).encode())
            return choice

    def _probes(self) -> list[Array]:
        """Each joins two generated voices. Those have the errors of real speech, where one alone can have far more."""
        voices, half = synthetic_features(self._model.frontend, self._model.feat_dim, _PROBES), engines.LONG // 2
        return [np.concatenate([voices[at][:half], voices[at - 1][:half]]) for at in range(_PROBES)]

    def _engine(self, name: str, threads: int) -> Embedder:
        if (name, threads) not in self._engines:
            kind, precision = engines.ENGINES[name]
            if precision:
                self._engines[name, threads] = OpenVinoEmbedder(self._usable(kind), precision, threads)
            else:
                graph = self._optimized(kind)
                self._engines[name, threads] = OnnxEmbedder(self._folder, graph, threads, is_optimized=True)
        return self._engines[name, threads]

    def _usable(self, kind: str) -> bytes:
        graph = self._graph(kind) or self._graph("tiled")
        assert graph
        return graph

    def _optimized(self, kind: str) -> bytes:
        name = f"{kind}-{engines.machine()}"
        if not (graph := self._stored(name)):
            graph = OnnxSession(self._folder, graph=self._usable(kind)).optimized()
            self._keep(self._path(name, graph), graph)
        return graph

    def _graph(self, kind: str) -> bytes | None:
        if kind not in self._graphs:
            self._graphs[kind] = self._stored(kind) or self._written(kind)
        return self._graphs[kind]

    def _path(self, kind: str, graph: bytes) -> Path:
        return self._folder / f"{kind}.{zlib.crc32(graph):08x}.onnx"

    def _stored(self, kind: str) -> bytes | None:
        with suppress(OSError):
            os.utime(self._folder)
        with suppress(OSError):
            for path in self._folder.glob(f"{kind}.*.onnx"):
                if path == self._path(kind, graph := path.read_bytes()):  # or else it is damaged
                    return graph
        return None

    def _written(self, kind: str) -> bytes | None:
        network, bins = self.network, self._model.feat_dim
        require("a model that is not exported", "onnx")
        from subtools.inference.torch_runner import TorchEmbedder
        from subtools.nnet.graphs import write_graph

        with polite_openmp():
            graph = write_graph(network, bins, self._position, tiled=kind == "tiled")
        if not graph:
            return None
        features = [np.random.default_rng(0).standard_normal((61, bins), np.float32)]
        wanted, found = TorchEmbedder(network, self._position)(features), OnnxEmbedder(self._folder, graph)(features)
        if not np.linalg.norm(found - wanted) <= _TOLERANCE * np.linalg.norm(wanted):
            return None
        self._keep(self._path(kind, graph), graph)
        return graph

    def _keep(self, path: Path, content: bytes) -> None:
        try:
            with atomic_write(path, binary=True) as stream:
                stream.write(content)
        except (OSError, SubtoolsError) as error:
            log.info("the model would start sooner if SUBTOOLS_CACHE named a folder that can be written (%s)", error)
        with suppress(OSError):
            for old in sorted(self._folder.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
                shutil.rmtree(old, ignore_errors=True)
