"""Residual blocks on images [batch, channel, frequency, time], which several networks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.layers import ChannelGate, Foldable, fold_pair, masked


def conv_and_norm(
    inputs: int, outputs: int, kernel: int, stride: int | tuple[int, int] = 1
) -> tuple[nn.Conv2d, nn.BatchNorm2d]:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)


def clipped(
    conv: nn.Module, norm: nn.Module, x: Tensor, residual: Tensor | None = None, top: float | None = None
) -> Tensor:
    """Convolution, batch norm, the sum with `residual`, and a ReLU that stops at `top`."""
    y = norm(conv(x))
    if residual is not None:
        y = y.add_(residual)
    if top is None:
        return y.relu_()
    return F.hardtanh(y, 0.0, top, inplace=not y.requires_grad)  # in place, autograd would keep a copy


def as_image(features: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Features as an image of one channel with channel-last strides, and their mask as [batch, 1, 1, time]."""
    image = features.transpose(1, 2).contiguous()[..., None].permute(0, 3, 1, 2)
    return image, None if mask is None else mask[:, None, None, :, 0]


def keep_gradient_channel_last(image: Tensor) -> Tensor:
    """For a network's last image. A channel-first gradient from there would slow every layer before it."""
    if image.requires_grad and not torch.compiler.is_compiling():
        image.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
    return image


def as_frames(image: Tensor) -> Tensor:
    """[batch, time, channels * frequencies], with each channel's frequencies together."""
    return keep_gradient_channel_last(image).permute(0, 3, 1, 2).flatten(2)


def subsampled(image: Tensor, stride: tuple[int, int]) -> Tensor:
    """What a strided 1x1 convolution would read.

    With few channels, oneDNN's kernel for those corrupts memory in its backward pass. A slice would give a
    channel-first gradient.
    """
    return image if stride == (1, 1) else F.avg_pool2d(image, 1, stride)


class ImageGate(ChannelGate):
    """Squeeze and excitation, which scales an image's channels by their means over both axes."""

    def __init__(self, channels: int, ratio: int) -> None:
        super().__init__(channels, max(channels // ratio, 1))

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        gates = super().forward(x.mean(2).mT, None if mask is None else mask[:, 0].mT)
        return keep_gradient_channel_last(x) * gates.mT[..., None]


class Block(Foldable):
    """A basic or bottleneck residual block. The `stride` is for both axes, unless `time_stride` is given."""

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool, time_stride: int | None = None) -> None:
        super().__init__()
        self.stride, self._bottleneck = (stride, time_stride or stride), bottleneck
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            self.conv1, self.bn1 = conv_and_norm(inputs, width, 1)
            self.conv2, self.bn2 = conv_and_norm(width, width, 3, self.stride)
            self.conv3, self.bn3 = conv_and_norm(width, self.outputs, 1)
        else:
            self.conv1, self.bn1 = conv_and_norm(inputs, width, 3, self.stride)
            self.conv2, self.bn2 = conv_and_norm(width, width, 3)
        self.shortcut = Shortcut(inputs, self.outputs, stride)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`mask` is [batch, 1, 1, time]."""
        y = clipped(self.conv1, self.bn1, masked(x, mask))
        residual = self.shortcut(subsampled(x, self.stride))
        if self._bottleneck:
            return clipped(self.conv3, self.bn3, clipped(self.conv2, self.bn2, masked(y, mask)), residual)
        return clipped(self.conv2, self.bn2, masked(y, self.shortened(mask)), residual)

    def shortened(self, mask: Tensor | None) -> Tensor | None:
        """The mask of the block's output."""
        return None if mask is None else mask[..., :: self.stride[1]]

    def fold(self) -> None:
        for number in (1, 2, 3) if self._bottleneck else (1, 2):
            fold_pair(self, f"conv{number}", f"bn{number}")


class Shortcut(nn.Sequential, Foldable):
    """The residual path: empty if a block keeps the image's shape, else a 1x1 convolution of the subsampled image."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        if stride > 1 or inputs != outputs:
            self.extend(conv_and_norm(inputs, outputs, 1))

    def fold(self) -> None:
        if len(self):
            fold_pair(self, "0", "1")
