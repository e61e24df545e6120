"""Each pooling against its definition, written as loops over heads in numpy."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

from subtools.nnet.pooling import POOLINGS
from subtools.nnet.settings import ModelSettings

X = np.random.default_rng(0).normal(1, 1, (11, 12))


def pooled(name, **params):
    torch.manual_seed(0)
    pooling = POOLINGS[name](
        12, ModelSettings(pooling=name, pooling_params={"num_head": 4, "hidden_size": 5} | params)
    ).double()
    for weight in pooling.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    result = pooling(torch.tensor(X)[None])[0].detach().numpy()
    assert len(result) == pooling.output_dim
    return result, {
        key: value.numpy().reshape(len(value), -1) for key, value in pooling.state_dict().items() if value.ndim
    }


def moments(x, logits):
    alpha = softmax(logits, axis=0)
    mean = (alpha * x).sum(0)
    return mean, np.sqrt((alpha * (x - mean) ** 2).sum(0))


def affine(weights, name, x, head=0, heads=1):
    bias = weights.get(f"{name}.bias", 0 * weights[f"{name}.weight"][:, :1])
    return x @ np.split(weights[f"{name}.weight"], heads)[head].T + np.split(bias[:, 0], heads)[head]


def test_statistics():
    np.testing.assert_allclose(pooled("statistics")[0], np.r_[X.mean(0), X.std(0)])
    np.testing.assert_allclose(pooled("statistics", stddev=False)[0], X.mean(0))


def test_attentive():
    result, weights = pooled("attentive")
    logits = affine(weights, "linear2", np.maximum(affine(weights, "linear1", X), 0))
    np.testing.assert_allclose(result, np.concatenate(moments(X, logits)))


@pytest.mark.parametrize("name", ["multi-head", "global-multi", "multi-resolution"])
@pytest.mark.parametrize("params", [{}, {"share": False}, {"affine_layers": 2, "fixed": False}, {"stddev": False}])
def test_heads(name, params):
    result, weights = pooled(name, **params)
    assert ("linear1.bias" in weights) == (name != "multi-head")
    parts = []
    for head in range(4):
        x = X[:, 3 * head : 3 * head + 3] if name == "multi-head" else X
        logits = affine(weights, "linear1", x, head, 4)
        if params.get("affine_layers"):
            logits = affine(weights, "linear2", np.maximum(logits, 0), head, 4)
        assert logits.shape[1] == (1 if params.get("share", True) else x.shape[1])
        if name != "global-multi":
            logits /= [1, 1, 5, 5][head] if params.get("fixed", True) else 1 + weights["tau"][head] ** 2
        parts.append(moments(x, logits))
    means, deviations = map(np.concatenate, zip(*parts, strict=True))
    np.testing.assert_allclose(result, np.r_[means, deviations] if params.get("stddev", True) else means)


@pytest.mark.parametrize(
    "params", [{}, {"share": False, "affine_layers": 2}, {"time_attention": True, "stddev": False}]
)
def test_mqmha(params):
    result, weights = pooled("mqmha", num_q=3, **params)
    parts = []
    for head, query in np.ndindex(4, 3):
        x, at = X[:, 3 * head : 3 * head + 3], 3 * head + query
        logits = affine(weights, "linear1", np.c_[x, 0 * x + x.mean(0)] if "time_attention" in params else x, at, 12)
        if "affine_layers" in params:
            scale, shift = (np.split(weights[f"bn.{name}"][:, 0], 12)[at] for name in ("weight", "bias"))
            hidden = np.maximum(logits, 0)
            hidden = (hidden - hidden.mean(0)) / np.sqrt(hidden.var(0) + 1e-5) * scale + shift
            logits = affine(weights, "linear2", np.tanh(hidden), at, 12)
        parts.append(moments(x, logits))
    means, deviations = map(np.concatenate, zip(*parts, strict=True))
    np.testing.assert_allclose(result, np.r_[means, deviations] if params.get("stddev", True) else means)


def test_lde():
    result, weights = pooled("lde")
    residuals = X[:, :, None] - weights["mu"]
    nearness = softmax(-(weights["s"][:, 0] ** 2) * (residuals**2).sum(1), axis=1)
    np.testing.assert_allclose(result, (nearness[:, None] * residuals).mean(0).ravel(), atol=1e-8)


@pytest.mark.parametrize("name", POOLINGS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_constant_chunk_has_finite_gradients_in_any_precision(name, dtype):
    pooling = POOLINGS[name](16, ModelSettings(pooling=name))
    x = torch.full((2, 9, 16), 300.0, dtype=dtype, requires_grad=True)  # its square overflows fp16
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        result = pooling(x)
    result.mean().backward()
    assert result.dtype == torch.float32
    assert result.isfinite().all()
    assert x.grad.isfinite().all()
