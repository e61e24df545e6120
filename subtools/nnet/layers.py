"""Layers on [batch, time, channel]. Their weights have Conv1d's shapes, but they run as matrix products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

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
    """A convolution over the frames at `offsets`. With `groups`, each group has its own channels.

    Zeros stand in for frames past the ends. Without `padded`, only the frames whose offsets all exist are given.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        offsets: Sequence[int] = (0,),
        *,
        bias: bool = True,
        groups: int = 1,
        padded: bool = True,
    ) -> None:
        super().__init__()
        self.offsets, self.groups, self.padded = tuple(offsets), groups, padded
        bound = 1 / math.sqrt(inputs // groups * len(offsets))  # Conv1d's initialisation
        self.weight = nn.Parameter(torch.empty(outputs, inputs // groups, len(offsets)).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound)) if bias else None

    def matrix(self) -> Tensor:
        """The weight as [outputs, offsets * inputs], for frames that `_spliced` has joined."""
        return self.weight.transpose(1, 2).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        if self.groups == 1:
            return F.linear(_spliced(x, self.offsets, self.padded), self.matrix(), self.bias)
        grouped = torch.stack(_taps(x, self.offsets, self.padded), -1).unflatten(2, (self.groups, -1))
        y = torch.einsum("btgck,gock->btgo", grouped, self.weight.unflatten(0, (self.groups, -1))).flatten(2)
        return y if self.bias is None else y + self.bias


def _taps(x: Tensor, offsets: tuple[int, ...], padded: bool = True) -> list[Tensor]:
    """For each offset, a view of x that is shifted by it."""
    before, after = max(0, -min(offsets)), max(0, *offsets)
    if padded:
        x = F.pad(x, (0, 0, before, after))
    return [x.narrow(1, before + offset, x.shape[1] - before - after) for offset in offsets]


class _Splice(torch.autograd.Function):
    """Splices frames, with a faster backward pass: autograd would pad each tap's gradient before adding them up."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offsets: tuple[int, ...]) -> Tensor:
        ctx.offsets = offsets
        return torch.cat(_taps(x, offsets), -1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        parts = dict(zip(ctx.offsets, gradient.chunk(len(ctx.offsets), -1), strict=True))
        total = parts.pop(0).clone(memory_format=torch.contiguous_format)
        for offset, part in parts.items():
            if (overlap := gradient.shape[1] - abs(offset)) > 0:
                total.narrow(1, max(offset, 0), overlap).add_(part.narrow(1, max(-offset, 0), overlap))
        return total, None


def _gathered(x: Tensor, offsets: tuple[int, ...], padded: bool) -> Tensor:
    """Splices with one lookup. The exporter's time grows with the square of the number of slices in a graph."""
    before, after = max(0, -min(offsets)), max(0, *offsets)
    if padded:
        x = F.pad(x, (0, 0, before, after))
    index = torch.arange(before, x.shape[1] - after)[:, None] + torch.tensor(offsets)
    return x.index_select(1, index.flatten()).view(x.shape[0], index.shape[0], -1)


def _spliced(x: Tensor, offsets: tuple[int, ...], padded: bool) -> Tensor:
    """Each frame, joined with those at `offsets` from it."""
    if offsets == (0,):
        return x
    if torch.compiler.is_exporting():
        return _gathered(x, offsets, padded)
    is_usual = padded and 0 in offsets and len(set(offsets)) == len(offsets)
    if is_usual and x.requires_grad and not torch.compiler.is_compiling():
        return _Splice.apply(x, offsets)
    return torch.cat(_taps(x, offsets, padded), -1)


def centred(kernel: int, dilation: int = 1) -> range:
    """The frame offsets of an odd kernel."""
    reach = kernel // 2 * dilation
    return range(-reach, reach + 1, dilation)


def time_sum(x: Tensor) -> Tensor:
    """The sum over axis 1. An export gets a product with ones, which ONNX Runtime runs several times as fast."""
    if x.ndim == 3 and torch.compiler.is_exporting():
        return (torch.ones_like(x[:, None, :, 0]) @ x)[:, 0]
    return x.sum(1)


def time_mean(x: Tensor, mask: Tensor | None) -> Tensor:
    """Each utterance's mean frame, without its padding."""
    return time_sum(x) / x.shape[1] if mask is None else (x * mask).sum(1) / mask.sum(1)


def frame_counts(x: Tensor, mask: Tensor | None) -> Tensor:
    """Each utterance's length, as [batch, 1], or their one length. As a tensor, it stays free in an exported graph."""
    return torch.ones_like(x[0, :, 0], dtype=torch.long).sum() if mask is None else mask.long().sum(1)


def picked(x: Tensor, index: Tensor) -> Tensor:
    """The frames at `index`, which is [time] for the whole batch, or [batch, time]."""
    return x.index_select(1, index) if index.ndim == 1 else x.take_along_dim(index[..., None], 1)


def masked(x: Tensor, mask: Tensor | None) -> Tensor:
    """x with its padding set to zero, as a convolution expects past an utterance's end."""
    return x if mask is None else x * mask


def scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    """The a and b with which a batch norm in eval mode is a * x + b."""
    weight, bias = (norm.weight.detach(), norm.bias.detach()) if norm.affine else (1.0, 0.0)
    scale = weight / (norm.running_var + norm.eps).sqrt()
    return scale, bias - scale * norm.running_mean


class Product(nn.Module):
    """A TimeConv, and perhaps the batch norm after it, as one constant matrix. Only these can be exported as int8."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, conv: TimeConv, norm: nn.Module | None = None) -> None:
        super().__init__()
        self.offsets, self.padded = conv.offsets, conv.padded
        weight, bias = conv.matrix().detach(), None if conv.bias is None else conv.bias.detach()
        if norm is not None:
            scale, shift = scale_and_shift(norm)
            weight, bias = scale[:, None] * weight, shift if bias is None else shift + scale * bias
        self.register_buffer("weight", weight.contiguous())
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(_spliced(x, self.offsets, self.padded), self.weight, self.bias)


class Folded(Product):
    """Convolution, ReLU and a fixed batch norm, as one product and one pass over its result.

    With the norm as a * y + b, a * relu(z) + b is a * z + b, kept above b where a > 0 and below b where a < 0.
    """

    low: Tensor
    high: Tensor | None

    def __init__(self, conv: TimeConv, norm: Any) -> None:
        absent = isinstance(norm, nn.Identity)
        super().__init__(conv, None if absent else norm)
        ones = self.weight.new_ones(len(self.weight))
        scale, shift = (ones, 0 * ones) if absent else scale_and_shift(norm)
        self.register_buffer("low", shift.masked_fill(scale < 0, -math.inf))
        self.register_buffer("high", shift.masked_fill(scale >= 0, math.inf) if (scale < 0).any() else None)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).clamp_(self.low, self.high)


def rectified(conv: nn.Module, norm: nn.Module, x: Tensor) -> Tensor:
    """Convolution, ReLU, and batch norm over batch and time."""
    if not isinstance(conv, TimeConv):
        return conv(x)
    # As rows, so that ReLU can work in place, and `norm` be a plain BatchNorm1d, which torch can synchronise.
    x = _spliced(x, conv.offsets, conv.padded)
    rows = F.linear(x.flatten(0, 1), conv.matrix(), conv.bias)
    return norm(rows.relu_()).view(*x.shape[:2], -1)


def on_rows(norm: nn.Module, x: Tensor) -> Tensor:
    """Applies a BatchNorm1d to the last axis. As rows, frames need no transposing."""
    return x if isinstance(norm, nn.Identity) else norm(x.flatten(0, -2)).view(x.shape)


class Foldable(nn.Module):
    """A module that has a faster form for extraction. `EmbeddingNet.frozen` folds each one in a network."""

    def fold(self) -> None:
        """Merges batch norm into the layers before it. The module can then no longer be trained or saved."""
        raise NotImplementedError


class SemiOrthogonal(TimeConv):
    """A TimeConv whose rows training keeps orthogonal and equally long, by calling `constrain` (Povey et al., 2018)."""

    def __init__(self, inputs: int, outputs: int, offsets: Sequence[int], *, constrained: bool = True) -> None:
        super().__init__(inputs, outputs, offsets, bias=False)
        self._constrained = constrained
        nn.init.orthogonal_(self.weight)

    @torch.no_grad()
    def constrain(self, step: int) -> None:
        """Before every fourth step, moves the weight towards the constraint. It has no state, so all ranks agree."""
        if step % 4 or not (self._constrained and self.weight.requires_grad):
            return
        matrix = self.weight.flatten(1)
        gram = matrix @ matrix.T
        scale = gram.square().sum() / gram.trace()
        unevenness = len(gram) * scale / gram.trace()  # 1 where the constraint holds
        speed = 0.5 ** (1 + (unevenness > 1.02).int() + (unevenness > 1.1).int())  # from afar, a full step can diverge
        self.weight.sub_((speed * (gram @ matrix / scale - matrix)).view_as(self.weight))


def fold_pair(owner: nn.Module, conv: str, norm: str, kind: type[Product] = Folded) -> None:
    """Puts one layer in place of two of `owner`'s children. A TimeConv becomes a `kind`, by default with a ReLU."""
    first, second = getattr(owner, conv), getattr(owner, norm)
    if isinstance(first, TimeConv):
        owner.add_module(conv, kind(first, second))
    else:
        owner.add_module(conv, nn.utils.fuse_conv_bn_eval(first, second))
    owner.add_module(norm, nn.Identity())


class Unit(Foldable):
    """Convolution, ReLU, batch norm."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, *, bias: bool = False, padded: bool = True
    ) -> None:
        super().__init__()
        self.conv = TimeConv(inputs, outputs, centred(kernel, dilation), bias=bias, padded=padded)
        self.bn = nn.BatchNorm1d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return rectified(self.conv, self.bn, x)

    def fold(self) -> None:
        fold_pair(self, "conv", "bn")


class ChannelGate(nn.Module):
    """Squeeze and excitation."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(channels, width), nn.Linear(width, channels)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Each channel's weight, as [batch, 1, channel]."""
        return self.linear2(F.relu(self.linear1(time_mean(x, mask)))).sigmoid()[:, None]


class AffineBlock(nn.Module):
    """A layer after the pooling, on [batch, channel]: affine, activation and batch norm."""

    def __init__(self, inputs: int, outputs: int, settings: AffineSettings) -> None:
        super().__init__()
        self.affine = TimeConv(inputs, outputs, bias=settings.bias)
        name, norm = settings.nonlinearity, settings.bn_params
        self.activation = ACTIVATIONS[name] if name else nn.Identity()
        if name == "leaky_relu":
            self.activation = nn.LeakyReLU(settings.nonlinearity_params.negative_slope)
        self.norm_first = settings.bn_relu
        self.batchnorm: nn.Module = nn.Identity()
        if settings.bn and settings.ln_replace:
            self.batchnorm = nn.LayerNorm(outputs, elementwise_affine=norm.affine)
        elif settings.bn:
            self.batchnorm = nn.BatchNorm1d(outputs, momentum=norm.momentum, affine=norm.affine)
        if name in ("relu", "leaky_relu", "tanh"):
            nn.init.kaiming_uniform_(self.affine.weight, mode="fan_out", nonlinearity=name)
        else:
            nn.init.xavier_normal_(self.affine.weight)
        if self.affine.bias is not None:
            nn.init.zeros_(self.affine.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = self.affine(x)
        return self.activation(self.batchnorm(x)) if self.norm_first else self.batchnorm(self.activation(x))
