"""Each loss against its definition, written with angles and loops."""

import math

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

from subtools.nnet.losses import Classifier
from subtools.nnet.settings import LossSettings

rng = np.random.default_rng(0)
X, LABELS = 3 * rng.normal(size=(6, 8)), np.array([0, 1, 2, 3, 4, 0])
PSI = {
    "am": lambda c, m: c - m,
    "aam": lambda c, m: math.cos(math.acos(c) + m),
    "sm1": lambda c, m: c - m * (1 - c),
    "sm2": lambda c, m: c - m * (1 - c**2),
    "sm3": lambda c, m: c - m * (1 - c) ** 2,
}


def classifier(**settings):
    torch.manual_seed(0)
    return Classifier(8, 5, LossSettings(**settings)).double()


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def by_hand(weight, settings, lam):
    centres = unit(weight)
    cosines = (unit(X) @ centres.T).reshape(6, 5, -1).max(2)
    tau = 0.99 * cosines[range(6), LABELS].mean()
    total = 0
    for x, row, label in zip(X, cosines, LABELS, strict=True):
        wrong = [j for j in range(5) if j != label]

        def annealed(c, margin):
            return (PSI[settings.method](c, margin) + lam * c) / (1 + lam)

        logits = row.copy()
        logits[label] = annealed(row[label], settings.m)
        for j in wrong:
            if settings.double:
                logits[j] = annealed(row[j], -settings.m)
            if j in sorted(wrong, key=lambda j: -row[j])[: settings.top_k]:
                logits[j] = annealed(row[j], -settings.top_k_m)
            if settings.curricular and row[j] > logits[label]:
                logits[j] = row[j] * (tau + row[j])
        scale = settings.s if settings.feature_normalize and not settings.ring_loss else np.linalg.norm(x)
        total -= log_softmax(scale * logits / settings.t)[label]
        if settings.mhe_loss:
            total += settings.mhe_w * np.mean([1 / np.sum((centres[j] - centres[label]) ** 2) for j in wrong])
        else:
            total += settings.inter_loss * np.log(softmax(scale * row)[wrong].mean())
        total += settings.ring_loss * (np.linalg.norm(x) - 20) ** 2 / 2
    return total / 6, cosines


@pytest.mark.parametrize("lam", [0, 3])
@pytest.mark.parametrize(
    "settings",
    [
        *({"method": method, "m": 0.3} for method in PSI),
        {"t": 0.5, "s": 12},
        {"feature_normalize": False},
        {"mhe_loss": True, "mhe_w": 0.5, "inter_loss": 9},
        {"inter_loss": 0.3},
        {"ring_loss": 0.01},
        {"double": True},
        {"double": True, "method": "aam"},
        {"curricular": True, "method": "aam"},
        {"sub_centers": 3, "method": "aam", "top_k": 2},
        {"top_k": 9},
    ],
    ids=str,
)
def test_margin_losses(settings, lam):
    head = classifier(**settings)
    head.strength = 1 / (1 + lam)
    expected, cosines = by_hand(head.weight.detach().numpy()[:, :, 0], head.settings, lam)
    loss, logits = head(torch.tensor(X), torch.tensor(LABELS))
    assert loss.item() == pytest.approx(expected, rel=1e-9)
    np.testing.assert_allclose(unit(logits.detach().numpy()), unit(cosines))
    plain = -log_softmax(logits.detach().numpy(), 1)[range(6), LABELS].mean()
    assert head.eval()(torch.tensor(X), torch.tensor(LABELS))[0].item() == pytest.approx(plain)


@pytest.mark.parametrize("settings", [{"method": "softmax"}, {"margin_loss": False}])
def test_softmax(settings):
    head = classifier(**settings)
    head.bias.data += torch.arange(5)
    logits = X @ head.weight.detach().numpy()[:, :, 0].T + np.arange(5)
    assert head(torch.tensor(X), torch.tensor(LABELS))[0].item() == pytest.approx(
        -log_softmax(logits, 1)[range(6), LABELS].mean()
    )


def test_aam_grows_with_the_angle_all_the_way_round():
    head = Classifier(3, 2, LossSettings(method="aam", m=0.5, s=4)).double()
    head.weight.data = torch.tensor([[1.0, 0, 0], [0, 0, 1]]).double()[:, :, None]
    angles = torch.linspace(0, math.pi, 400).double()
    losses = np.array([head(torch.stack([a.cos(), a.sin(), 0 * a])[None], torch.tensor([0]))[0].item() for a in angles])
    assert (np.diff(losses) > 0).all()
    assert np.diff(losses).max() < 0.04


@pytest.mark.parametrize("method", PSI)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_an_embedding_on_its_class_weight_has_finite_gradients(method, dtype):
    head = classifier(method=method, top_k=2, mhe_loss=True).float()
    head.weight.data = torch.eye(5, 8)[:, :, None]
    x = torch.cat([torch.eye(2, 8), -torch.eye(2, 8)]).to(dtype).requires_grad_()
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        loss, _ = head(x, torch.tensor([0, 0, 0, 0]))
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(t.isfinite().all() for t in (loss, x.grad, head.weight.grad))
