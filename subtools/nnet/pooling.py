"""Poolings from [batch, time, channel] to [batch, output_dim]. Sums over time are in float32 or better.

A padded batch comes with a `mask` [batch, time, 1], which is 0 on the padding, where the frames are zeros.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.errors import SubtoolsError
from subtools.nnet.layers import Foldable, TimeConv, Unit, masked, on_rows, time_mean, time_sum
from subtools.nnet.settings import ModelSettings

_FLOOR = 1e-10  # of a variance; keeps the gradient of a constant chunk finite


def precise(x: Tensor) -> Tensor:
    """x in float32 or better, since half precision is too coarse for variances and margins."""
    return x.float() if x.element_size() < 4 else x


def _without_padding(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Logits [batch, time, any] whose softmax over time gives the padding no weight."""
    return logits if mask is None else logits.masked_fill(mask == 0, -math.inf)


def _moments(x: Tensor, logits: Tensor, floor: float, stddev: bool) -> Tensor:
    """Means, then deviations, under a softmax of `logits` over time. The two broadcast against each other."""
    x = precise(x)
    shares = precise(logits).softmax(1)
    mean = time_sum(shares * x)
    # Not the mean square less the squared mean: in a constant channel that is noise, which the root magnifies.
    return _joined(mean, time_sum(shares * (x - mean[:, None]).square()), floor) if stddev else mean.flatten(1)


def _moment_count(settings: ModelSettings) -> int:
    return 2 if settings.pooling_params.stddev else 1


def _joined(mean: Tensor, variance: Tensor, floor: float) -> Tensor:
    return torch.cat([mean.flatten(1), variance.clamp(min=floor).sqrt().flatten(1)], 1)


def _plain_moments(x: Tensor, floor: float, epsilon: float | None, mask: Tensor | None) -> Tensor:
    """Means, then deviations. With an `epsilon`, the variance is the unbiased one plus that."""
    x = precise(x)
    eager = mask is None and not torch.compiler.is_compiling()
    mean, variance = _MeanAndVariance.apply(x) if eager else _mean_and_variance(x, mask)
    return _joined(mean, _corrected(variance, x, epsilon, mask), floor)


def _corrected(variance: Tensor, x: Tensor, epsilon: float | None, mask: Tensor | None) -> Tensor:
    if epsilon is None:
        return variance
    # A tensor, so that an exported graph takes any length.
    count = torch.ones_like(x[:1, :, 0]).sum() if mask is None else mask.sum(1)
    # The sign is 1. Without it, the ONNX exporter takes an epsilon of 1e-8 for zero, and drops the sum.
    return variance * (count / (count - 1).clamp(min=1)) + epsilon * count.sign()


def _mean_and_variance(x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    mean = time_mean(x, mask)
    return mean, time_mean((x - mean[:, None]).square_(), mask)


# Autograd would make several tensors of x's size for each of these two. The compiler fuses them by itself.
class _MeanAndVariance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = _mean_and_variance(x)
        ctx.save_for_backward(x, mean)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, of_mean: Tensor, of_variance: Tensor) -> Tensor:
        x, mean = ctx.saved_tensors
        slope = of_variance * (2 / x.shape[1])
        return torch.addcmul((of_mean / x.shape[1] - slope * mean)[:, None], x, slope[:, None])


class _WeightedMoments(torch.autograd.Function):
    """The mean and variance of x, under a softmax over time of `hidden` times `weight`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, hidden: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        shares = precise(F.linear(hidden, weight))
        total = shares.sub_(shares.amax(1, keepdim=True)).exp_().sum(1)
        scratch = shares * x
        mean = scratch.sum(1) / total
        variance = torch.sub(x, mean[:, None], out=scratch).square_().mul_(shares).sum(1) / total
        ctx.save_for_backward(x, hidden, weight, shares, total, mean, variance)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, of_mean: Tensor, of_variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, hidden, weight, shares, total, mean, variance = ctx.saved_tensors
        # With d = x - mean, the gradient of a logit is share * (a * d + b * d^2 + c), and of x share * (a + 2 * b * d).
        a, b, c = ((value / total)[:, None] for value in (of_mean, of_variance, -of_variance * variance))
        centred = x - mean[:, None]
        linear = torch.addcmul(a, centred, b)
        of_logits = torch.addcmul(c, centred, linear).mul_(shares).to(hidden.dtype)
        return (
            linear.addcmul_(centred, b).mul_(shares),
            of_logits @ weight,
            of_logits.flatten(0, 1).T @ hidden.flatten(0, 1),
        )


class Pooling(nn.Module):
    """Turns frames into one vector. A subclass is made from (channels, settings), and is listed in POOLINGS."""

    output_dim: int


class Statistics(Pooling):
    """Each channel's mean and deviation over time."""

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        self.stddev = settings.pooling_params.stddev
        self.epsilon = settings.variance_epsilon if settings.unbiased_variance else None
        # Published networks without an epsilon give a dead channel no deviation at all.
        self.floor = 1e-20 if settings.unbiased_variance else _FLOOR
        self.output_dim = _moment_count(settings) * channels

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return _plain_moments(x, self.floor, self.epsilon, mask) if self.stddev else time_mean(precise(x), mask)


