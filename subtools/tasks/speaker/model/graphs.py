"""The cache of speaker networks as ONNX graphs. Once it has a model's graph, using the model needs no torch."""

import logging
import os
import shutil
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from subtools.errors import SubtoolsError
from subtools.files import cache_directory, digest, file_digest
from subtools.files.atomic import atomic_write
from subtools.inference.onnx_runner import OnnxEmbedder
from subtools.system.installation import require
from subtools.system.threads import polite_openmp
from subtools.tasks.speaker.model.description import ModelDescription

log = logging.getLogger(__name__)

_KEPT = 12  # networks; those that were used longest ago make way
_TOLERANCE = 1e-3  # of an embedding's length; rounding gives far less, and a wrong graph far more
_CODE = Path(__file__).parents[3] / "nnet"


class CachedGraphs:
    """The graphs of one network: a model's weights at an epoch, read at a position. The cache may be read-only."""

    def __init__(self, model: ModelDescription, epoch: str, position: str) -> None:
        self._model, self._epoch, self._position = model, epoch, position
        sources = [model.params(epoch), model.directory.experiment, *sorted(_CODE.rglob("*.py"))]
        self.folder = cache_directory() / "graphs" / digest([position, *map(file_digest, sources)])

    @cached_property
    def network(self) -> Any:
        require("a model that is not exported", "torch")
        from subtools.tasks.speaker.model.network import load_network

        with polite_openmp():
            return load_network(self._model, self._model.params(self._epoch))

    def in_onnx_runtime(self) -> OnnxEmbedder | None:
        """None for a network that only torch can run."""
        path = self.folder / "tiled.onnx"
        with suppress(OSError, SubtoolsError):  # a damaged file is written again
            embedder = OnnxEmbedder(path)
            with suppress(OSError):
                os.utime(self.folder)
            return embedder
        graph = self._written(tiled=True)
        if not graph or not self._is_right(embedder := OnnxEmbedder(path, graph)):
            return None
        self.keep(path, graph)
        return embedder

    def _written(self, *, tiled: bool) -> bytes | None:
        network = self.network
        require("a model that is not exported", "onnx")
        from subtools.nnet.graphs import write_graph

        with polite_openmp():
            return write_graph(network, self._model.feat_dim, self._position, tiled=tiled)

    def _is_right(self, embedder: OnnxEmbedder) -> bool:
        from subtools.inference.torch_runner import TorchEmbedder

        features = [np.random.default_rng(0).standard_normal((61, self._model.feat_dim), np.float32)]
        wanted = TorchEmbedder(self.network, self._position)(features)
        return bool(np.linalg.norm(embedder(features) - wanted) <= _TOLERANCE * np.linalg.norm(wanted))

    def keep(self, path: Path, content: bytes) -> None:
        """Write a file in `folder`, if that can be done."""
        try:
            with atomic_write(path, binary=True, durable=True) as stream:
                stream.write(content)
            for old in sorted(self.folder.parent.iterdir(), key=lambda folder: folder.stat().st_mtime)[:-_KEPT]:
                shutil.rmtree(old, ignore_errors=True)
        except (OSError, SubtoolsError) as error:
            log.info("the model would start sooner if SUBTOOLS_CACHE named a folder that can be written (%s)", error)
