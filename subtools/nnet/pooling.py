"""Poolings from [batch, time, channel] to [batch, output_dim]. Sums over time are in float32 or better."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.errors import SubtoolsError
from subtools.nnet.layers import TimeConv
from subtools.nnet.settings import ModelSettings

_FLOOR = 1e-10  # of a variance; keeps the gradient of a constant chunk finite


def precise(x: Tensor) -> Tensor:
    """Half precision is too coarse for variances and margins."""
    return x.float() if x.element_size() < 4 else x


def _moments(x: Tensor, logits: Tensor, floor: float, stddev: bool) -> Tensor:
    """Means, then deviations, under a softmax of `logits` over time. The two broadcast against each other."""
    x = precise(x)
    weighted = precise(logits).softmax(1) * x
    mean = weighted.sum(1)
    return _joined(mean, (weighted * x).sum(1) - mean.square(), floor) if stddev else mean.flatten(1)


def _joined(mean: Tensor, variance: Tensor, floor: float) -> Tensor:
    return torch.cat([mean.flatten(1), variance.clamp(min=floor).sqrt().flatten(1)], 1)


def _plain_moments(x: Tensor, floor: float) -> Tensor:
    x = precise(x)
    mean = x.mean(1, keepdim=True)
    return _joined(mean, (x - mean).square().mean(1), floor)


class Pooling(nn.Module):
    output_dim: int


class Statistics(Pooling):
    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        self._stddev = settings.pooling_params.stddev
        self.output_dim = channels * (1 + self._stddev)

    def forward(self, x: Tensor) -> Tensor:
        return _plain_moments(x, _FLOOR) if self._stddev else precise(x).mean(1)


class ChannelAttentive(Pooling):
    """ECAPA's pooling, with a weight for each frame and channel."""

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        self._global_context, width = settings.ecapa.global_context, settings.ecapa.attention_channels
        self.linear1 = TimeConv(channels * (3 if self._global_context else 1), width)
        self.linear2 = TimeConv(width, channels)
        self.output_dim = 2 * channels

    def forward(self, x: Tensor) -> Tensor:
        if self._global_context:
            # The context is the same for every frame, so it gets one small product instead of one a frame.
            local, context = self.linear1.weight[:, :, 0].split([x.shape[2], 2 * x.shape[2]], 1)
            hidden = F.linear(x, local) + F.linear(_plain_moments(x, 1e-9), context, self.linear1.bias)[:, None]
        else:
            hidden = self.linear1(x)
        return _moments(x, self.linear2(hidden.tanh()), 1e-9, stddev=True)


class Attentive(Pooling):
    """One weight for each frame."""

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        params = settings.pooling_params
        self._stddev = params.stddev
        self.linear1 = TimeConv(channels, params.hidden_size, params.context)
        self.linear2 = TimeConv(params.hidden_size, 1)
        self.output_dim = channels * (1 + params.stddev)

    def forward(self, x: Tensor) -> Tensor:
        return _moments(x, self.linear2(F.relu(self.linear1(x))), _FLOOR, self._stddev)


class MultiHead(Pooling):
    """multi-head gives each head its own channels; global-multi and multi-resolution give each head all."""

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        params, split = settings.pooling_params, settings.pooling == "multi-head"
        self._heads, self._split, self._stddev, self._share = params.num_head, split, params.stddev, params.share
        heads = params.num_head
        if split and channels % heads:
            raise SubtoolsError(f"model.pooling_params.num_head={heads} must divide the encoder's {channels} channels")
        width = channels // heads if split else channels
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
        self.output_dim = heads * width * (1 + params.stddev)

    def forward(self, x: Tensor) -> Tensor:
        logits = self.linear1(x)
        if self.linear2 is not None:
            logits = self.linear2(F.relu(logits))
        temperature = self.temperature if self.tau is None else 1 + self.tau.square()
        logits = precise(logits).unflatten(2, (self._heads, -1)) / temperature
        if self._split or not self._share:
            return _moments(x.unflatten(2, (self._heads if self._split else 1, -1)), logits, _FLOOR, self._stddev)
        # A product, so that no [batch, time, heads, channel] tensor is made.
        with torch.autocast(x.device.type, enabled=False):
            weights, x = logits[..., 0].softmax(1).transpose(1, 2), precise(x)
            mean = weights @ x
            return _joined(mean, weights @ x.square() - mean.square(), _FLOOR) if self._stddev else mean.flatten(1)


class LearnableDictionary(Pooling):
    """LDE: the mean residual to each of some learned centres, weighted by the nearness of each frame."""

    def __init__(self, channels: int, settings: ModelSettings) -> None:
        super().__init__()
        centres = settings.pooling_params.num_head
        self.mu = nn.Parameter(torch.randn(channels, centres))
        self.s = nn.Parameter(torch.ones(centres))
        self.output_dim = channels * centres

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            x = precise(x)
            distance = x.square().sum(2, keepdim=True) - 2 * x @ self.mu + self.mu.square().sum(0)
            weights = (-(self.s.square() + _FLOOR) * distance).softmax(2)
            return (x.transpose(1, 2) @ weights / x.shape[1] - self.mu * weights.mean(1, keepdim=True)).flatten(1)


POOLINGS: dict[str, Callable[[int, ModelSettings], Pooling]] = {
    "statistics": Statistics,
    "attentive": Attentive,
    "ecpa-attentive": ChannelAttentive,
    "multi-head": MultiHead,
    "global-multi": MultiHead,
    "multi-resolution": MultiHead,
    "lde": LearnableDictionary,
}
