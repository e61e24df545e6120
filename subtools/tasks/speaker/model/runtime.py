"""Choosing what runs a speaker model: its graph on a CPU, and torch on a GPU or for a network that has no graph."""

import os
from typing import TYPE_CHECKING

from subtools.errors import SubtoolsError
from subtools.inference.embedder import Embedder
from subtools.inference.onnx_runner import OnnxEmbedder
from subtools.inference.workers import may_have_gpu
from subtools.system.installation import require
from subtools.system.threads import polite_openmp
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.graphs import CachedGraphs

if TYPE_CHECKING:
    import torch


def chosen_precision(precision: str) -> str:
    """auto or fp32. SUBTOOLS_PRECISION decides in place of auto, and so reaches every stage of a recipe."""
    if precision == "auto":
        precision = os.environ.get("SUBTOOLS_PRECISION") or precision
    if precision not in ("auto", "fp32"):
        raise SubtoolsError(f"the precision, also in SUBTOOLS_PRECISION, is auto or fp32, not {precision!r}")
    return precision


def open_embedder(
    model: ModelDescription,
    epoch: str,
    position: str,
    use_gpu: bool | None,
    gpu_id: int | None,
    *,
    trusted: bool,
    precision: str = "auto",
) -> Embedder:
    embedder = _runner(model, epoch, position, use_gpu, gpu_id, trusted, chosen_precision(precision))
    embedder.max_piece, embedder.chunk_size = model.settings.max_chunk, model.manifest.get("chunk_size")
    return embedder


def _runner(
    model: ModelDescription,
    epoch: str,
    position: str,
    use_gpu: bool | None,
    gpu_id: int | None,
    trusted: bool,
    precision: str,
) -> Embedder:
    wants_gpu = use_gpu or (use_gpu is None and gpu_id is not None)
    if model.export:
        if wants_gpu:
            raise SubtoolsError(f"{model.directory.path} is exported, and runs on the CPU; use its original on a GPU")
        return OnnxEmbedder(model.graph())
    on_cpu = not wants_gpu and (use_gpu is False or not may_have_gpu() or _device(None, None).type == "cpu")
    may_have_graph = on_cpu and not (model.settings.blueprint or model.settings.pretrained)
    if may_have_graph and (embedder := CachedGraphs(model, epoch, position).embedder(measured=precision == "auto")):
        return embedder
    device = _device(False if on_cpu else use_gpu, gpu_id)
    from subtools.inference.torch_runner import TorchEmbedder
    from subtools.tasks.speaker.model.network import load_network

    with polite_openmp():
        network = load_network(model, model.params(epoch), trust_blueprint=trusted).frozen().to(device)
    return TorchEmbedder(network, position, thread_safe=not model.settings.blueprint)


def _device(use_gpu: bool | None, gpu_id: int | None) -> "torch.device":
    require("a model that is not exported", "torch")
    from subtools.nnet.devices import choose_device

    return choose_device(use_gpu, gpu_id)
