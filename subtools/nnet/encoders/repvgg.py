"""RepVGG (Ding et al., 2021) and RepSPK (Ma et al., 2022): branches in training, one convolution at extraction."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from subtools.errors import SubtoolsError
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import Foldable, masked, scale_and_shift
from subtools.nnet.resnet import ImageGate, as_frames, as_image, conv_and_norm, subsampled
from subtools.nnet.settings import ModelSettings

DEFAULTS = {"channels": 32, "embd_dim": 256, "pooling": "statistics", "bn_stats": False}
PARAMS = {
    "block": (["RepSPK", "RepVGG"], "A block's second branch is a dilated 3x3 convolution in RepSPK, a 1x1 in RepVGG."),
    "num_blocks": ((2, 4, 14, 1), "The number of blocks in each of the four stages."),
    "strides": ((1, 1, 2, 2, 2), "The stride of the stem and of each stage, on both axes."),
    "width_multiplier": (
        (1.0, 1.0, 1.0, 2.5),
        "Each stage's width, as a multiple of model.channels and its doublings.",
    ),
    "use_se": (False, "Whether squeeze and excitation follows each block."),
    "deploy": (False, "Whether the blocks are folded already, as in an imported N_deploy.params."),
}
_WIDEST_STEM = 64


class Block(Foldable):
    """The ReLU of a sum: two convolutions and, if the shape stays, the input, each through its own batch norm."""

    def __init__(self, inputs: int, outputs: int, stride: int, params: dict[str, Any]) -> None:
        super().__init__()
        self.stride, self._dilated = stride, params["block"] == "RepSPK"
        self._sizes = inputs, outputs
        self.rbr_reparam = self._folded_conv() if params["deploy"] else None
        if not params["deploy"]:
            self.rbr_dense = nn.Sequential(*conv_and_norm(inputs, outputs, 3, stride))
            self.rbr_second = nn.Sequential(*conv_and_norm(inputs, outputs, 1))
            if self._dilated:
                self.rbr_second[0] = nn.Conv2d(inputs, outputs, 3, stride, padding=2, dilation=2, bias=False)
            self.rbr_identity = nn.BatchNorm2d(inputs) if inputs == outputs and stride == 1 else None
            if self.rbr_identity is not None:
                self._start_near_identity()
        self.se = ImageGate(outputs, 4) if params["use_se"] else None

    def _start_near_identity(self) -> None:
        """Twenty random layers are slow to learn. The shift keeps most values above the ReLU's cut."""
        nn.init.ones_(self.get_parameter("rbr_identity.bias"))
        for branch in ("rbr_dense", "rbr_second"):
            nn.init.constant_(self.get_parameter(f"{branch}.1.weight"), 0.25)

    def _folded_conv(self) -> nn.Conv2d:
        return nn.Conv2d(*self._sizes, 5 if self._dilated else 3, self.stride, padding=2 if self._dilated else 1)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """`mask` is that of the output, whose padding is set to zero."""
        if self.rbr_reparam is not None:
            y = self.rbr_reparam(x)
        else:
            y = self.rbr_dense(x) + self.rbr_second(x if self._dilated else subsampled(x, (self.stride, self.stride)))
            if self.rbr_identity is not None:
                y = y.add_(self.rbr_identity(x))
        y = masked(y.relu_(), mask)
        return y if self.se is None else self.se(y, mask)

    def fold(self) -> None:
        if self.rbr_reparam is not None:
            return
        pairs: Any = self.rbr_dense, self.rbr_second
        branches = [(conv.weight, conv.dilation[0], norm) for conv, norm in pairs]
        like = branches[0][0]
        if self.rbr_identity is not None:
            branches.append((torch.eye(len(like)).to(like)[..., None, None], 1, self.rbr_identity))
        folded: Any = self._folded_conv().requires_grad_(False).to(like)
        weight, bias, centre = folded.weight.zero_(), folded.bias.zero_(), folded.kernel_size[0] // 2
        for kernel, dilation, norm in branches:
            scale, shift = scale_and_shift(norm)
            reach = kernel.shape[2] // 2 * dilation
            taps = slice(centre - reach, centre + reach + 1, dilation)
            weight[:, :, taps, taps] += kernel * scale[:, None, None, None]
            bias += shift
        self.rbr_reparam = folded.to(memory_format=torch.channels_last)
        del self.rbr_dense, self.rbr_second, self.rbr_identity


class RepVgg(EmbeddingNet):
    """A stem of one block, and four stages of them over [frequency, time]."""

    int8_convolutions, int8_products = r"\.stage[1-4]", ""

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        params = settings.encoder_params
        counts, strides, factors = params["num_blocks"], params["strides"], params["width_multiplier"]
        if not len(counts) == len(factors) == len(strides) - 1 == 4:
            raise SubtoolsError("model.encoder_params: num_blocks and width_multiplier need 4 values, and strides 5")
        widths = [max(int(settings.channels * 2**stage * factor), 1) for stage, factor in enumerate(factors)]
        channels, self.stride = min(widths[0], _WIDEST_STEM), math.prod(strides)
        self.stage0 = Block(1, channels, strides[0], params)
        stages = [nn.ModuleList() for _ in widths]
        for stage, count, width, stride in zip(stages, counts, widths, strides[1:], strict=True):
            stage.append(Block(channels, width, stride, params))
            stage.extend(Block(width, width, 1, params) for _ in range(count - 1))
            channels = width
        self.stage1, self.stage2, self.stage3, self.stage4 = stages
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.finish(channels * math.ceil(feat_dim / self.stride), settings)

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        x, mask = as_image(features, mask)
        for block in (self.stage0, *self.stage1, *self.stage2, *self.stage3, *self.stage4):
            mask = None if mask is None else mask[..., :: block.stride]
            x = block(x, mask)
        return as_frames(x)
