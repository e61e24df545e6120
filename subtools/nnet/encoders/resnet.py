"""ResNets over [frequency, time], in the depths used for speakers."""

import math

import torch
from torch import Tensor, nn

from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import Foldable, fold_pair
from subtools.nnet.resnet import Block, as_frames, as_image, clipped, conv_and_norm
from subtools.nnet.settings import ModelSettings

DEFAULTS = {"channels": 32, "embd_dim": 256, "pooling": "statistics", "bn_stats": False}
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


class ResNet(EmbeddingNet, Foldable):
    """A 3x3 stem and four stages of residual blocks. Each later stage doubles the channels and halves both axes."""

    stride = 8
    int8_convolutions, int8_products = r"\.layer\d", ""

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        sizes = self.stage_sizes(settings)
        channels = sizes[0][1]
        self.conv1, self.bn1 = conv_and_norm(1, channels, 3)
        stages = []
        for stage, (count, width) in enumerate(sizes):
            blocks = []
            for number in range(count):
                stride = 2 if stage > 0 and number == 0 else 1
                blocks.append(self.make_block(channels, width, stride, settings))
                channels = blocks[-1].outputs
            stages.append(nn.Sequential(*blocks))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.finish(channels * math.ceil(feat_dim / 8), settings)

    def stage_sizes(self, settings: ModelSettings) -> list[tuple[int, int]]:
        """Each stage's number of blocks, and their width."""
        return [(count, settings.channels * 2**stage) for stage, count in enumerate(DEPTHS[settings.encoder])]

    def make_block(self, inputs: int, width: int, stride: int, settings: ModelSettings) -> Block:
        return Block(inputs, width, stride, bottleneck=settings.encoder not in ("resnet18", "resnet34"))

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        x, mask = as_image(features, mask)
        x = clipped(self.conv1, self.bn1, x)
        for block in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            x, mask = block(x, mask), block.shortened(mask)
        return as_frames(x)

    def fold(self) -> None:
        fold_pair(self, "conv1", "bn1")
