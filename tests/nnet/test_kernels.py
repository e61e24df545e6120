"""The CPU's kernels for frozen layers, against torch's own convolutions in float64."""

import copy
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from subtools.inference.torch_runner import TorchEmbedder
from subtools.nnet import kernels
from subtools.nnet.kernels import winograd
from subtools.nnet.kernels.panels import Panels
from tests.bench.rivals import NETWORKS, plain, untrained

pytestmark = pytest.mark.skipif(not kernels.can_take(torch.zeros(1)), reason="needs an x86 processor with AVX2")


@pytest.fixture(params=[(False, 1), (True, 1), (True, 2)], ids=["intel", "amd", "amd-threads"])
def each_route(request, monkeypatch):
    lags, threads = request.param
    monkeypatch.setattr(kernels, "mkl_lags", lambda: lags)
    monkeypatch.setattr(kernels, "_HAS_AVX512", lags)
    monkeypatch.setattr(kernels, "_is_alone", lambda: threads == 1)


def image(channels, height, width):
    return torch.randn(1, height, width, channels).permute(0, 3, 1, 2)


def assert_near(found, expected):
    assert found.shape == expected.shape
    assert (found - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize(("count", "inputs", "outputs"), [(1, 5, 3), (49, 300, 64), (101, 1302, 200), (96, 26, 130)])
def test_panels_give_the_product(count, inputs, outputs):
    rows, weights = torch.randn(count, inputs + 3)[:, :inputs], torch.randn(inputs, outputs)
    out = torch.empty(count, outputs)
    Panels(weights).multiply(rows.numpy(), out.numpy())
    assert_near(out, rows.double() @ weights.double())


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "stride", "size"),
    [
        (64, 64, 3, 1, (10, 16)),
        (52, 104, 3, 1, (13, 61)),
        (48, 48, 3, 1, (1, 171)),
        (48, 48, 3, 1, (171, 1)),
        (64, 512, 3, 2, (9, 21)),
        (100, 520, 1, 1, (11, 97)),
        (20, 40, 2, 2, (12, 300)),
    ],
)
def test_a_convolution_with_its_residual_and_clipping(each_route, monkeypatch, inputs, outputs, kernel, stride, size):
    monkeypatch.setattr(winograd, "_BLOCK", 0)
    monkeypatch.setattr(winograd, "_LEAST_BLOCK", 8)  # so that blocks have neighbours on every side
    weight, bias, x = torch.randn(outputs, inputs, kernel, kernel) / 8, torch.randn(outputs), image(inputs, *size)
    padding = (kernel - 1) // 2
    expected = F.conv2d(x.double(), weight.double(), bias.double(), stride, padding)
    convolution = kernels.Convolution(weight, bias, (stride, stride), (padding, padding))
    residual = image(*expected.shape[1:])
    assert_near(convolution(x), expected)
    assert_near(convolution.clipped(x), expected.relu())
    assert_near(convolution.clipped(x, residual.clone(), 2.0), (expected + residual).clamp(0, 2))
    assert_near(pickle.loads(pickle.dumps(convolution)).clipped(x, top=2.0), expected.clamp(0, 2))


@pytest.mark.parametrize("length", [1, 16, 45])
def test_long_filters_of_each_channel(length):
    weight, bias, x = torch.randn(6, 1, 19), torch.randn(6), torch.randn(length, 6)
    expected = F.conv1d(x.T.double(), weight.double(), bias.double(), padding=9, groups=6).T
    assert_near(kernels.ChannelFilters(weight, bias)(x), expected)


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.slow) for name in NETWORKS])
def full_size(request):
    network, x = untrained(request.param), 3 * torch.randn(1, 213, NETWORKS[request.param][0])
    with torch.no_grad():
        return network, x, plain(request.param, network.state_dict())(x.mT)


def test_a_frozen_network_of_full_size_gives_the_plain_ones_embedding(full_size, each_route):
    network, x, expected = full_size
    frozen, before = copy.deepcopy(network).frozen(), x.clone()
    assert (frozen(x) - expected).norm() < 1e-4 * expected.norm()
    assert torch.equal(x, before)
    before[0, 20, 3] = torch.nan
    assert np.isnan(TorchEmbedder(frozen, "near")([before[0, :60].numpy()])).all()
