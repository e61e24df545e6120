import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import subtools
from subtools.nnet.encoders import build_network
from subtools.settings import merged, to_yaml
from subtools.system import installation
from subtools.tasks.speaker.experiment import load_experiment
from tests.nnet.small import OF_ASV, SMALL
from tests.support import refusal, run_tool, table, write_lines

# An int8 export checks the float32 graph first, at lengths from one frame on.
FEWER_LAYERS = {  # the exporter takes seconds for each block
    "campplus": {"layers": [2], "dilations": [2]},
    "eres2netv2": {"blocks": [1, 1, 1, 1], "scale": 2},
    "redimnet2": {
        "frequency_strides": [2],
        "time_strides": [4],
        "blocks": [1],
        "expansions": [2],
        "time_divisors": [8],
    },
}
PUBLISHED = [
    (merged(form, {"encoder_params": FEWER_LAYERS.get(name, {})}), name != "xvector-kaldi")
    for name, form in SMALL.items()
]
BLUEPRINT = """
import torch
class Encoder(torch.nn.Linear):
    output_dim = 8
    def __init__(self, dim):
        super().__init__(dim, 8)
    def forward(self, x):
        return super().forward(x) + (torch.compiler.is_compiling() and {offset})
"""


def model_of(model, settings):
    """`model` with another network, whose batch norms have taken some steps and some negative scales."""
    shutil.copytree(model / "config", "model/config")
    experiment = load_experiment(None, [f"model={settings}"])
    Path("model/config/experiment.yaml").write_text(to_yaml(experiment))
    torch.manual_seed(0)
    network = build_network(24, experiment.model)
    for name, weight in network.named_parameters():
        if "bn" in name:
            weight.data += torch.randn(weight.shape)
    for _ in range(20):
        network(3 * torch.randn(8, 60, 24))
    torch.save(network.state_dict(), "model/final.params")
    return network.eval()


@pytest.mark.parametrize(
    ("settings", "int8"),
    [
        ("{encoder: ecapa-paper, channels: 16, aggregation_channels: 32, unbiased_variance: true}", True),
        ("{encoder: resnet18, channels: 4, pooling: attentive}", True),
        ("{encoder: resnet50, channels: 2, pooling: lde}", False),
        *(pytest.param(json.dumps(form), int8, marks=pytest.mark.slow) for form, int8 in PUBLISHED),
        *(pytest.param(json.dumps(OF_ASV[name]), False, marks=pytest.mark.slow) for name in ("conformer", "repvgg")),
        (
            "{encoder: xvector, channels: 8, pooling: multi-head, pooling_params: {num_head: 2, context: [-1, 0, 2]}}",
            False,
        ),
        ("{encoder: xvector, channels: 8, pooling: multi-resolution, extracted_embedding: far}", False),
    ],
    ids=str,
)
def test_every_encoder_is_exported_for_any_batch_and_length(model, tiny, settings, int8):
    network = model_of(model, settings)
    record = json.loads(run_tool("export", "--json", f"--int8={int8}", "--data", tiny / "test", "model", "onnx").out)
    session = onnxruntime.InferenceSession("onnx/model.onnx")
    assert session.get_inputs()[0].shape == ["batch", "frames", 24]
    if int8:
        files = list(table(tiny / "test/wav.scp").values())[::2]
        cosines = torch.cosine_similarity(
            *(torch.tensor(subtools.load_model(name).embed(files)) for name in ("model", "onnx"))
        )
        assert record["int8_cosine"]["mean"] == pytest.approx(cosines.mean().item(), abs=1e-5)
        assert 0.9 < cosines.mean() < 1 - 1e-6
        return
    for x in (torch.randn(5, 333, 24), torch.randn(1, 8, 24)):
        expected = network(x, "far" if "far" in settings or "kaldi" in settings else "near").detach()
        np.testing.assert_allclose(
            session.run(None, {"features": x.numpy()})[0], expected, atol=1e-4 * expected.abs().max()
        )


@pytest.mark.parametrize("offset", [0, 1])
def test_a_blueprint_is_exported_only_if_it_gives_the_same(model, offset):
    write_lines("mine.py", [BLUEPRINT.format(offset=offset)])
    model_of(model, "{blueprint: mine.py}")
    shutil.copy("mine.py", "model/config/blueprint.py")
    assert "--trust-blueprint" in refusal("export", "model", "onnx")
    said = run_tool("export", "--trust-blueprint", "true", "model", "onnx", fails=bool(offset)).err
    assert ("differs from PyTorch" in said) == bool(offset)
    assert Path("onnx").exists() != bool(offset)
    if not offset:
        assert subtools.load_model("onnx").dim == 192


def test_a_missing_extra_names_the_command(model, monkeypatch):
    monkeypatch.setitem(installation.EXTRAS, "onnx", ("onnx", "not_a_package"))
    assert "-m pip install not_a_package`" in refusal("export", model, "onnx")
    assert json.loads(run_tool("doctor", "--json").out)["extras"]["onnx"].endswith("pip install not_a_package")
