"""ReDimNet2, with the parameter names of its publisher's checkpoints. The defaults are the size B0.

The network alternates between maps [batch, time, frequency, channel] and flat frames [batch, time, rows]. With the
axes in that order, each is a view of the other. Masks are [batch, time, 1].
"""

import itertools
import math
import operator
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.errors import SubtoolsError
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import (
    Foldable,
    Product,
    TimeConv,
    fold_pair,
    frame_counts,
    masked,
    on_rows,
    picked,
    rectified,
    time_mean,
)
from subtools.nnet.pooling import precise
from subtools.nnet.settings import ModelSettings

DEFAULTS = {
    "channels": 12,
    "aggregation_channels": 64,
    "ecapa": {"global_context": True},
    "unbiased_variance": True,
    "fc2_params": {"bn": False},
}
PARAMS = {
    "frequency_strides": ((1, 2, 1, 2, 1, 2), "The factor by which each stage trades frequencies for channels."),
    "time_strides": ((1, 1, 2, 1, 2, 1), "The factor by which each stage has fewer frames than the one before."),
    "blocks": ((2, 3, 4, 5, 4, 3), "The number of 2-D blocks in each stage."),
    "expansions": ((2.0, 1.0, 1.0, 1.0, 1.0, 1.0), "The factor by which each stage widens its 2-D blocks."),
    "time_divisors": ((36, 36, 36, 36, 18, 18), "The factor by which each stage narrows the rows for its 1-D block."),
    "group_divisor": (1, "The channels in each group of a 2-D block's 3x3 convolutions."),
    "compress_tconvs": (True, "Whether each stage's first convolution has as many groups as its widths allow."),
    "agg_gnorm": (False, "Whether a group norm follows the stem and each stage."),
    "return_2d_output": (True, "Whether the last layer reads each frequency apart, not the flat rows."),
}
_PER_STAGE = ("frequency_strides", "time_strides", "blocks", "expansions", "time_divisors")
HEADS = 4
_EPSILON = 1e-6  # of the layer norms, and of a projection's batch norm


class MapConv(nn.Conv2d):
    """A convolution of maps. Its kernel, stride and padding are (frequency, time), as in the checkpoints."""

    def forward(self, x: Tensor) -> Tensor:
        image, kernel = x.permute(0, 3, 1, 2), self.weight.transpose(2, 3)
        y = F.conv2d(image, kernel, self.bias, self.stride[::-1], self.padding[::-1], groups=self.groups)
        return y.permute(0, 2, 3, 1)


class SeparableBlock(Foldable):
    """Twice a grouped 3x3 convolution and a pointwise one, added to the input, and a ReLU."""

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.conv1 = MapConv(channels, channels, 3, padding=1, groups=groups, bias=False)
        self.conv1pw, self.bn1 = TimeConv(channels, channels), nn.BatchNorm1d(channels)
        self.conv2 = MapConv(channels, channels, 3, padding=1, groups=groups, bias=False)
        self.conv2pw, self.bn2 = TimeConv(channels, channels), nn.BatchNorm1d(channels)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        y = rectified(self.conv1pw, self.bn1, self.conv1(masked(x, mask)).flatten(1, 2)).view(x.shape)
        y = on_rows(self.bn2, self.conv2pw(self.conv2(masked(y, mask))))
        # For a change in place to a view, autograd would copy the whole gradient.
        return (y + x if y.requires_grad else y.add_(x)).relu_()

    def fold(self) -> None:
        fold_pair(self, "conv1pw", "bn1")
        fold_pair(self, "conv2pw", "bn2", Product)


class MapBlock(nn.Module):
    """A residual block on maps."""

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.conv_block = SeparableBlock(channels, groups)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return self.conv_block(x, None if mask is None else mask[..., None])


