"""ResNets over [frequency, time], in the depths used for speakers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import Foldable, fold_pair, masked
from subtools.nnet.settings import ModelSettings

# Blocks in each of the four stages. From 50 layers on, they are bottlenecks.
DEPTHS = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
    "resnet221": (6, 16, 48, 3),
    "resnet293": (10, 20, 64, 3),
}


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)


class Block(Foldable):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs, self._bottleneck = width * (4 if bottleneck else 1), bottleneck
        self.conv1, self.bn1 = _conv(inputs, width, 1) if bottleneck else _conv(inputs, width, 3, stride)
        self.conv2, self.bn2 = _conv(width, width, 3, stride if bottleneck else 1)
        if bottleneck:
            self.conv3, self.bn3 = _conv(width, self.outputs, 1)
        same = stride == 1 and inputs == self.outputs
        self.shortcut = nn.Sequential(*(() if same else _conv(inputs, self.outputs, 1)))
        self._stride = stride

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` is [batch, 1, 1, time]."""
        y = F.relu(self.bn1(self.conv1(masked(x, mask))), inplace=True)
        y = self.bn2(self.conv2(masked(y, mask if self._bottleneck else self.shortened(mask))))
        if self._bottleneck:
            y = self.bn3(self.conv3(F.relu(y, inplace=True)))
        if self._stride > 1:
            # With few channels, oneDNN's strided 1x1 kernel corrupts memory in its backward pass. A slice would give
            # a channel-first gradient, which slows every layer before it.
            x = F.avg_pool2d(x, 1, self._stride)
        return F.relu(y.add_(self.shortcut(x)), inplace=True)

    def shortened(self, mask: Tensor | None) -> Tensor | None:
        return None if mask is None else mask[..., :: self._stride]

    def fold(self) -> None:
        for number in range(1, 3 + self._bottleneck):
            fold_pair(self, f"conv{number}", f"bn{number}")
        if len(self.shortcut):
            fold_pair(self.shortcut, "0", "1")


class ResNet(EmbeddingNet, Foldable):
    stride = 8

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        channels, bottleneck = settings.channels, settings.encoder not in ("resnet18", "resnet34")
        self.conv1, self.bn1 = _conv(1, channels, 3)
        stages = []
        for stage, count in enumerate(DEPTHS[settings.encoder]):
            blocks = []
            for number in range(count):
                blocks.append(Block(channels, settings.channels << stage, 2 if stage and not number else 1, bottleneck))
                channels = blocks[-1].outputs
            stages.append(nn.Sequential(*blocks))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.finish(channels * -(-feat_dim // 8), settings)

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        x = (
            features.transpose(1, 2).contiguous()[..., None].permute(0, 3, 1, 2)
        )  # one channel, with channel-last strides
        x, mask = F.relu(self.bn1(self.conv1(x)), inplace=True), None if mask is None else mask[:, None, None, :, 0]
        for block in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            x, mask = block(x, mask), block.shortened(mask)
        if x.requires_grad and not torch.compiler.is_compiling():
            x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return x.permute(0, 3, 1, 2).flatten(2)

    def fold(self) -> None:
        fold_pair(self, "conv1", "bn1")
