"""Optimisers and what surrounds them, on a task that is not about speakers, against formulas in numpy."""

import numpy as np
import pytest
import torch

from subtools.egs.loader import Batch
from subtools.training.optimizers import OPTIMIZERS
from subtools.training.settings import OptimizerSettings
from subtools.training.task import Task
from subtools.training.updates import Updater

rng = np.random.default_rng(0)
START, GRADIENTS = rng.normal(size=(3, 4)), rng.normal(size=(12, 3, 4))
LR, DECAY, B1, B2, B3 = 0.05, 0.1, 0.8, 0.9, 0.7


class Linear(Task):
    """Its gradient is the mean of the batch."""

    def __init__(self):
        self.model = torch.nn.Linear(4, 3, bias=False)
        self.model.weight.data = torch.tensor(START).float()

    def loss(self, batch):
        return (self.model.weight * batch.tensors["x"].mean(0)).sum(), {}


def batch(x):
    return Batch([str(n) for n in range(len(x))], {"x": torch.tensor(x).float()})


def updater(task, precision="fp32", **settings):
    usual = {"weight_decay": DECAY, "beta1": B1, "beta2": B2, "beta3": B3, "max_change": 0}
    return Updater(task, OptimizerSettings(**usual | settings), precision, torch.device("cpu"))


def trained(steps=12, **settings):
    update = updater(task := Linear(), **settings)
    for gradient in GRADIENTS[:steps]:
        update.step([batch(gradient[None])], LR)
    return task.model.weight.detach().numpy()


def by_hand(name):
    w, m, v, cap, momentum, norm = START.copy(), 0, 0, 0, 0, np.sum(GRADIENTS[0] ** 2)
    for t, g in enumerate(GRADIENTS, 1):
        g = g + DECAY * w if name in ("sgd", "adam", "radam") else g
        m, v = B1 * m + (1 - B1) * g, B2 * v + (1 - B2) * g**2
        m_hat, root = m / (1 - B1**t), np.sqrt(v / (1 - B2**t))
        if name.startswith("sgd"):
            step = momentum = B1 * momentum + g
        elif name in ("adam", "adamW"):
            step = m_hat / root
        elif name == "adamod":
            size = 1 / (1 - B1**t) / root
            cap = B3 * cap + (1 - B3) * size
            step = np.minimum(size, cap) * m
        elif name == "novograd":
            norm = B2 * norm + (1 - B2) * np.sum(g**2)
            step = momentum = B1 * momentum + g / np.sqrt(norm)
        elif name == "muon":
            left, values, right = np.linalg.svd((1 - B1) * g + B1 * m, full_matrices=False)
            values /= np.linalg.norm(values)
            for _ in range(5):
                values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
            assert (np.abs(values - 1) < 0.35).all()
            step = 0.2 * np.sqrt(4) * left * values @ right
        else:
            rho = 19 - 2 * t * B2**t / (1 - B2**t)
            step = m_hat / root * np.sqrt((rho - 4) * (rho - 2) * 19 / (15 * 17 * rho)) if rho > 5 else m_hat
        step = step if name in ("sgd", "adam", "radam") else step + DECAY * w
        w = w - LR * step * (min(np.linalg.norm(w), 10) / np.linalg.norm(step) if name == "ralamb" else 1)
    return w


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimisers(name):
    np.testing.assert_allclose(trained(name=name), by_hand(name), atol=2e-5)


PLAIN = {"name": "sgd", "beta1": 0, "weight_decay": 0}


def test_clipping_centralisation_and_lookahead():
    g = GRADIENTS
    np.testing.assert_allclose(
        trained(1, **PLAIN, max_change=0.5), START - LR * 0.5 * g[0] / np.linalg.norm(g[0]), atol=1e-6
    )
    np.testing.assert_allclose(trained(1, **PLAIN, max_change=50), START - LR * g[0], atol=1e-6)
    np.testing.assert_allclose(
        trained(1, **PLAIN, gc=True), START - LR * (g[0] - g[0].mean(1, keepdims=True)), atol=1e-6
    )
    looked = trained(7, **PLAIN, lookahead={"k": 3, "alpha": 0.25})
    np.testing.assert_allclose(looked, START - LR * (0.25 * g[:6].sum(0) + g[6]), atol=1e-6)


def test_accumulation_equals_the_joined_batch():
    updater(task := Linear(), **PLAIN).step([batch(GRADIENTS[:9]), batch(GRADIENTS[9:])], LR)
    np.testing.assert_allclose(task.model.weight.detach(), START - LR * GRADIENTS.mean(0), atol=1e-6)


class Normed(Linear):
    def __init__(self):
        self.model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))

    def loss(self, batch):
        return self.model(batch.tensors["x"]).float()[0].sum() * 100, {}


def test_a_nan_step_leaves_no_trace():
    update = updater(task := Normed(), name="adam")
    before = {name: value.clone() for name, value in task.model.state_dict().items()}
    assert update.step([batch(GRADIENTS[0]), batch(GRADIENTS[1] * np.nan)], LR) is None
    torch.testing.assert_close(task.model.state_dict(), before, rtol=0, atol=0)
    assert not any(x.any() for state in update.state_dict()["optimizer"]["state"].values() for x in state.values())


def test_an_fp16_overflow_only_lowers_the_scale():
    update = updater(task := Normed(), "fp16")
    before = task.model[0].weight.clone()
    assert update.step([batch(GRADIENTS[0])], LR) is not None
    assert torch.equal(task.model[0].weight, before)
    assert update.state_dict()["scaler"]["scale"] == 32768
    for _ in range(20):
        update.step([batch(GRADIENTS[0])], LR)
    assert not torch.equal(task.model[0].weight, before)


@pytest.mark.parametrize("name", ["sgd", "adamW"])
def test_clipping_by_value_a_parts_own_rate_and_a_given_momentum(name):
    task, weight = Linear(), torch.nn.Parameter(torch.tensor(START).float())
    inner, task.model = task.model, torch.nn.ModuleDict({"head": task.model})
    task.loss = lambda batch: ((inner.weight * batch.tensors["x"][0]).sum(), {})
    update = updater(task, name=name, clip_value=0.5, epsilon=0.1, rate_factors={"head": 3})
    theirs = {
        "sgd": torch.optim.SGD([weight], 3 * LR, 0.5, 0, DECAY),
        "adamW": torch.optim.AdamW([weight], 3 * LR, (0.5, B2), 0.1, DECAY),
    }
    for gradient in GRADIENTS:
        update.step([batch(gradient[None])], LR, 0.5)
        weight.grad = torch.tensor(gradient.clip(-0.5, 0.5)).float()
        theirs[name].step()
    assert update.gradient_norm == pytest.approx(np.linalg.norm(GRADIENTS[-1]))
    assert update.step([batch(np.full((1, 3, 4), np.inf))], LR) is None
    torch.testing.assert_close(inner.weight, weight)
