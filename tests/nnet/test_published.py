"""The networks that other toolkits publish, against plain implementations."""

import pytest
import torch

from subtools.errors import SubtoolsError
from subtools.nnet.encoders import build_network
from subtools.nnet.settings import ModelSettings
from subtools.settings import merged
from subtools.training.group import replace_norms
from tests.nnet import plain_published
from tests.nnet.small import SMALL

FORMS = SMALL | {
    "campplus without epsilon": merged(
        SMALL["campplus"], {"variance_epsilon": 0, "encoder_params": {"growth_rate": 3}}
    ),
    "flat redimnet2": merged(
        SMALL["redimnet2"], {"encoder_params": {"agg_gnorm": False, "return_2d_output": False, "group_divisor": 2}}
    ),
    "headless redimnet2": SMALL["redimnet2"] | {"aggregation_channels": None},
    "wider xvector-kaldi": SMALL["xvector-kaldi"]
    | {"encoder_params": {"kernels": [5, 1, 3], "dilations": [1, 1, 4], "widths": [7, 9, 11]}},
}


def trained(model):
    """In float64, with no weight at its first value, and batch norm's scales of either sign, tiny and zero."""
    torch.manual_seed(0)
    settings = ModelSettings(**model, embd_dim=6)
    network = build_network(24, settings).double()
    for weight in network.parameters():
        weight.data += (0.5 if weight.ndim == 1 else 0.05) * torch.randn_like(weight)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm1d) and norm.affine and norm.num_features > 3:
            norm.weight.data[:3] = torch.tensor([0, 1e-30, -0.7])
    network(3 * torch.randn(4, 40, 24).double())
    return network, settings


@pytest.mark.parametrize("form", FORMS)
def test_training_equals_the_plain_network_in_output_and_gradient(form):
    network, settings = trained(FORMS[form])
    weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    x, direction = torch.randn(3, 211 if "campplus" in form else 37, 24).double(), torch.randn(3, 6).double()
    outputs = plain_published.embed(network.state_dict() | weights, x, settings, training=True), network(x)
    # This also fails for a weight that is not used, on which DDP would stall.
    plain, fast = ([y, *torch.autograd.grad((y * direction).sum(), list(weights.values()))] for y in outputs)
    torch.testing.assert_close(fast, plain, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
@torch.no_grad()
def test_an_embedding_is_the_plain_one_whether_folded_or_padded(form):
    network, settings = trained(FORMS[form])
    utterances = [5 * torch.randn(length, 24).double() for length in (18, 199, 202, 403, 1, 2, 3, 7)]
    alone = torch.cat([network.eval()(x[None]) for x in utterances])
    plain = [plain_published.embed(network.state_dict(), x[None], settings, training=False) for x in utterances[:4]]
    torch.testing.assert_close(alone[:4], torch.cat(plain))
    assert alone.isfinite().all()
    network.frozen()
    for part in (slice(None), slice(4, 7)):
        padded = torch.nn.utils.rnn.pad_sequence(utterances[part], batch_first=True)
        torch.testing.assert_close(network(padded, lengths=[len(x) for x in utterances[part]]), alone[part])


@pytest.mark.parametrize("encoder", SMALL)
def test_mixed_precision_stays_near_and_every_norm_can_be_synchronised(encoder):
    torch.manual_seed(0)
    network, x = build_network(24, ModelSettings(**SMALL[encoder])), torch.randn(8, 40, 24)
    exact = network(x)
    with torch.autocast("cpu", torch.bfloat16):
        rough = network(x)
    (rough * torch.randn_like(exact)).sum().backward()
    assert torch.cosine_similarity(rough.float(), exact).min() > 0.9
    assert all(weight.grad.isfinite().all() for weight in network.parameters() if weight.requires_grad)
    replace_norms(network, torch.nn.SyncBatchNorm)
    norms = [layer for layer in network.modules() if hasattr(layer, "running_mean")]
    assert all(type(norm) is torch.nn.SyncBatchNorm for norm in norms)
    torch.testing.assert_close(network(x), exact)
    assert {int(norm.num_batches_tracked) for norm in norms} == {3}  # so each was called, not only read


@pytest.mark.parametrize(
    ("dim", "model", "phrase"),
    [
        (20, {"encoder": "redimnet2"}, "divides the frequencies by 8, and the features have 20"),
        (24, {"encoder": "redimnet2", "encoder_params": {"blocks": [1]}}, "one value for each stage"),
        (24, {"encoder": "redimnet2", "encoder_params": {"group_divisor": 5}}, "must divide the 24 channels"),
        (24, {"encoder": "campplus", "encoder_params": {"layers": [1]}}, "one value for each block"),
        (24, {"encoder": "eres2netv2", "encoder_params": {"blocks": [1]}}, "each of the four stages"),
        (24, {"encoder": "xvector-kaldi", "encoder_params": {"kernels": [4, 3, 3, 1, 1]}}, "an odd kernel"),
    ],
)
def test_sizes_that_do_not_fit_together_are_refused(dim, model, phrase):
    with pytest.raises(SubtoolsError, match=phrase):
        build_network(dim, ModelSettings(**model))
