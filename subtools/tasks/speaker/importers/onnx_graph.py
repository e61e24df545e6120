"""Bare ONNX files of WeSpeaker, 3D-Speaker and sherpa-onnx. They become exported models, and torch is not needed."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from subtools.errors import SubtoolsError
from subtools.features.frontend import Frontend
from subtools.files import digest, file_digest
from subtools.models.directory import ModelDir
from subtools.nnet.settings import ModelSettings
from subtools.settings import validated
from subtools.system.onnx_session import OnnxSession
from subtools.tasks.speaker.importers import frontends
from subtools.tasks.speaker.importers.directory import write_config
from subtools.tasks.speaker.importers.source import Source
from subtools.tasks.speaker.model.description import GRAPH

# sherpa-onnx computes other features than these toolkits did in training. We follow the training.
_FRONTENDS = {"wespeaker": frontends.wespeaker, "3d-speaker": frontends.three_d_speaker}
_EXPORTERS = {("feats", "embs"): "wespeaker", ("feature", "embedding"): "3d-speaker"}
_TRIED_LENGTHS = (200, 123)  # frames


class Graph(NamedTuple):
    """An ONNX file that has been seen to turn the features of `frontend` into embeddings of `dim` values."""

    path: Path
    frontend: Frontend
    dim: int
    trainer: str

    def write(self, toolkit: str, out: Path, facts: Mapping[str, str]) -> str:
        settings = validated(ModelSettings, {"embd_dim": self.dim}, f"the settings of {self.path}")
        graph = file_digest(shutil.copyfile(self.path, out / GRAPH))
        identity = f"{digest([graph, self.frontend.to_json()])}:{settings.extracted_embedding}"
        export = {"model": identity, "precision": "as published", "digest": graph}
        origin = {"toolkit": self.trainer, "checkpoint": self.path.name, **facts}
        write_config(ModelDir(out), settings, self.frontend, imported=origin, export=export)
        return f"an ONNX graph of {self.trainer} on {self.frontend.describe()}, from {self.path}"


def recognizes(source: Source) -> bool:
    return any(path.suffix.lower() == ".onnx" for path in source.candidates)


def convert(source: Source) -> Graph:
    path = source.weights
    session = OnnxSession(path)
    inputs, outputs, metadata = session.inputs, session.outputs, session.metadata
    trainer = _trainer(source, (inputs[0].name, outputs[0].name), metadata)
    if len(inputs) != 1 or len(outputs) != 1 or len(inputs[0].shape) != 3:
        shapes = ", ".join(f"{port.name} {port.shape}" for port in (*inputs, *outputs))
        raise SubtoolsError(f"{path} does not take [batch, frames, bins] and give one embedding: it has {shapes}")
    bins = inputs[0].shape[2] if isinstance(inputs[0].shape[2], int) else 80
    dim = _embedding_size(session, bins, path)
    rate = int(metadata["sample_rate"]) if "sample_rate" in metadata else None
    return Graph(path, _FRONTENDS[trainer](bins, rate), dim, trainer)


def _trainer(source: Source, names: tuple[str, str], metadata: Mapping[str, str]) -> str:
    """The toolkit that trained the graph, which decides the front end. The graph's metadata overrule the user."""
    named = None if source.toolkit in ("auto", "onnx") else source.toolkit
    trainer = metadata.get("framework") or named
    if trainer is None:
        trainer = "3d-speaker" if frontends.named_like_3d_speakers(source.weights) else _EXPORTERS.get(names)
    if trainer is None:
        raise SubtoolsError(
            f"{source.weights} does not say which features it takes: its input is {names[0]} and its output "
            f"{names[1]}. If {' or '.join(_FRONTENDS)} trained it, give that name in place of {source.toolkit}"
        )
    if trainer not in _FRONTENDS:
        raise SubtoolsError(
            f"{source.weights}: the front end of {trainer}'s graphs is not known; those of "
            f"{' and '.join(_FRONTENDS)} can be imported"
        )
    if named not in (None, trainer):
        raise SubtoolsError(f"{source.weights} says that {trainer} trained it, not {named}; give auto")
    return trainer


def _embedding_size(session: OnnxSession, bins: int, path: Path) -> int:
    """Runs the graph, which must give one finite vector of one size at any length."""
    shapes = set()
    for length in _TRIED_LENGTHS:
        features = np.random.default_rng(0).standard_normal((1, length, bins), np.float32)
        try:
            embedding = session(features)
        except Exception as error:  # its errors share no base class
            raise SubtoolsError(f"{path} fails on {length} frames of {bins} bins: {error}") from error
        if not np.isfinite(embedding).all():
            raise SubtoolsError(f"{path} is damaged: it gives NaN or infinite values")
        shapes.add(embedding.shape)
    if shapes != {(1, embedding.size)}:
        raise SubtoolsError(f"{path} gives values of the shape {list(embedding.shape)}, not one embedding")
    return embedding.size
