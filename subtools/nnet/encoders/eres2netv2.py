"""ERes2NetV2 (Chen et al., 2024), with the parameter names of 3D-Speaker's checkpoints."""

import math

import torch
from torch import Tensor, nn

from subtools.errors import SubtoolsError
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import Foldable, fold_pair, masked
from subtools.nnet.resnet import Shortcut, as_frames, as_image, clipped, conv_and_norm, subsampled
from subtools.nnet.settings import ModelSettings

DEFAULTS = {
    "channels": 64,
    "pooling": "statistics",
    "unbiased_variance": True,
    "variance_epsilon": 1e-8,
    "bn_stats": False,
    "fc2_params": {"bn": False},
}
PARAMS = {
    "blocks": ((3, 4, 6, 3), "The number of blocks in each of the four stages."),
    "base_width": (26, "The width of a slice, in 64ths of its stage's channels."),
    "scale": (2, "The number of slices in a block."),
    "expansion": (2, "A block's output width, as a multiple of its stage's channels."),
}
TOP = 20.0  # of a block's ReLUs


class Fusion(Foldable):
    """Joins two images of one shape, weighing each value of one against the other's by attention."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = max(channels // 4, 1)
        self.local_att = nn.Sequential(
            nn.Conv2d(2 * channels, width, 1),
            nn.BatchNorm2d(width),
            nn.SiLU(),
            nn.Conv2d(width, channels, 1),
            nn.BatchNorm2d(channels),
        )

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.addcmul(a + b, self.local_att(torch.cat([a, b], 1)).tanh(), a - b)

    def fold(self) -> None:
        fold_pair(self.local_att, "0", "1")
        fold_pair(self.local_att, "3", "4")


class Block(Foldable):
    """A residual block whose slices are convolved in turn, each joined with the result before it."""

    def __init__(self, inputs: int, outputs: int, width: int, slices: int, stride: int, *, fused: bool) -> None:
        super().__init__()
        self.stride = stride
        self.conv1, self.bn1 = conv_and_norm(inputs, width * slices, 1)
        convs, norms = zip(*(conv_and_norm(width, width, 3) for _ in range(slices)), strict=True)
        self.convs, self.bns = nn.ModuleList(convs), nn.ModuleList(norms)
        self.fuse_models = nn.ModuleList(Fusion(width) for _ in range(slices - 1)) if fused else None
        self.conv3, self.bn3 = conv_and_norm(width * slices, outputs, 1)
        self.shortcut = Shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """`mask` is that of the output."""
        x = subsampled(x, (self.stride, self.stride))
        outputs: list[Tensor] = []
        for at, part in enumerate(clipped(self.conv1, self.bn1, x, top=TOP).chunk(len(self.convs), 1)):
            if outputs:
                part = self.fuse_models[at - 1](outputs[-1], part) if self.fuse_models else outputs[-1] + part
            outputs.append(clipped(self.convs[at], self.bns[at], masked(part, mask), top=TOP))
        return clipped(self.conv3, self.bn3, torch.cat(outputs, 1), self.shortcut(x), TOP)

    def fold(self) -> None:
        fold_pair(self, "conv1", "bn1")
        fold_pair(self, "conv3", "bn3")
        for at in range(len(self.convs)):
            self.convs[at] = nn.utils.fuse_conv_bn_eval(self.convs[at], self.bns[at])  # type: ignore[type-var, arg-type]
            self.bns[at] = nn.Identity()


class ERes2NetV2(EmbeddingNet, Foldable):
    """Four stages of Res2Net blocks over [frequency, time], of which the last two are fused."""

    stride = 8
    int8_convolutions, int8_products = r"\.(layer\d|fuse34)", ""

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        params, channels = settings.encoder_params, settings.channels
        if len(params["blocks"]) != 4:
            raise SubtoolsError("model.encoder_params.blocks must have one count for each of the four stages")
        self.conv1, self.bn1 = conv_and_norm(1, channels, 3)
        stages = [nn.ModuleList() for _ in range(4)]
        for stage, count in enumerate(params["blocks"]):
            planes = settings.channels * 2**stage
            width, outputs = max(planes * params["base_width"] // 64, 1), planes * params["expansion"]
            for number in range(count):
                stride = 2 if stage > 0 and number == 0 else 1
                stages[stage].append(Block(channels, outputs, width, params["scale"], stride, fused=stage >= 2))
                channels = outputs
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.layer3_ds = nn.Conv2d(channels // 2, channels, 3, 2, 1, bias=False)
        self.fuse34 = Fusion(channels)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.finish(channels * math.ceil(feat_dim / 8), settings)

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        x, mask = as_image(features, mask)
        x = clipped(self.conv1, self.bn1, x)
        for block in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            if block is self.layer4[0]:
                third = self.layer3_ds(masked(x, mask))
            mask = None if mask is None else mask[..., :: block.stride]
            x = block(x, mask)
        return as_frames(self.fuse34(x, third))

    def fold(self) -> None:
        fold_pair(self, "conv1", "bn1")
