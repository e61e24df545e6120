"""A frozen dense block of CAM++ with its transit layer, for one utterance on a CPU.

The layers are so small that passes over memory and calls of torch take as long as the products, so both are few here.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from subtools.nnet import kernels

_NEGLIGIBLE = 1e-15  # of a scale; trained networks have dead channels, whose products would be slow denormal numbers


class _NormReluProduct:
    """Batch norm, ReLU and a product. relu(a * x + b) is a * clamp(x) + b, and the product absorbs a and b."""

    def __init__(self, norm: Any, product: Any) -> None:
        is_dead = norm.scale.abs() < _NEGLIGIBLE
        scale, shift = norm.scale.masked_fill(is_dead, 0), norm.shift.where(~is_dead, norm.shift.relu())
        self._low, self._high = (
            (-shift / scale).where(scale > 0, -math.inf),
            (-shift / scale).where(scale < 0, math.inf),
        )
        bias = product.weight @ shift
        self._linear = kernels.Linear(product.weight * scale, bias if product.bias is None else bias + product.bias)

    def __call__(self, x: Tensor) -> Tensor:
        return self._linear(x.clamp(self._low, self._high))


class _Layer:
    def __init__(self, layer: Any) -> None:
        gated = layer.cam_layer
        self.widths = layer.linear1.weight.shape[1], len(gated.linear_local.weight)
        self._narrow = _NormReluProduct(layer.nonlinear1, layer.linear1)
        self._squeeze, self._excite = (kernels.Linear(one.weight, one.bias) for one in (gated.linear1, gated.linear2))
        self._local = kernels.Linear(gated.linear_local.weight, None, gated.linear_local.offsets)

    def append(self, whole: Tensor, means: Tensor, segment_of_frame: Tensor) -> None:
        filled, growth = self.widths
        hidden = self._narrow(whole.narrow(1, 0, filled)).relu_()
        gates = self._excite(self._squeeze(means @ hidden).relu_()).sigmoid_()
        target = whole.narrow(1, filled, growth)
        torch.mul(self._local.shifted(hidden), gates.index_select(0, segment_of_frame), out=target)


class DenseKernel:
    """From frames [time, channel] to those after the transit layer."""

    def __init__(self, layers: Iterable[Any], transit: Any) -> None:
        self._layers, self._outputs = [_Layer(layer) for layer in layers], transit.linear.weight.shape[1]
        self._transit = _NormReluProduct(transit.nonlinear, transit.linear)

    def __call__(self, x: Tensor, means: Tensor, segment_of_frame: Tensor) -> Tensor:
        whole = x.new_empty(len(x), self._outputs)
        whole[:, : x.shape[1]] = x
        for layer in self._layers:
            layer.append(whole, means, segment_of_frame)
        return self._transit(whole)