class Projection(nn.Sequential, Foldable):
    """A pointwise convolution and a batch norm, which undo a stage's expansion."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return on_rows(self[1], self[0](x))

    def fold(self) -> None:
        fold_pair(self, "0", "1", Product)


class TimeMixer(Foldable):
    """Adds to its input a wide convolution of each channel, batch norm, GELU and a pointwise convolution."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.dwconvs = nn.Sequential(nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width))
        self.norm, self.pwconv1 = nn.BatchNorm1d(width), TimeConv(width, width)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        y = self.norm(self.dwconvs(masked(x, mask).transpose(1, 2)))
        return x + self.pwconv1(F.gelu(y).transpose(1, 2))

    def fold(self) -> None:
        self.dwconvs[0] = nn.utils.fuse_conv_bn_eval(self.dwconvs[0], self.norm)  # type: ignore[type-var]
        self.add_module("norm", nn.Identity())


class Transformer(nn.Module):
    """Self-attention over all frames and a feed-forward layer, each with a residual sum and then a layer norm."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = nn.ModuleDict({f"{name}_proj": nn.Linear(width, width) for name in ("q", "k", "v", "out")})
        self.feed_forward = nn.ModuleDict(
            {f"{name}_dense": nn.Linear(width, width) for name in ("intermediate", "output")}
        )
        self.layer_norm, self.final_layer_norm = nn.LayerNorm(width, _EPSILON), nn.LayerNorm(width, _EPSILON)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = (
            self.attention[f"{name}_proj"](x).unflatten(2, (HEADS, -1)).transpose(1, 2) for name in "qkv"
        )
        seen = F.scaled_dot_product_attention(
            query, key, value, None if mask is None else mask[:, None, None, :, 0] > 0
        )
        x = self.layer_norm(x + self.attention["out_proj"](seen.transpose(1, 2).flatten(2)))
        hidden = F.gelu(self.feed_forward["intermediate_dense"](x), approximate="tanh")
        return self.final_layer_norm(x + self.feed_forward["output_dense"](hidden))


class TimeBlock(Foldable):
    """Flattens maps, and adds to them what a narrow 1-D network makes of them."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.red_dim_conv = nn.Sequential(TimeConv(rows, width), nn.LayerNorm(width, _EPSILON))
        self.tcm = nn.ModuleList([*(TimeMixer(width, kernel) for kernel in (7, 19, 31, 59)), Transformer(width)])
        self.exp_dim_conv = TimeConv(width, rows)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = x.flatten(2)
        y = self.red_dim_conv(x)
        for layer in self.tcm:
            y = layer(y, mask)
        y = self.exp_dim_conv(y)
        return y + x if y.requires_grad else y.add_(x)

    def fold(self) -> None:
        for owner, name in ((self.red_dim_conv, "0"), (self, "exp_dim_conv")):
            owner.add_module(name, Product(getattr(owner, name)))


