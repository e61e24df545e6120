from typing import get_args

import pytest
import torch
import torch.nn.functional as F

from subtools.nnet.encoders import ENCODERS, build_network
from subtools.nnet.layers import ACTIVATIONS, AffineBlock, TimeConv
from subtools.nnet.pooling import POOLINGS
from subtools.nnet.settings import Activation, AffineSettings, Encoder, ModelSettings, Pooling
from tests.nnet.plain import PlainEcapa, PlainResNet34


def network(dim=80, **settings):
    torch.manual_seed(0)
    return build_network(dim, ModelSettings(**settings))


def test_the_settings_name_what_the_registries_hold():
    for names, registry in ((Encoder, ENCODERS), (Pooling, POOLINGS), (Activation, ACTIVATIONS)):
        assert set(get_args(names)) == set(registry)


@pytest.mark.parametrize(
    ("settings", "count", "tolerance"),
    [
        ({}, 5_795_648, 0),
        ({"channels": 1024}, 20_757_824, 0),
        # As published: Desplanques et al. for ECAPA, and WeSpeaker for the others.
        ({"encoder": "ecapa-paper"}, 6.2e6, 0.01),
        ({"encoder": "ecapa-paper", "channels": 1024}, 14.7e6, 0.01),
        ({"encoder": "xvector"}, 4.61e6, 0.01),
        ({"encoder": "resnet34"}, 6.63e6, 0.01),
        ({"encoder": "resnet293"}, 28.62e6, 0.01),
    ],
)
def test_parameter_counts(settings, count, tolerance):
    assert sum(weight.numel() for weight in network(**settings).parameters()) == pytest.approx(count, rel=tolerance)


@pytest.mark.parametrize("encoder", ["ecapa", "ecapa-paper", "resnet34"])
@pytest.mark.parametrize("training", [True, False])
def test_the_fast_network_equals_the_plain_one_in_output_and_gradient(encoder, training):
    plain = PlainResNet34(20, 4) if encoder == "resnet34" else PlainEcapa(20, 32, paper=encoder != "ecapa")
    fast = network(20, encoder=encoder, channels=4 if encoder == "resnet34" else 32).double().train(training)
    plain.double().train(training)
    plain.load_state_dict(fast.state_dict())
    x, direction = (
        torch.randn(5, 37, 20, dtype=torch.float64),
        torch.randn(5, len(fast.fc2.affine.weight), dtype=torch.float64),
    )
    results = []
    for model, arrange in ((fast, lambda x: x), (plain, lambda x: x.transpose(1, 2))):
        output = model(arrange(given := x.clone().requires_grad_()))
        (output * direction).sum().backward()
        gradients = {f"gradient of {name}": 0 * w if w.grad is None else w.grad for name, w in model.named_parameters()}
        results.append({"output": output, "input's gradient": given.grad, **gradients, **model.state_dict()})
    torch.testing.assert_close(*results, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("encoder", ["ecapa-paper", "xvector", "resnet18", "resnet50"])
def test_folded_layers_and_padded_batches_change_no_embedding(encoder):
    model = network(13, encoder=encoder, channels=8).double()
    for name, weight in model.named_parameters():
        if "bn" in name:  # scales of either sign, and zero
            weight.data = torch.randn_like(weight) * (torch.rand_like(weight) > 0.1)
    model(torch.randn(4, 30, 13).double())
    utterances = [torch.randn(length, 13).double() for length in (1, 100, 101, 1000)]
    alone = torch.cat([model.eval()(x[None]) for x in utterances])
    padded = torch.nn.utils.rnn.pad_sequence(utterances, batch_first=True)
    torch.testing.assert_close(model.frozen()(padded, lengths=[len(x) for x in utterances]), alone)


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize(
    "form",
    [
        {"pooling_params": {"context": [-1, 0, 2], "share": False}, "ecapa": {"global_context": True}},
        {"pooling_params": {"stddev": False}},
        {"unbiased_variance": True, "ecapa": {"global_context": True}},
    ],
)
def test_a_pooling_ignores_the_padding(pooling, form):
    model = network(13, encoder="xvector", pooling=pooling, channels=16, aggregation_channels=16, **form)
    model, utterances = model.double().eval(), [torch.randn(length, 13).double() for length in (1, 7, 30)]
    padded = torch.nn.utils.rnn.pad_sequence(utterances, batch_first=True)
    torch.testing.assert_close(model(padded, lengths=[1, 7, 30]), torch.cat([model(x[None]) for x in utterances]))


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("encoder", ["ecapa", "ecapa-paper", "xvector", "resnet18", "resnet50"])
def test_each_encoder_works_with_each_pooling_at_any_length(encoder, pooling):
    model = network(13, encoder=encoder, pooling=pooling, channels=16, embd_dim=6)
    model(torch.randn(3, 20, 13)).square().mul(torch.randn(3, 6)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)
    short, others = torch.randn(1, 1, 13), torch.randn(2, 1, 13)
    torch.testing.assert_close(model.eval()(short), model(torch.cat([short, others]))[:1], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_context_is_a_convolution_with_gaps(groups):
    layer, x = TimeConv(4, 6, (-3, 0, 1), groups=groups), torch.randn(2, 9, 4)
    kernel = torch.zeros(6, 4 // groups, 7)
    kernel[:, :, [0, 3, 4]] = layer.weight.detach()
    torch.testing.assert_close(
        layer(x), F.conv1d(x.transpose(1, 2), kernel, layer.bias, padding=3, groups=groups).transpose(1, 2)
    )


def test_positions_and_the_order_of_norm_and_activation():
    model, x = (
        network(8, channels=8, fc1=True, fc2_params={"nonlinearity": "relu", "bn": False}).eval(),
        torch.randn(2, 9, 8),
    )
    torch.testing.assert_close(model(x, "near"), model(x, "near_affine").relu())
    torch.testing.assert_close(model(x, "near_affine"), model.fc2.affine(model.fc1.batchnorm(model(x, "far").relu())))
    usual, swapped = (
        AffineBlock(4, 4, AffineSettings(nonlinearity="relu", **{"bn-relu": first})) for first in (False, True)
    )
    assert usual(torch.randn(50, 4)).min() < 0 <= swapped(torch.randn(50, 4)).min()
