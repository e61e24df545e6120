"""ASV-Subtools' encoders in training and in batches. The importer's tests compare them with the original."""

import numpy as np
import pytest
import torch

from subtools.errors import SubtoolsError
from subtools.nnet.encoders import build_network
from subtools.nnet.layers import SemiOrthogonal
from subtools.nnet.settings import ModelSettings
from tests.nnet.small import OF_ASV
from tests.nnet.test_published import trained


@pytest.mark.parametrize("form", OF_ASV)
@torch.no_grad()
def test_an_embedding_is_the_same_whether_folded_or_padded(form):
    network = trained(OF_ASV[form])[0].eval()
    utterances = [5 * torch.randn(length, 24).double() for length in (18, 99, 100, 101, 102, 1, 2, 6, 7, 11)]
    alone = torch.cat([network(x[None]) for x in utterances])
    network.frozen()
    for part in (slice(None), slice(5, 8)):
        padded = torch.nn.utils.rnn.pad_sequence(utterances[part], batch_first=True)
        torch.testing.assert_close(network(padded, lengths=[len(x) for x in utterances[part]]), alone[part])


@pytest.mark.parametrize("form", OF_ASV)
def test_every_weight_gets_a_gradient_in_mixed_precision(form):
    torch.manual_seed(0)
    network = build_network(24, ModelSettings(**OF_ASV[form]))
    with torch.autocast("cpu", torch.bfloat16):
        embeddings = network(torch.randn(4, 30, 24))
    (embeddings * torch.randn_like(embeddings)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters() if weight.requires_grad)


@pytest.mark.parametrize("form", ["repspk", "repvgg"])
def test_repvgg_folds_into_one_convolution_a_block(form):
    kinds = [type(layer) for layer in trained(OF_ASV[form])[0].frozen().modules()]
    assert kinds.count(torch.nn.Conv2d) == 6
    assert torch.nn.BatchNorm2d not in kinds


@pytest.mark.parametrize(("spread", "speed"), [(0.05, 1 / 8), (0.2, 1 / 16), (0.6, 1 / 32)])
def test_the_semi_orthogonal_step_by_its_singular_values(spread, speed):
    layer, values = SemiOrthogonal(5, 4, (-2, 0)), 3 + 3 * spread * np.linspace(-1, 1, 4)
    layer.weight.data *= torch.tensor(values).float()[:, None, None]
    for step in (1, 2, 3, 4):
        layer.constrain(step)
    expected = values - 4 * speed * (values**2 * (values**2).sum() / (values**4).sum() - 1) * values
    np.testing.assert_allclose(layer.weight.detach().flatten(1).norm(dim=1), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "phrase"),
    [
        ({"encoder": "conformer", "channels": 12}, "even number of channels for each head"),
        ({"encoder": "conformer", "encoder_params": {"pos_enc_type": "rel_pos"}}, "should be 'rot_pos' or"),
        ({"encoder": "repvgg", "encoder_params": {"num_blocks": [1]}}, "need 4 values"),
        ({"encoder": "se-resnet", "encoder_params": {"planes": [8]}}, "each of the four stages"),
        ({"channels": 8, "pooling": "mqmha"}, "num_head=16 must divide"),
    ],
)
def test_sizes_that_do_not_fit_together_are_refused(model, phrase):
    with pytest.raises(SubtoolsError, match=phrase):
        build_network(24, ModelSettings(**model))
