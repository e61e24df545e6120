"""The graph of ReDimNet2. Its flat frames are [batch, rows, 1, time], with each frequency's channels together."""

from typing import Any

from subtools.nnet.encoders.redimnet2 import HEADS, MapBlock, Projection, TimeBlock
from subtools.nnet.graphs.builder import Conv, Value
from subtools.nnet.graphs.images import as_frames


def redimnet2(network: Any, x: Value, bins: int) -> Value:
    backbone, length = network.backbone, x.length()
    kept = (length / network.multiple).op("Max", 1) * network.multiple
    x = x.op("Gather", kept.arange().op("Min", length - 1), axis=3)
    conv, norm = backbone.stem
    rows = conv.out_channels * bins
    x = _flat(_layer_norm(norm, Conv.of(conv).precisely(x).transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2), rows)
    outputs = [_group_norm(backbone.stem_gnorm, x) if backbone.stem_gnorm else x]
    for name in backbone.stages:
        mix, conv, *steps = backbone.get_submodule(name).children()
        x = Conv.of(conv)(_maps(_mix(mix, outputs), rows, conv.in_channels))
        for step in steps:
            if isinstance(step, MapBlock):
                x = _map_block(step.conv_block, x)
            elif isinstance(step, Projection):
                x = Conv.of(*step)(x)
            else:
                x = _time_block(step, _flat(x, rows)) if isinstance(step, TimeBlock) else _group_norm(step, x)
        outputs.append(x)
    x = _maps(_mix(backbone.fin_wght1d, outputs), rows, backbone.channels)
    return as_frames(Conv.of(backbone.head)(x) if hasattr(backbone.head, "weight") else x, backbone.outputs)


def _flat(maps: Value, rows: int) -> Value:
    return as_frames(maps.transpose(0, 2, 1, 3), rows)


def _maps(flat: Value, rows: int, channels: int) -> Value:
    return flat.reshape(0, rows // channels, channels, -1).transpose(0, 2, 1, 3)


def _mix(mix: Any, outputs: list[Value]) -> Value:
    """From the coarsest to the finest, so that no output is upsampled on its own."""
    if len(outputs) == 1:
        return outputs[0]
    shares = mix.w[0, ..., None].softmax(0)
    total = outputs[-1] * shares[-1]
    for at in reversed(range(len(outputs) - 1)):
        if (repeats := mix.strides[at + 1] // mix.strides[at]) > 1:
            nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            total = total.op("Resize", None, [1.0, 1.0, 1.0, repeats], **nearest)
        total = total + outputs[at] * shares[at]
    return total


def _map_block(block: Any, x: Value) -> Value:
    y = Conv.of(block.conv1pw)(Conv.of(block.conv1)(x)).relu().normed(block.bn1)
    return (Conv.of(block.conv2pw, block.bn2)(Conv.of(block.conv2)(y)) + x).relu()


def _time_block(block: Any, x: Value) -> Value:
    (narrow, norm), (*mixers, transformer) = block.red_dim_conv, block.tcm
    y = _layer_norm(norm, Conv.of(narrow)(x).transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    for mixer in mixers:
        y = Conv.of(mixer.pwconv1)(Conv.of(mixer.dwconvs[0], mixer.norm)(y).op("Gelu")) + y
    y = _transformer(transformer, y.reshape(0, 0, -1).transpose(0, 2, 1))
    return Conv.of(block.exp_dim_conv)(y.transpose(0, 2, 1).unsqueeze(2)) + x


def _transformer(layer: Any, x: Value) -> Value:
    """On [batch, time, channel]."""

    def linear(module: Any, x: Value) -> Value:
        return x @ module.weight.T + module.bias

    width = layer.attention["q_proj"].out_features // HEADS
    query, key, value = (linear(layer.attention[f"{name}_proj"], x).reshape(0, 0, HEADS, width) for name in "qkv")
    shares = ((query * width**-0.5).transpose(0, 2, 1, 3) @ key.transpose(0, 2, 3, 1)).op("Softmax")
    seen = (shares @ value.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3).reshape(0, 0, HEADS * width)
    x = _layer_norm(layer.layer_norm, x + linear(layer.attention["out_proj"], seen))
    hidden = linear(layer.feed_forward["intermediate_dense"], x).op("Gelu", approximate="tanh")
    return _layer_norm(layer.final_layer_norm, x + linear(layer.feed_forward["output_dense"], hidden))


def _layer_norm(norm: Any, x: Value) -> Value:
    return x.op("LayerNormalization", norm.weight, norm.bias, epsilon=norm.eps)


def _group_norm(norm: Any, x: Value) -> Value:
    groups = x.reshape(0, norm.num_groups, norm.num_channels // norm.num_groups, -1)
    centred = groups - groups.time_mean()
    normed = centred / ((centred * centred).time_mean() + norm.eps).op("Sqrt")
    return as_frames(normed, norm.num_channels) * norm.weight[:, None, None] + norm.bias[:, None, None]
