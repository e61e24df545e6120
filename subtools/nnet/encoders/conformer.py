"""The Conformer (Gulati et al., 2020), as ASV-Subtools builds it for speakers (Liao et al., 2023)."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.errors import SubtoolsError
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import AffineBlock, frame_counts, masked, picked
from subtools.nnet.pooling import NormedAttentive, Pooling, precise
from subtools.nnet.resnet import keep_gradient_channel_last
from subtools.nnet.settings import AffineSettings, ModelSettings

DEFAULTS = {
    "channels": 256,
    "embd_dim": 256,
    "fc2_params": {"ln_replace": True, "bn_params": {"affine": True}},
    "max_chunk": 300,
}
PARAMS = {
    "num_blocks": (6, "The number of layers."),
    "attention_heads": (4, "The number of heads."),
    "linear_units": (None, "The width of the feed-forward networks; null is 8 times model.channels."),
    "cnn_module_kernel": (15, "The odd number of frames that each layer's convolution reads."),
    "input_layer": (["conv2d", "conv2d2", "conv2d6", "conv2d8"], "These keep every 4th, 2nd, 6th or 8th frame."),
    "pos_enc_type": (
        ["rot_pos", "abs_pos", "no_pos"],
        "Positions rotate each head's vectors, are added, or are unused.",
    ),
    "rotary_value": (True, "Whether rot_pos rotates the values, as well as the queries and keys."),
    "norm_method": (["softmax_plus", "softmax"], "softmax_plus sharpens the attention by the log of the length."),
    "dropout_rate": (0.1, "The rate of every dropout in the encoder."),
}
# The kernel of each convolution, and its strides in time and frequency.
_INPUT_LAYERS = {
    "conv2d": [(3, 2, 2), (3, 2, 2)],
    "conv2d2": [(3, 2, 1), (3, 1, 1)],
    "conv2d6": [(3, 2, 2), (5, 3, 3)],
    "conv2d8": [(3, 2, 2), (3, 2, 2), (3, 2, 2)],
}


def _angles(x: Tensor, width: int) -> Tensor:
    """[time, width / 2]: the phase of each frame of x, for each pair of channels."""
    rates = 10000 ** (-torch.arange(0, width, 2, device=x.device, dtype=x.dtype) / width)
    return torch.arange(x.shape[1], device=x.device, dtype=x.dtype)[:, None] * rates


def _rotated(x: Tensor, sin: Tensor, cos: Tensor) -> Tensor:
    a, b = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2).to(x.dtype)


class Attention(nn.Module):
    def __init__(self, width: int, params: dict[str, Any]) -> None:
        super().__init__()
        self._params = params
        self.linear_q, self.linear_k, self.linear_v, self.linear_out = (nn.Linear(width, width) for _ in range(4))
        self.train_len = nn.Parameter(torch.tensor(math.log(300))) if params["norm_method"] == "softmax_plus" else None

    def forward(self, x: Tensor, mask: Tensor | None, rotation: tuple[Tensor, Tensor] | None) -> Tensor:
        parts = self.linear_q(x), self.linear_k(x), self.linear_v(x)
        query, key, value = (part.unflatten(2, (self._params["attention_heads"], -1)).transpose(1, 2) for part in parts)
        if rotation:
            query, key = _rotated(query, *rotation), _rotated(key, *rotation)
            value = _rotated(value, *rotation) if self._params["rotary_value"] else value
        if self.train_len is not None:
            sharpness = frame_counts(x, mask).to(self.train_len.dtype).log() / self.train_len
            query = query * sharpness.reshape(-1, 1, 1, 1).to(query.dtype)
        allowed = None if mask is None else mask.mT[:, None] != 0
        dropout = self._params["dropout_rate"] if self.training else 0.0
        return self.linear_out(
            F.scaled_dot_product_attention(query, key, value, allowed, dropout).transpose(1, 2).flatten(2)
        )


class Convolution(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.pointwise_conv1, self.pointwise_conv2 = nn.Linear(width, 2 * width), nn.Linear(width, width)
        self.depthwise_conv = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = masked(F.glu(self.pointwise_conv1(x)), mask)
        return self.pointwise_conv2(F.silu(self.norm(self.depthwise_conv(x.mT).mT)))


class Layer(nn.Module):
    """Adds four branches in turn: half a feed-forward network, attention, a convolution, and another half."""

    def __init__(self, width: int, params: dict[str, Any]) -> None:
        super().__init__()
        hidden, self.dropout = params["linear_units"] or 8 * width, nn.Dropout(params["dropout_rate"])
        self.feed_forward_macaron, self.feed_forward = (
            nn.Sequential(nn.Linear(width, hidden), nn.SiLU(), self.dropout, nn.Linear(hidden, width)) for _ in range(2)
        )
        self.self_attn, self.conv_module = Attention(width, params), Convolution(width, params["cnn_module_kernel"])
        self.norm_ff_macaron, self.norm_mha, self.norm_conv, self.norm_ff, self.norm_final = (
            nn.LayerNorm(width) for _ in range(5)
        )

    def forward(self, x: Tensor, mask: Tensor | None, rotation: tuple[Tensor, Tensor] | None) -> Tensor:
        x = x + self.dropout(self.feed_forward_macaron(self.norm_ff_macaron(x))) / 2
        x = x + self.dropout(self.self_attn(self.norm_mha(x), mask, rotation))
        x = x + self.dropout(self.conv_module(self.norm_conv(x), mask))
        return self.norm_final(x + self.dropout(self.feed_forward(self.norm_ff(x))) / 2)


class Conformer(EmbeddingNet):
    """Unpadded convolutions that subsample, the layers, and a wide last one. All its norms are layer norms."""

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        params = self._params = settings.encoder_params
        width, convs = settings.channels, _INPUT_LAYERS[params["input_layer"]]
        if width % (2 * params["attention_heads"]) or params["cnn_module_kernel"] % 2 == 0:
            raise SubtoolsError(
                "conformer needs an odd cnn_module_kernel, and an even number of channels for each head"
            )
        self.conv, self._reach = nn.Sequential(), 1  # the input frames behind one of the layers'
        for kernel, time_stride, frequency_stride in convs:
            self.conv.append(nn.Conv2d(width if len(self.conv) else 1, width, kernel, (time_stride, frequency_stride)))
            self.conv.append(nn.ReLU(inplace=True))
            feat_dim = (feat_dim - kernel) // frequency_stride + 1
            self._reach += (kernel - 1) * self.stride
            self.stride *= time_stride
        if feat_dim < 1:
            raise SubtoolsError(
                f"the features have too few columns for conformer's input_layer {params['input_layer']}"
            )
        self.conv.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.out = nn.Linear(width * feat_dim, width)
        self.encoders = nn.ModuleList(Layer(width, params) for _ in range(params["num_blocks"]))
        self.after_norm, last_width = nn.LayerNorm(width), settings.aggregation_channels or 6 * width
        last = AffineSettings(nonlinearity="swish", ln_replace=True, bn_params={"affine": True})  # type: ignore[arg-type]
        self.transform_out = AffineBlock(width, last_width, last)
        self.finish(last_width, settings)
        if settings.bn_stats:
            self.bn_stats = nn.LayerNorm(self.stats.output_dim)

    def make_pooling(self, channels: int, settings: ModelSettings) -> Pooling:
        if settings.pooling == "ecpa-attentive":
            return NormedAttentive(channels, settings, floor=1e-5, norm=nn.LayerNorm)
        return super().make_pooling(channels, settings)

    def pooled_frames(self, length: int) -> int:
        return max(length - self._reach, 0) // self.stride + 1

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        # An utterance that is too short for the convolutions has its last frame repeated.
        index = torch.arange(torch.sym_max(features.shape[1], self._reach), device=features.device)
        counts = frame_counts(features, mask)
        image = self.conv(picked(features, index.minimum(counts - 1))[:, None])  # [batch, channel, time, frequency]
        x = precise(self.out(keep_gradient_channel_last(image).transpose(1, 2).flatten(2)))
        if mask is not None:
            starts = self.stride * index[: x.shape[1]]
            mask = (starts <= (counts - self._reach).clamp(min=0))[..., None].to(x)
        x, rotation = self._with_positions(x)
        x = F.dropout(x, self._params["dropout_rate"], self.training)
        for layer in self.encoders:
            x = layer(x, mask, rotation)
        return self.transform_out(self.after_norm(x))

    def _with_positions(self, x: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor] | None]:
        """The layers' input, and for rot_pos the sines and cosines that their attention rotates by."""
        kind, width = self._params["pos_enc_type"], x.shape[2]
        if kind == "no_pos":
            return x, None
        x = x * math.sqrt(width)
        angles = _angles(x, width // self._params["attention_heads"] if kind == "rot_pos" else width)
        waves = angles.sin(), angles.cos()
        return (x, waves) if kind == "rot_pos" else (x + torch.stack(waves, -1).flatten(1), None)