class GroupNorm(nn.GroupNorm):
    """Normalises each run of rows over a whole utterance, without its padding."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        groups = precise(x).unflatten(2, (self.num_groups, -1))
        centred = groups - time_mean(groups.mean(3), mask)[:, None, :, None]
        variance = time_mean(centred.square().mean(3), mask)[:, None, :, None]
        scale = self.weight.view(self.num_groups, -1) * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias, centred.flatten(2), scale.flatten(2))


class Mix(nn.Module):
    """A sum of flat outputs, with learned shares for each row. `strides` are the input frames for each of theirs."""

    def __init__(self, rows: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.w, self.strides = nn.Parameter(torch.zeros(1, len(strides), rows, 1)), strides

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        # From the coarsest to the finest, so that broadcasting repeats the frames and no output is stored upsampled.
        shares = self.w[0, :, :, 0].softmax(0)
        total = outputs[-1] * shares[-1]
        for at in reversed(range(len(outputs) - 1)):
            runs = outputs[at].unflatten(1, (total.shape[1], self.strides[at + 1] // self.strides[at]))
            total = torch.addcmul(total[:, :, None], runs, shares[at]).flatten(1, 2)
        return total


class Stage(nn.Module):
    """From all earlier outputs to a flat one. Its steps have the checkpoints' numbers, which also count reshapes."""

    def __init__(self, rows: int, channels: int, strides: Sequence[int], settings: ModelSettings) -> None:
        """`strides` are those of the stem and of each stage up to this one."""
        super().__init__()
        params, number = settings.encoder_params, len(strides) - 2
        kernel = params["frequency_strides"][number], strides[-1]
        self.outputs, self.channels, self._stride = channels * kernel[0], channels, strides[-1]
        expansion = params["expansions"][number]
        width = max(int(self.outputs * expansion), 1)
        if width % params["group_divisor"]:
            raise SubtoolsError(
                f"model.encoder_params.group_divisor must divide the {width} channels of stage {number}"
            )
        groups = math.gcd(channels, width) if params["compress_tconvs"] else 1
        steps: list[nn.Module | None] = [Mix(rows, strides[:-1]), None]
        steps.append(MapConv(channels, width, kernel, kernel, groups=groups))
        steps += [MapBlock(width, width // params["group_divisor"]) for _ in range(params["blocks"][number])]
        if expansion != 1:
            steps.append(Projection(TimeConv(width, self.outputs), nn.BatchNorm1d(self.outputs, _EPSILON)))
        narrow = max(rows // params["time_divisors"][number], 1)
        steps += [None, TimeBlock(rows, math.ceil(narrow / HEADS) * HEADS), None]
        if params["agg_gnorm"]:
            steps.append(GroupNorm(settings.channels, rows))
        for at, step in enumerate(steps):
            if step is not None:
                self.add_module(str(at), step)

    def forward(self, outputs: Sequence[Tensor], mask: Tensor | None) -> Tensor:
        mix, conv, *steps = self.children()
        x = conv(mix(outputs).unflatten(2, (-1, self.channels)))
        for step in steps:
            x = step(x, None if mask is None else mask[:, :: self._stride])
        return x


class Backbone(nn.Module):
    """The stem, the stages and the head, on a number of frames that every stage's stride divides."""

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        params, channels, rows = settings.encoder_params, settings.channels, settings.channels * feat_dim
        strides = list(itertools.accumulate(params["time_strides"], operator.mul, initial=1))
        self.stem = nn.Sequential(MapConv(1, channels, 3, padding=1), nn.LayerNorm(channels, _EPSILON))
        self.stem_gnorm = GroupNorm(channels, rows) if params["agg_gnorm"] else None
        self.stages = [f"stage{number}" for number in range(len(strides) - 1)]
        for number, name in enumerate(self.stages):
            stage = Stage(rows, channels, strides[: number + 2], settings)
            self.add_module(name, stage)
            channels = stage.outputs
        self.fin_wght1d = Mix(rows, strides)
        self.channels = channels if params["return_2d_output"] else rows
        width = settings.aggregation_channels
        self.head = TimeConv(self.channels, width) if width else nn.Identity()
        self.outputs = rows // self.channels * (width or self.channels)

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        x = self.stem(masked(features, mask)[..., None]).flatten(2)
        outputs = [self.stem_gnorm(x, mask) if self.stem_gnorm else x]
        for name in self.stages:
            outputs.append(self.get_submodule(name)(outputs, mask))
        return self.head(self.fin_wght1d(outputs).unflatten(2, (-1, self.channels))).transpose(2, 3).flatten(2)


class ReDimNet2(EmbeddingNet):
    """Stages of 2-D and 1-D blocks that all keep one number of rows, so that each can read all before it."""

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        params = settings.encoder_params
        if len({len(params[name]) for name in _PER_STAGE}) > 1:
            raise SubtoolsError(
                f"model.encoder_params: {', '.join(_PER_STAGE)} must each have one value for each stage"
            )
        if feat_dim % (divisor := math.prod(params["frequency_strides"])):
            raise SubtoolsError(
                f"redimnet2 divides the frequencies by {divisor}, and the features have {feat_dim}; choose a multiple, "
                "or other model.encoder_params.frequency_strides"
            )
        self.multiple = math.prod(params["time_strides"])
        self.backbone = Backbone(feat_dim, settings)
        self.finish(self.backbone.outputs, settings)

    def pooled_frames(self, length: int) -> int:
        return torch.sym_max(length // self.multiple, 1) * self.multiple

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """Drops the last frames, to a multiple of the stride. An utterance that is shorter repeats its last frame."""
        counts = frame_counts(features, mask)
        index = torch.arange(self.pooled_frames(features.shape[1]), device=features.device)
        if mask is not None:
            kept = (counts // self.multiple).clamp(min=1) * self.multiple
            mask = (index < kept)[..., None].to(mask)
        return self.backbone(picked(features, index.minimum(counts - 1)), mask)
