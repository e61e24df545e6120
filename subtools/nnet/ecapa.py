"""ECAPA-TDNN. Its parameters have the names and shapes of ASV-Subtools' checkpoints."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import TimeConv, Unit, centred, normalize_frames
from subtools.nnet.settings import ModelSettings

_GROUPS = 8


class Res2(nn.Module):
    """Each group of channels is convolved together with the result before it. The last passes unchanged."""

    def __init__(self, channels: int, dilation: int, bias: bool) -> None:
        super().__init__()
        width = channels // _GROUPS
        self.convs = nn.ModuleList(TimeConv(width, width, centred(3, dilation), bias=bias) for _ in range(_GROUPS - 1))
        self.bns = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(_GROUPS - 1))

    def forward(self, x: Tensor) -> Tensor:
        *groups, last = x.chunk(_GROUPS, 2)
        outputs: list[Tensor] = []
        for group, conv, norm in zip(groups, self.convs, self.bns, strict=True):
            outputs.append(normalize_frames(norm, F.relu(conv(group + outputs[-1] if outputs else group))))
        return torch.cat([*outputs, last], 2)


class ChannelGate(nn.Module):
    """Squeeze and excitation."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(channels, width), nn.Linear(width, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.linear2(F.relu(self.linear1(x.mean(1, keepdim=True)))).sigmoid()


class Ecapa(EmbeddingNet):
    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        channels, form, bias = settings.channels, settings.ecapa, settings.ecapa.conv_bias
        width = settings.aggregation_channels or 3 * channels
        self._cumulative = form.cumulative
        self.layer1 = Unit(feat_dim, channels, 5, bias=bias)
        self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(
                Unit(channels, channels, bias=bias),
                Res2(channels, dilation, bias),
                Unit(channels, channels, bias=bias),
                ChannelGate(channels, form.se_channels or channels // 4),
            )
            for dilation in (2, 3, 4)
        )
        self.conv = TimeConv(3 * channels, width)
        self.bn_conv = nn.BatchNorm1d(width) if form.aggregation_bn else nn.Identity()
        self.finish(width, settings)

    def frames(self, features: Tensor) -> Tensor:
        x = self.layer1(features)
        outputs: list[Tensor] = []
        for block in (self.layer2, self.layer3, self.layer4):
            if outputs:
                x = x + outputs[-1] if self._cumulative else outputs[-1]
            outputs.append(block(x) + x)
        return normalize_frames(self.bn_conv, F.relu(self.conv(torch.cat(outputs, 2))))