class ChannelAttentive(Pooling, Foldable):
    """ECAPA's pooling, with a weight for each frame and channel."""

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        self.global_context, width = settings.ecapa.global_context, settings.ecapa.attention_channels
        self.linear1 = TimeConv(channels * (3 if self.global_context else 1), width)
        self.linear2 = TimeConv(width, channels)
        assert self.linear2.bias is not None
        self.linear2.bias.requires_grad_(False)
        self.output_dim = 2 * channels
        self.epsilon = settings.variance_epsilon if settings.unbiased_variance else None
        self.floor = 1e-7 if settings.unbiased_variance else 1e-9

    def _matrices(self) -> list[Tensor]:
        """The weights for a frame, for the context, and for the logits."""
        if hasattr(self, "matrix0"):
            return [self.get_buffer(f"matrix{number}") for number in range(3)]
        first, channels = self.linear1.matrix(), self.output_dim // 2
        return [first[:, :channels], first[:, channels:], self.linear2.matrix()]

    def fold(self) -> None:
        """Stores the three matrices as constants, which an export can make int8."""
        for number, matrix in enumerate(self._matrices()):
            self.register_buffer(f"matrix{number}", matrix.detach().clone())

    def activation(self, hidden: Tensor) -> Tensor:
        return hidden.tanh()

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        local, context, weight = self._matrices()
        if self.global_context:
            # The context is the same for every frame, so it gets one small product instead of one a frame.
            moments = _plain_moments(x, self.floor, self.epsilon, mask)
            hidden = F.linear(x, local) + F.linear(moments, context, self.linear1.bias)[:, None]
        else:
            hidden = F.linear(x, local, self.linear1.bias)
        hidden = self.activation(hidden)
        # linear2's bias is the same for all frames, so the softmax removes it. It is kept for checkpoints alone.
        if mask is not None or torch.compiler.is_compiling():
            return _moments(x, _without_padding(F.linear(hidden, weight), mask), self.floor, stddev=True)
        mean, variance = _WeightedMoments.apply(precise(x), hidden, weight.to(hidden.dtype))
        return _joined(mean, variance, self.floor)


class NormedAttentive(ChannelAttentive):
    """ECAPA's pooling, with a ReLU and a norm before the attention's tanh, and another `floor` under its variances."""

    def __init__(
        self, channels: int, settings: ModelSettings, floor: float, norm: Callable[[int], nn.Module] = nn.BatchNorm1d
    ) -> None:
        super().__init__(channels, settings)
        self.bn, self.floor = norm(settings.ecapa.attention_channels), floor

    def activation(self, hidden: Tensor) -> Tensor:
        return on_rows(self.bn, hidden.relu()).tanh()


class Attentive(Pooling):
    """Means and deviations with one learned weight for each frame."""

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        params = settings.pooling_params
        self.stddev = params.stddev
        self.linear1 = TimeConv(channels, params.hidden_size, params.context)
        self.linear2 = TimeConv(params.hidden_size, 1)
        self.output_dim = _moment_count(settings) * channels

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return _moments(x, _without_padding(self.linear2(F.relu(self.linear1(x))), mask), _FLOOR, self.stddev)


def _head_width(channels: int, heads: int) -> int:
    if channels % heads:
        raise SubtoolsError(f"model.pooling_params.num_head={heads} must divide the encoder's {channels} channels")
    return channels // heads


