"""CAM++ (Wang et al., 2023), with the parameter names of WeSpeaker's and 3D-Speaker's checkpoints."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.errors import SubtoolsError
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import Foldable, Product, TimeConv, centred, fold_pair, masked, on_rows, scale_and_shift
from subtools.nnet.resnet import Block, as_image, clipped, conv_and_norm, keep_gradient_channel_last
from subtools.nnet.settings import ModelSettings

DEFAULTS = {
    "channels": 128,
    "embd_dim": 512,
    "pooling": "statistics",
    "unbiased_variance": True,
    "bn_stats": False,
    "fc2_params": {"bias": False, "bn_params": {"momentum": 0.1}},
}
PARAMS = {
    "layers": ((12, 24, 16), "The number of layers in each dense block."),
    "dilations": ((1, 2, 2), "The dilation of each dense block."),
    "growth_rate": (None, "The channels that each layer appends; null is a quarter of model.channels."),
    "bn_size": (4, "A layer's inner width, as a multiple of growth_rate."),
    "m_channels": (None, "The channels of the 2-D head; null is a quarter of model.channels."),
}
CHANNEL_GROUPS = 4
SEGMENT = 100  # frames, after the stride of 2


class Head(Foldable):
    """A small ResNet that divides the frequencies by 8 and keeps every frame. Gives [batch, channel, time]."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv_and_norm(1, channels, 3)
        self.layer1, self.layer2 = (
            nn.Sequential(*(Block(channels, channels, stride, False, time_stride=1) for stride in (2, 1)))
            for _ in range(2)
        )
        self.conv2, self.bn2 = conv_and_norm(channels, channels, 3, (2, 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        x, mask = as_image(features, mask)
        x = clipped(self.conv1, self.bn1, x)
        for block in (*self.layer1, *self.layer2):
            x = block(x, mask)
        x = clipped(self.conv2, self.bn2, masked(x, mask))
        return masked(keep_gradient_channel_last(x), mask).flatten(1, 2)

    def fold(self) -> None:
        fold_pair(self, "conv1", "bn1")
        fold_pair(self, "conv2", "bn2")


class NormRelu(Foldable):
    """Batch norm, then ReLU."""

    scale: Tensor
    shift: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.batchnorm = nn.BatchNorm1d(channels)

    def forward(self, x: Tensor) -> Tensor:
        if hasattr(self, "scale"):
            return torch.addcmul(self.shift, x, self.scale).relu_()
        return on_rows(self.batchnorm, x).relu_()

    def fold(self) -> None:
        # The scale could move into the next product, but int8 would then lose the channels whose values are small.
        for name, value in zip(("scale", "shift"), scale_and_shift(self.batchnorm), strict=True):
            self.register_buffer(name, value)


class Segments:
    """The runs of 100 frames in a batch. A layer's gate is the same within each, so it is computed once for each."""

    def __init__(self, x: Tensor, mask: Tensor | None) -> None:
        length, self.mask = x.shape[1], mask
        self.of_frame = torch.arange(length, device=x.device) // SEGMENT
        numbers = torch.arange((length + SEGMENT - 1) // SEGMENT, device=x.device)
        members = (numbers[:, None] == self.of_frame).to(x.dtype)[None]
        if mask is not None:
            members = members * mask.transpose(1, 2)
        counts = members.sum(2, keepdim=True)
        # [batch or 1, segment, time]: gives the segment's mean plus the utterance's.
        self.means = members / counts.clamp(min=1) + members.sum(1, keepdim=True) / counts.sum(1, keepdim=True)


class ContextAwareMask(Foldable):
    """A dilated convolution, whose channels are gated by the means of the utterance and of the frame's segment."""

    def __init__(self, inputs: int, outputs: int, dilation: int) -> None:
        super().__init__()
        self.linear_local: nn.Module = TimeConv(inputs, outputs, centred(3, dilation), bias=False)
        self.linear1, self.linear2 = TimeConv(inputs, inputs // 2), TimeConv(inputs // 2, outputs)

    def forward(self, x: Tensor, segments: Segments) -> Tensor:
        gates = self.linear2(F.relu(self.linear1(segments.means @ x))).sigmoid()
        return self.linear_local(masked(x, segments.mask)) * gates.index_select(1, segments.of_frame)

    def fold(self) -> None:
        for name, conv in self.named_children():
            assert isinstance(conv, TimeConv)
            self.add_module(name, Product(conv))


class DenseLayer(Foldable):
    """Gives the channels that one layer appends to its block's."""

    def __init__(self, inputs: int, width: int, growth: int, dilation: int) -> None:
        super().__init__()
        self.nonlinear1, self.linear1 = NormRelu(inputs), TimeConv(inputs, width, bias=False)
        self.nonlinear2, self.cam_layer = NormRelu(width), ContextAwareMask(width, growth, dilation)

    def forward(self, x: Tensor, segments: Segments) -> Tensor:
        return self.cam_layer(self.nonlinear2(self.linear1(self.nonlinear1(x))), segments)

    def fold(self) -> None:
        self.add_module("linear1", Product(self.linear1, self.nonlinear2.batchnorm))
        self.add_module("nonlinear2", nn.ReLU(inplace=True))


class DenseBlock(nn.Module):
    """Layers that each read the block's input and all that the layers before them have appended."""

    def __init__(self, inputs: int, width: int, growth: int, count: int, dilation: int) -> None:
        super().__init__()
        self.outputs = inputs + count * growth
        for number in range(count):
            self.add_module(f"tdnnd{number + 1}", DenseLayer(inputs + number * growth, width, growth, dilation))

    def forward(self, x: Tensor, segments: Segments) -> Tensor:
        for layer in self.children():
            x = torch.cat([x, layer(x, segments)], 2)
        return x


class Transit(Foldable):
    """Halves the channels after a dense block."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.nonlinear, self.linear = NormRelu(inputs), TimeConv(inputs, inputs // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(self.nonlinear(x))

    def fold(self) -> None:
        self.add_module("linear", Product(self.linear))


class Entry(nn.Module):
    """Takes the head's [batch, channel, time] to half as many frames, as [batch, time, channel]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.nonlinear = nn.Conv1d(inputs, outputs, 5, 2, 2, bias=False), NormRelu(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.nonlinear(self.linear(x).transpose(1, 2))


class CamPlusPlus(EmbeddingNet):
    """A 2-D head, then densely connected TDNN layers that are each gated by their context."""

    stride = 2
    # The first layer, the gates and the transit layers would lose the most.
    int8_convolutions, int8_products = r"head\.(layer|conv2)", r"tdnnd\d+\.(linear1|cam_layer\.linear_local)"

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        params, channels = settings.encoder_params, settings.channels
        if len(params["layers"]) != len(params["dilations"]):
            raise SubtoolsError("model.encoder_params: layers and dilations must each have one value for each block")
        growth, head = params["growth_rate"] or channels // 4, params["m_channels"] or channels // 4
        self.head, self._blocks = Head(head), len(params["layers"])
        self.xvector = nn.ModuleDict({"tdnn": Entry(head * math.ceil(feat_dim / 8), channels)})
        for number, (count, dilation) in enumerate(zip(params["layers"], params["dilations"], strict=True), 1):
            block = DenseBlock(channels, params["bn_size"] * growth, growth, count, dilation)
            self.xvector.update({f"block{number}": block, f"transit{number}": Transit(block.outputs)})
            channels = block.outputs // 2
        self.xvector["out_nonlinear"] = NormRelu(channels)
        for layer in self.xvector.modules():
            if isinstance(layer, TimeConv | nn.Conv1d):
                nn.init.kaiming_normal_(layer.weight)
        self.finish(channels, settings)

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.xvector["tdnn"](self.head(features, mask))
        segments = Segments(x, None if mask is None else mask[:, :: self.stride])
        for block, transit in self.stages():
            x = transit(block(x, segments))
        return self.xvector["out_nonlinear"](x)

    def stages(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.xvector[f"block{at}"], self.xvector[f"transit{at}"]) for at in range(1, self._blocks + 1)]
