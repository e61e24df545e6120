"""Whatever is wrong with a model's files, `import-model` says so and leaves nothing."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import refusal, write_lines
from tests.tasks.publishers import HYPERPARAMS, narrowed, save, save_pyannote, save_wespeaker, small_resnet


def published(shared, toolkit):
    """Writes the folder `theirs`, and gives its file of weights."""
    if toolkit == "wespeaker":
        return save_wespeaker(small_resnet(shared), "ResNet34", {"embed_dim": 16})
    if toolkit == "pyannote":
        return save_pyannote(small_resnet(shared), "theirs/pytorch_model.bin")
    if toolkit == "speechbrain":
        write_lines("theirs/hyperparams.yaml", [HYPERPARAMS])
        sizes = {1024: 16, 128: 2, 3072: 48, 6144: 96, 9216: 144}
        return save(narrowed(shared, "speechbrain-ECAPA_TDNN", sizes), "theirs/embedding_model.ckpt")
    sizes = {size: size // 8 for size in range(32, 1025, 32)}
    return save(narrowed(shared, "3dspeaker-CAMPPlus", sizes), "theirs/campplus.bin")


def refused(source, toolkit="auto"):
    told = refusal("import-model", toolkit, source, "new/model")
    assert not Path("new").exists()
    assert not list(Path("cache/models").glob("*"))
    return told


@pytest.mark.parametrize("toolkit", ["wespeaker", "pyannote", "speechbrain", "3d-speaker"])
def test_weights_that_are_cut_short_or_overwritten(shared, toolkit):
    path = published(shared, toolkit)
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + b"\xff" * 999 + whole[middle + 999 :]):
        path.write_bytes(damaged)
        assert "damaged" in refused("theirs")


@pytest.mark.parametrize("toolkit", ["kaldi", "onnx", "transformers", "redimnet2", "wespeaker"])
def test_random_bytes_under_any_toolkits_name(toolkit):
    for name in ("final.raw", "model.onnx", "model.safetensors", "a.pt", "a.tar.gz", "a.zip"):
        Path(name).write_bytes(np.random.default_rng(0).bytes(5000))
        assert name in refused(name, toolkit)


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar"])
def test_a_damaged_archive(shared, kind):
    published(shared, "wespeaker")
    archive = Path(shutil.make_archive("packed", kind, "theirs"))
    whole = archive.read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:9000] + b"\xff" * 999 + whole[9999:]):
        archive.write_bytes(damaged)
        assert "damaged" in refused(archive)


@pytest.mark.parametrize("change", [torch.Tensor.to_sparse, lambda x: x.to("meta"), lambda x: x[:0]])
def test_tensors_that_hold_no_plain_weights(shared, change):
    weights = small_resnet(shared)
    save_wespeaker(weights | {"conv1.weight": change(weights["conv1.weight"])}, "ResNet34", {"embed_dim": 16})
    assert "theirs" in refused("theirs")
