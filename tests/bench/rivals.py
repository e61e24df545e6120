"""The networks that extraction is timed on, and their plain forms."""

import json
import warnings

import torch
import yaml

from subtools.nnet.encoders import build_network
from subtools.nnet.settings import ModelSettings
from subtools.tasks.speaker.model.description import ModelDescription
from tests.nnet import plain_published
from tests.nnet.plain import PlainEcapa, PlainResNet34

_B2 = {
    "frequency_strides": [1, 2, 1, 3, 1, 2],
    "time_divisors": [40, 30, 30, 20, 20, 10],
}
# The bins of each network's features, and its `model` section.
NETWORKS = {
    "ResNet34": (80, {"encoder": "resnet34"}),
    "ECAPA-512": (80, {"encoder": "ecapa-paper"}),
    "CAM++": (80, {"encoder": "campplus", "embd_dim": 192}),
    "ERes2NetV2": (80, {"encoder": "eres2netv2"}),
    "ReDimNet2-B2": (72, {"encoder": "redimnet2", "channels": 20, "encoder_params": _B2}),
}


@torch.no_grad()
def untrained(name):
    """Our network, the same in every process. Speed does not depend on the weights."""
    torch.manual_seed(0)
    bins, model = NETWORKS[name]
    network = build_network(bins, ModelSettings(**model))
    for norm in network.modules():
        if hasattr(norm, "running_mean"):
            norm.momentum = 1.0
    network(3 * torch.randn(8, 48, bins))  # for batch norm's statistics
    return network.eval()


class _Published(torch.nn.Module):
    def __init__(self, weights, settings):
        super().__init__()
        self.weights, self.settings = weights, settings

    def forward(self, x):
        return plain_published.embed(self.weights, x.transpose(1, 2), self.settings, training=False)


def plain(name, weights, settings=None):
    """A channel-first network from features [batch, bins, time] to embeddings."""
    settings = settings or ModelSettings(**NETWORKS[name][1])
    if name not in ("ResNet34", "ECAPA-512"):
        return _Published({key: value.detach().contiguous() for key, value in weights.items()}, settings).eval()
    network = PlainResNet34(80) if name == "ResNet34" else PlainEcapa(80, 512, paper=True)
    network.load_state_dict(weights)
    return network.eval()


def write_model_and_plain_graph(name, model, campplus):
    """A model directory with CAM++'s front end, and beside it a graph made by tracing, as the publishers do."""
    bins, settings = NETWORKS[name]
    if model != campplus:
        (model / "config").mkdir(parents=True)
        frontend = json.loads((campplus / "config/frontend.json").read_text())
        frontend["features"]["num_mel_bins"] = bins
        (model / "config/frontend.json").write_text(json.dumps(frontend))
        (model / "config/model.json").write_text(json.dumps({"format_version": 1, "task": "speaker", "feat_dim": bins}))
        (model / "config/experiment.yaml").write_text(yaml.dump({"model": settings}))
        torch.save(untrained(name).state_dict(), model / "final.params")
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            plain(name, torch.load(model / "final.params"), ModelDescription(model).settings),
            (torch.zeros(1, bins, 456),),
            f"{model}.onnx",
            input_names=["features"],
            dynamic_axes={"features": {2: "frames"}},
            opset_version=20,
            dynamo=False,
        )