class MultiHead(Pooling):
    """multi-head gives each head its own channels; global-multi and multi-resolution give each head all."""

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        params, split = settings.pooling_params, settings.pooling == "multi-head"
        heads = self._heads = params.num_head
        self._split, self.stddev, self._share = split, params.stddev, params.share
        width = _head_width(channels, heads) if split else channels
        logits = heads * (1 if params.share else width)
        hidden = heads * params.hidden_size if params.affine_layers == 2 else 0
        self.linear1 = TimeConv(
            channels, hidden or logits, params.context, bias=not split, groups=heads if split else 1
        )
        self.linear2 = TimeConv(hidden, logits, bias=not split, groups=heads) if hidden else None
        heated = settings.pooling != "global-multi" and params.temperature is not False
        self.tau = nn.Parameter(torch.zeros(heads, 1)) if heated and not params.fixed else None
        self.temperature: Tensor
        fixed = (5 * (torch.arange(heads) // 2)).clamp(min=1) if heated and params.fixed else torch.ones(heads)
        self.register_buffer("temperature", fixed.float()[:, None], persistent=False)
        self.output_dim = _moment_count(settings) * heads * width

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        logits = self.linear1(x)
        if self.linear2 is not None:
            logits = self.linear2(F.relu(logits))
        temperature = self.temperature if self.tau is None else 1 + self.tau.square()
        logits = precise(logits).unflatten(2, (self._heads, -1)) / temperature
        logits = _without_padding(logits.flatten(2), mask).view_as(logits)
        if self._split or not self._share:
            return _moments(x.unflatten(2, (self._heads if self._split else 1, -1)), logits, _FLOOR, self.stddev)
        # A product, so that no [batch, time, heads, channel] tensor is made.
        with torch.autocast(x.device.type, enabled=False):
            weights, x = logits[..., 0].softmax(1).transpose(1, 2), precise(x)
            centre = time_mean(x, mask)[:, None].detach()  # so that a constant channel has no variance from rounding
            x = x - centre
            offset = weights @ x
            if not self.stddev:
                return (centre + offset).flatten(1)
            return _joined(centre + offset, weights @ x.square() - offset.square(), _FLOOR)


class MultiQuery(Pooling):
    """MQMHA (Zhao et al., 2022): each head has its own channels, and pools them once for each of its queries."""

    floor = 1e-5

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        params = self._params = settings.pooling_params
        width, queries = _head_width(channels, params.num_head), params.num_head * params.num_q
        inputs = channels * (1 + _moment_count(settings) * params.time_attention)
        logits = queries * (1 if params.share else width)
        hidden = queries * params.hidden_size if params.affine_layers == 2 else 0
        self.linear1 = TimeConv(inputs, hidden or logits, groups=params.num_head)
        self.bn = nn.BatchNorm1d(hidden) if hidden else nn.Identity()
        self.linear2 = TimeConv(hidden, logits, groups=queries) if hidden else None
        self.output_dim = _moment_count(settings) * params.num_q * channels

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        params = self._params
        seen = slices = x.unflatten(2, (params.num_head, 1, -1))  # [batch, time, head, 1, channel]
        if params.time_attention:
            moments = _plain_moments(x, self.floor, None, mask) if params.stddev else time_mean(x, mask)
            context = moments.unflatten(1, (-1, params.num_head, slices.shape[4])).transpose(1, 2)
            seen = torch.cat([slices, context[:, None].expand(-1, x.shape[1], -1, -1, -1)], 3)
        logits = self.linear1(seen.flatten(2))
        if self.linear2 is not None:
            logits = self.linear2(on_rows(self.bn, logits.relu()).tanh())
        logits = _without_padding(logits, mask).unflatten(2, (params.num_head, params.num_q, -1))
        return _moments(slices, logits, self.floor, params.stddev)


class XiVector(Pooling):
    """Lee et al. (2021): each value is weighted by its estimated precision, and a learned prior is one more frame."""

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        self.stddev, width = settings.pooling == "xi-postdist-softplus2", settings.pooling_params.hidden_size
        self.prior_mean, self.prior_logprec = nn.Parameter(torch.zeros(channels)), nn.Parameter(torch.zeros(channels))
        self.lin1_relu_bn, self.lin2 = Unit(channels, width, bias=True), TimeConv(width, channels)
        self.output_dim = (2 if self.stddev else 1) * channels

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        roots = F.softplus(precise(self.lin2(self.lin1_relu_bn(x))))  # of the precisions
        logits = _without_padding(2 * roots.clamp(min=1e-30).log(), mask)
        x = torch.cat([x, self.prior_mean.expand(x.shape[0], 1, -1)], 1)
        logits = torch.cat([logits, self.prior_logprec.expand(x.shape[0], 1, -1)], 1)
        return _moments(x, logits, _FLOOR, self.stddev)


class LearnableDictionary(Pooling):
    """LDE: the mean residual to each of some learned centres, weighted by the nearness of each frame."""

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        centres = settings.pooling_params.num_head
        self.mu = nn.Parameter(torch.randn(channels, centres))
        self.s = nn.Parameter(torch.ones(centres))
        self.output_dim = channels * centres

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            x = precise(x)
            distance = x.square().sum(2, keepdim=True) - 2 * x @ self.mu + self.mu.square().sum(0)
            weights = masked((-(self.s.square() + _FLOOR) * distance).softmax(2), mask)
            count = x.shape[1] if mask is None else mask.sum(1, keepdim=True)
            return ((x.transpose(1, 2) @ weights - self.mu * weights.sum(1, keepdim=True)) / count).flatten(1)


POOLINGS: dict[str, Callable[[int, ModelSettings], Pooling]] = {
    "statistics": Statistics,
    "attentive": Attentive,
    "ecpa-attentive": ChannelAttentive,
    "multi-head": MultiHead,
    "global-multi": MultiHead,
    "multi-resolution": MultiHead,
    "mqmha": MultiQuery,
    "xi-postmean-softplus2": XiVector,
    "xi-postdist-softplus2": XiVector,
    "lde": LearnableDictionary,
}
