"""ASV-Subtools' ResNet, whose blocks may have squeeze and excitation, and their norms before their convolutions."""

from typing import Any

from torch import Tensor, nn

from subtools.errors import SubtoolsError
from subtools.nnet.encoders.resnet import ResNet
from subtools.nnet.layers import fold_pair, masked
from subtools.nnet.resnet import Block, ImageGate, subsampled
from subtools.nnet.settings import ModelSettings

DEFAULTS = {"channels": 32, "embd_dim": 256, "pooling": "statistics", "bn_stats": False}
PARAMS = {
    "block": (["BasicBlock", "Bottleneck"], "The kind of residual block."),
    "layers": ((3, 4, 6, 3), "The number of blocks in each of the four stages."),
    "planes": ((), "The width of each stage, in place of model.channels and its doublings."),
    "use_se": (True, "Whether each block has squeeze and excitation."),
    "se_ratio": (4, "A block's channels, as a multiple of that gate's width."),
    "full_pre_activation": (False, "Whether batch norm and ReLU come before each convolution, not after it."),
}


class GatedBlock(Block):
    """A residual block whose branch is gated before the sum."""

    def __init__(self, inputs: int, width: int, stride: int, params: dict[str, Any]) -> None:
        super().__init__(inputs, width, stride, bottleneck=params["block"] == "Bottleneck")
        self._numbers, self._norm_first = (1, 2, 3) if self._bottleneck else (1, 2), params["full_pre_activation"]
        for number in self._numbers if self._norm_first else ():
            self.add_module(f"bn{number}", nn.BatchNorm2d(getattr(self, f"conv{number}").in_channels))
        self.se = ImageGate(self.outputs, params["se_ratio"]) if params["use_se"] else None

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        y = x
        for number in self._numbers:
            conv, norm = getattr(self, f"conv{number}"), getattr(self, f"bn{number}")
            if self._norm_first:
                y = conv(masked(norm(y).relu_(), mask))
            else:
                y = norm(conv(masked(y if number == 1 else y.relu_(), mask)))
            if conv.stride != (1, 1):
                mask = self.shortened(mask)
        if self.se is not None:
            y = self.se(y, mask)
        y = y.add_(self.shortcut(subsampled(x, self.stride)))
        return y if self._norm_first else y.relu_()

    def fold(self) -> None:
        if not self._norm_first:
            super().fold()
            return
        for number in self._numbers[1:]:
            fold_pair(self, f"conv{number - 1}", f"bn{number}")


class SeResNet(ResNet):
    """With its defaults, a ResNet34 that has a gate in each block."""

    def stage_sizes(self, settings: ModelSettings) -> list[tuple[int, int]]:
        layers, planes = settings.encoder_params["layers"], settings.encoder_params["planes"]
        planes = planes or [settings.channels * 2**stage for stage in range(4)]
        if not len(layers) == len(planes) == 4:
            raise SubtoolsError("model.encoder_params: layers and planes need a value for each of the four stages")
        return list(zip(layers, planes, strict=True))

    def make_block(self, inputs: int, width: int, stride: int, settings: ModelSettings) -> Block:
        return GatedBlock(inputs, width, stride, settings.encoder_params)
