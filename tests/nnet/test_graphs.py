"""The graphs that run on a CPU, against torch in float64."""

from pathlib import Path

import numpy as np
import pytest
import torch

from subtools.nnet.graphs import winograd, write_graph
from subtools.system.onnx_session import OnnxSession
from tests.nnet.test_published import FORMS, trained

NETWORKS = {name: model for name, model in FORMS.items() if name != "xvector-transformers"} | {
    "resnet18": {"encoder": "resnet18", "channels": 3},
    "resnet50": {"encoder": "resnet50", "channels": 2, "pooling_params": {"stddev": False}},
    "ecapa": {"encoder": "ecapa", "channels": 16, "fc1": True, "fc2_params": {"nonlinearity": "relu", "bn_relu": True}},
    "ecapa-paper": {"encoder": "ecapa-paper", "channels": 16, "aggregation_channels": 24},
    "xvector": {"encoder": "xvector", "channels": 8},
}


@torch.no_grad()
def assert_same(network, position, tiled, shapes):
    session = OnnxSession(Path("graph"), 1, write_graph(network.float(), 24, position, tiled=tiled))
    for shape in shapes:
        features = 3 * torch.randn(*shape, 24)
        wanted = network.double()(features.double(), position).numpy()
        assert np.linalg.norm(session(features.numpy()) - wanted) < 2e-4 * np.linalg.norm(wanted), shape


@pytest.mark.parametrize("name", NETWORKS)
def test_a_graph_gives_its_networks_embedding_at_any_length(name, monkeypatch):
    monkeypatch.setattr(winograd, "_LEAST_CHANNELS", 4)
    network = trained(NETWORKS[name])[0].eval()
    for tiled in (False, True):
        assert_same(network, "near", tiled, [(1, 1), (2, 2), (1, 7), (3, 18), (1, 200), (2, 203)])


@pytest.mark.parametrize("position", ["far", "near_affine"])
def test_a_graph_ends_at_its_position(position):
    assert_same(trained(NETWORKS["ecapa"])[0].eval(), position, False, [(1, 30)])


@pytest.mark.parametrize("change", [{"pooling": "lde"}, {"fc2_params": {"nonlinearity": "mish"}}])
def test_a_network_with_other_layers_has_no_graph(change):
    assert write_graph(trained(NETWORKS["xvector"] | change)[0], 24, "near", tiled=False) is None
