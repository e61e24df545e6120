"""Writing a model as ONNX, in a directory that works like its original, after checking that it does."""

import ast
import logging
import shutil
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from subtools.arrays import Array
from subtools.backend.backend import Backend
from subtools.backend.transforms import unit_length
from subtools.errors import DataError, SubtoolsError
from subtools.features.sources import NetworkInput
from subtools.files import file_digest
from subtools.files.atomic import new_directory
from subtools.inference.onnx_runner import INPUT, OUTPUT, OnnxEmbedder
from subtools.kaldi.datadir import FRONTEND, DataDir
from subtools.models.directory import ModelDir
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.quantization import quantize
from subtools.system.installation import EXTRAS, __version__, require
from subtools.tasks.speaker.model.description import GRAPH, ModelDescription
from subtools.tasks.speaker.model.inputs import stored_frontend, synthetic_features
from subtools.tasks.speaker.model.network import load_network
from subtools.tasks.speaker.model.shipped import own_backend

log = logging.getLogger(__name__)

CHECKED_SHAPES = ((1, 99), (3, 99), (1, 100), (3, 100), (1, 101), (3, 101), (1, 1000), (3, 1000), (1, 1), (2, 7))
TOLERANCE = 1e-4  # of an embedding's length
_EXAMPLE_SHAPE = (2, 457)  # long enough that no axis inside a network has the size 1, which the exporter would fix
_UTTERANCES = 32  # that int8 is tried on


class _AtPosition(torch.nn.Module):
    """A network with its embedding's position fixed, so that the features are its only input."""

    def __init__(self, network: EmbeddingNet, position: str) -> None:
        super().__init__()
        self.network, self.position = network, position

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.network(features, self.position)


def export(
    source: Path, out: Path, *, epoch: str, position: str | None, int8: bool, data: DataDir | None, trusted: bool
) -> dict[str, object]:
    """Writes the model in `source` to `out` as ONNX, and returns the manifest's record of the export.

    With `int8`, the record says how near the embeddings of the speech in `data` stay to the exact ones.
    """
    require("export", *EXTRAS["onnx"])
    model = ModelDescription(source)
    if model.settings.pretrained:
        raise SubtoolsError(f"{source} has a front end from transformers, and those cannot be exported")
    position = model.position(position)
    network = _AtPosition(load_network(model, model.params(epoch), trust_blueprint=trusted).frozen(), position).eval()
    record: dict[str, object] = {"model": model.identity(epoch, position), "precision": "int8" if int8 else "float32"}
    if model.knows_many_voices:
        record["many_voices"] = True
    with new_directory(out) as target:
        speech, graph = _speech(model, data), target / GRAPH
        write_graph(network, torch.zeros(*_EXAMPLE_SHAPE, model.feat_dim), graph)
        # Against the network as it was trained, so that folding is checked too.
        original = _AtPosition(load_network(model, model.params(epoch), trust_blueprint=trusted), position)
        record["error"] = _check(original, OnnxEmbedder(graph), np.concatenate(speech))
        if int8:
            exact = OnnxEmbedder(graph)(speech[::2])
            with _quiet():
                quantize(graph, network.network, [{INPUT: x[None]} for x in speech[1::2] or speech])
            cosines = np.vecdot(unit_length(exact), unit_length(OnnxEmbedder(graph)(speech[::2])))
            generated = "synthetic speech" if model.frontend.takes_audio else "random features"
            on = str(data.path) if data else generated
            record["int8_cosine"] = {"mean": float(cosines.mean()), "least": float(cosines.min()), "on": on}
        record["digest"] = file_digest(graph)
        _copy_the_rest(model, ModelDir(target), record)
    return record


def write_graph(network: torch.nn.Module, example: torch.Tensor, path: Path, time_axis: int = 1) -> None:
    """Writes `network` as an ONNX file whose batch size and length are free."""
    free = torch.export.Dim.DYNAMIC
    try:
        with _quiet():
            program = torch.onnx.export(
                network,
                (example,),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: free, time_axis: free},),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise SubtoolsError(f"torch cannot export this network for any batch and length: {cause}") from error
    assert program
    graph = program.model.graph
    program.rename_axes({graph.inputs[0].shape[0]: "batch", graph.inputs[0].shape[time_axis]: "frames"})  # type: ignore[index, dict-item]
    for node in graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        module = scopes[-2] if len(scopes) > 1 else ""  # the last scope is the operation itself
        node.name = f"{module}/{node.name}"
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path, external_data=False)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences the exporter and the quantiser, which log and warn about their own insides."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        try:
            yield
        finally:
            logging.disable(logging.NOTSET)


@torch.no_grad()
def _check(network: torch.nn.Module, exported: OnnxEmbedder, frames: Array) -> float:
    """The largest relative error, at lengths and batch sizes that the exporter has not seen."""
    worst = 0.0
    for batch, length in CHECKED_SHAPES:
        features, where = np.resize(frames, (batch, length, frames.shape[1])), f"{batch} x {length} frames"
        try:
            wanted = network(torch.from_numpy(features)).numpy()
        except RuntimeError:
            if length < 99:  # a blueprint may need more frames
                continue
            raise
        try:
            found = exported.session(features)
        except Exception as failure:  # ONNX Runtime's errors share no base class
            raise SubtoolsError(f"the exported network fails at {where}: {failure}") from failure
        error = float((np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)).max())
        if not error < TOLERANCE:
            raise SubtoolsError(
                f"the exported network differs from PyTorch by {error:.2g} at {where}; nothing is written"
            )
        worst = max(worst, error)
    return worst


def _speech(model: ModelDescription, data: DataDir | None) -> list[Array]:
    """Features of some utterances, as the network gets them."""
    frontend = model.frontend
    if not data:
        return synthetic_features(frontend, model.feat_dim, _UTTERANCES)
    read = NetworkInput(data, frontend, stored_frontend(data, frontend, model.feat_dim), Counter())
    keys, found = list(data.table("feats.scp") or data.table(data.audio_table)), []
    for key in keys[:: max(1, len(keys) // _UTTERANCES)][:_UTTERANCES]:
        try:
            found.append(read(key)[:2000])
        except DataError as error:
            log.warning("skipped %s: %s", key, error)
    if not found:
        raise SubtoolsError(f"{data.path} has no usable utterance to check the export on")
    return found


def _copy_the_rest(model: ModelDescription, out: ModelDir, record: dict[str, object]) -> None:
    cutting = {name: value for name, value in model.manifest.items() if name == "chunk_size"}  # of a Kaldi import
    out.write_manifest(task="speaker", feat_dim=model.feat_dim, subtools=__version__, export=record, **cutting)
    shutil.copyfile(model.directory.config / FRONTEND, out.config / FRONTEND)
    shutil.copyfile(model.directory.experiment, out.experiment)
    if backend := own_backend(model.directory.path):
        if Backend.load(backend).model in (None, record["model"]):
            shutil.copytree(backend, out.path / "backend")
        else:
            log.warning("%s was fitted to other weights or another position, and is left out", backend)
