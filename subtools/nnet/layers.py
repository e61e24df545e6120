"""Layers on [batch, time, channel]. Their weights have Conv1d's shapes, but they run as matrix products."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.settings import AffineSettings


def _double_swish(x: Tensor) -> Tensor:
    return x * torch.sigmoid(x - 1)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "selu": F.selu,
    "mish": F.mish,
    "tanh": torch.tanh,
    "swish": F.silu,
    "gelu": F.gelu,
    "double_swish": _double_swish,
}


class TimeConv(nn.Module):
    """A zero-padded convolution over the frames at `offsets`. With `groups`, each has its own channels."""

    def __init__(
        self, inputs: int, outputs: int, offsets: Sequence[int] = (0,), *, bias: bool = True, groups: int = 1
    ) -> None:
        super().__init__()
        self.offsets, self.groups = tuple(offsets), groups
        bound = 1 / math.sqrt(inputs // groups * len(offsets))  # Conv1d's initialisation
        self.weight = nn.Parameter(torch.empty(outputs, inputs // groups, len(offsets)).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        taps = [x]
        if self.offsets != (0,):
            before, after = max(0, -min(self.offsets)), max(0, *self.offsets)
            padded = F.pad(x, (0, 0, before, after))
            taps = [padded.narrow(1, before + offset, x.shape[1]) for offset in self.offsets]
        if self.groups == 1:
            return F.linear(
                torch.cat(taps, -1) if len(taps) > 1 else taps[0], self.weight.transpose(1, 2).flatten(1), self.bias
            )
        grouped = torch.stack(taps, -1).unflatten(2, (self.groups, -1))
        y = torch.einsum("btgck,gock->btgo", grouped, self.weight.unflatten(0, (self.groups, -1))).flatten(2)
        return y if self.bias is None else y + self.bias


def centred(kernel: int, dilation: int = 1) -> range:
    """The frame offsets of an odd kernel."""
    reach = kernel // 2 * dilation
    return range(-reach, reach + 1, dilation)


def normalize_frames(norm: nn.Module, x: Tensor) -> Tensor:
    """Batch norm over batch and time. `norm` is a plain BatchNorm1d, which torch can turn into a synchronised one."""
    return norm(x.flatten(0, 1)).view(x.shape)


class Unit(nn.Module):
    """Convolution, ReLU, batch norm."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, *, bias: bool = False) -> None:
        super().__init__()
        self.conv = TimeConv(inputs, outputs, centred(kernel, dilation), bias=bias)
        self.bn = nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return normalize_frames(self.bn, F.relu(self.conv(x)))


class AffineBlock(nn.Module):
    """A layer after the pooling, on [batch, channel]: affine, activation and batch norm."""

    def __init__(self, inputs: int, outputs: int, settings: AffineSettings) -> None:
        super().__init__()
        self.affine = TimeConv(inputs, outputs)
        self._name, self._norm_first = settings.nonlinearity, settings.bn_relu
        norm = settings.bn_params
        self.batchnorm = (
            nn.BatchNorm1d(outputs, momentum=norm.momentum, affine=norm.affine) if settings.bn else nn.Identity()
        )
        if self._name in ("relu", "leaky_relu", "tanh"):
            nn.init.kaiming_uniform_(self.affine.weight, mode="fan_out", nonlinearity=self._name)
        else:
            nn.init.xavier_normal_(self.affine.weight)
        assert self.affine.bias is not None
        nn.init.zeros_(self.affine.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.affine(x)
        if self._name is None:
            return self.batchnorm(x)
        activation = ACTIVATIONS[self._name]
        return activation(self.batchnorm(x)) if self._norm_first else self.batchnorm(activation(x))
