"""Choosing what runs a speaker model: torch, or ONNX Runtime for an exported one, which then needs no torch."""

from subtools.errors import SubtoolsError
from subtools.inference.embedder import Embedder
from subtools.inference.onnx_runner import OnnxEmbedder
from subtools.system.installation import require
from subtools.system.threads import polite_openmp
from subtools.tasks.speaker.model.description import ModelDescription


def open_embedder(
    model: ModelDescription, epoch: str, position: str, use_gpu: bool | None, gpu_id: int | None, *, trusted: bool
) -> Embedder:
    embedder = _runner(model, epoch, position, use_gpu, gpu_id, trusted)
    embedder.chunk_size = model.manifest.get("chunk_size")
    return embedder


def _runner(
    model: ModelDescription, epoch: str, position: str, use_gpu: bool | None, gpu_id: int | None, trusted: bool
) -> Embedder:
    if model.export:
        if use_gpu or (use_gpu is None and gpu_id is not None):
            raise SubtoolsError(f"{model.directory.path} is exported, and runs on the CPU; use its original on a GPU")
        return OnnxEmbedder(model.graph())
    require("a model that is not exported", "torch")
    from subtools.inference.torch_runner import TorchEmbedder
    from subtools.nnet.devices import choose_device
    from subtools.tasks.speaker.model.network import load_network

    with polite_openmp():
        network = load_network(model, model.params(epoch), trust_blueprint=trusted)
        network = network.frozen().to(choose_device(use_gpu, gpu_id))
    return TorchEmbedder(network, position, thread_safe=not model.settings.blueprint)
