"""ECAPA-TDNN. Its parameters have the names and shapes of ASV-Subtools' checkpoints."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import ChannelGate, Foldable, Folded, TimeConv, Unit, centred, fold_pair, masked, rectified
from subtools.nnet.settings import ModelSettings

CHANNEL_GROUPS = 8


class Res2(Foldable):
    """Each group of channels is convolved together with the result before it. One passes unchanged."""

    passed = -1  # which

    def __init__(self, channels: int, dilation: int, bias: bool, padded: bool = True) -> None:
        super().__init__()
        self.dilation, width = dilation, channels // CHANNEL_GROUPS
        self.convs = nn.ModuleList(
            TimeConv(width, width, centred(3, dilation), bias=bias, padded=padded) for _ in range(CHANNEL_GROUPS - 1)
        )
        self.bns = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(CHANNEL_GROUPS - 1))

    def padder(self, x: Tensor, mask: Tensor | None) -> Callable[[Tensor], Tensor]:
        """What prepares the ends of each group of x for its convolution."""
        return lambda group: masked(group, mask)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        groups = list(x.chunk(CHANNEL_GROUPS, 2))
        passed, pad = groups.pop(self.passed), self.padder(x, mask)
        outputs: list[Tensor] = []
        for group, conv, norm in zip(groups, self.convs, self.bns, strict=True):
            outputs.append(rectified(conv, norm, pad(group + outputs[-1] if outputs else group)))
        return torch.cat([passed, *outputs] if self.passed == 0 else [*outputs, passed], 2)

    def fold(self) -> None:
        for at, conv in enumerate(self.convs):
            assert isinstance(conv, TimeConv)
            self.convs[at], self.bns[at] = Folded(conv, self.bns[at]), nn.Identity()


class Block(nn.Sequential):
    """Unit, Res2, unit and gate, added to the input."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        first, res2, second, gate = self
        y = second(res2(first(x), mask))
        return torch.addcmul(x, y, gate(y, mask))


class Ecapa(EmbeddingNet, Foldable):
    """A unit, three gated Res2 blocks, and a layer that aggregates their outputs. `model.ecapa` chooses its form."""

    res2 = Res2
    zero_padded = True
    aggregation = 3.0  # the usual width of the last layer, as a multiple of the channels

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        channels, form, bias = settings.channels, settings.ecapa, settings.ecapa.conv_bias
        width = settings.aggregation_channels or int(self.aggregation * channels)
        self.cumulative = form.cumulative
        self.layer1 = Unit(feat_dim, channels, 5, bias=bias, padded=self.zero_padded)
        self.layer2, self.layer3, self.layer4 = (
            Block(
                Unit(channels, channels, bias=bias),
                self.res2(channels, dilation, bias, self.zero_padded),
                Unit(channels, channels, bias=bias),
                ChannelGate(channels, form.se_channels or channels // 4),
            )
            for dilation in (2, 3, 4)
        )
        self.conv = TimeConv(3 * channels, width)
        self.bn_conv = nn.BatchNorm1d(width) if form.aggregation_bn else nn.Identity()
        self.finish(width, settings)

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.layer1(features)
        outputs: list[Tensor] = []
        for block in (self.layer2, self.layer3, self.layer4):
            if outputs:
                x = x + outputs[-1] if self.cumulative else outputs[-1]
            outputs.append(block(x, mask))
        return rectified(self.conv, self.bn_conv, torch.cat(outputs, 2))

    def fold(self) -> None:
        fold_pair(self, "conv", "bn_conv")
