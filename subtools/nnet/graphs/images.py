"""The graphs of the 2-D encoders. Each goes from an image of one channel to [batch, channel, 1, time]."""

from dataclasses import replace
from typing import Any

from subtools.nnet.encoders.eres2netv2 import TOP
from subtools.nnet.graphs.builder import Conv, Value, joined
from subtools.nnet.graphs.winograd import Tiles


def as_frames(image: Value, channels: int) -> Value:
    return image.reshape(0, channels, 1, -1)


def residual_stage(blocks: Any, x: Value, height: int) -> Value:
    """The blocks of `nnet.resnet`, of which only the first may have a stride. `height` is that of the output."""
    tiles = Tiles(height)
    for block in blocks:
        *first, last = map(Conv.of, _children(block, "conv"), _children(block, "bn"))
        residual = Conv.of(*block.shortcut, strides=block.stride)(x) if len(block.shortcut) else x
        for conv in first:
            x = tiles.convolve(conv, x).relu()
        x = (tiles.convolve(last, x) + residual).relu()
    return x


def _children(module: Any, prefix: str) -> list[Any]:
    return [child for name, child in module.named_children() if name.startswith(prefix)]


def resnet(network: Any, x: Value, bins: int) -> Value:
    x = Conv.of(network.conv1, network.bn1).precisely(x).relu()
    for at, stage in enumerate(_children(network, "layer")):
        x = residual_stage(stage, x, height := -(-bins // 2**at))
    return as_frames(x, height * stage[-1].outputs)


def eres2netv2(network: Any, x: Value, bins: int) -> Value:
    """Its values are in units of TOP, as ONNX Runtime can fuse a ReLU that stops at 1 into a sum, and no other."""
    stem = _in_units(network.conv1, network.bn1)
    x = replace(stem, weight=stem.weight / TOP).precisely(x).relu()
    for at, stage in enumerate(_children(network, "layer")[:4]):
        third, tiles = x, Tiles(height := -(-bins // 2**at))
        for block in stage:
            x = _res2_block(block, x, tiles)
    fused = _fusion(network.fuse34, x, Conv.of(network.layer3_ds)(third), 0)
    return as_frames(fused, height * network.layer3_ds.out_channels) * TOP


def _in_units(*layers: Any) -> Conv:
    conv = Conv.of(*layers)
    return replace(conv, bias=conv.bias / TOP)


def _clipped(x: Value) -> Value:
    return x.op("HardSigmoid", alpha=1.0, beta=0.0) if x.graph.tiled else x.op("Clip", 0.0, 1.0)


def _res2_block(block: Any, x: Value, tiles: Tiles) -> Value:
    slices, more = len(block.convs), -block.convs[0].in_channels % 4  # ONNX Runtime's fast convolutions need that
    if block.stride > 1:
        x = x.op("MaxPool", kernel_shape=(1, 1), strides=(block.stride, block.stride))
    outputs: list[Value] = []
    for at, first in enumerate(_in_units(block.conv1, block.bn1).by_outputs(slices)):
        part = _clipped(first.widened(more)(x))
        if outputs and block.fuse_models:
            part = _fusion(block.fuse_models[at - 1], outputs[-1], part, more)
        elif outputs:
            part = part + outputs[-1]
        outputs.append(_clipped(tiles.convolve(_in_units(block.convs[at], block.bns[at]).widened(more, more), part)))
    total = _in_units(*block.shortcut)(x) if len(block.shortcut) else x
    last = _in_units(block.conv3, block.bn3).widened(0, more, slices)
    if block.fuse_models or not x.graph.tiled:
        return _clipped(last(joined(*outputs)) + total)
    # ONNX Runtime fuses these sums, and would leave its own layout to join the slices.
    for weight, part in zip(last.weight.chunk(slices, 1), outputs, strict=True):
        total = Conv(weight, last.bias / slices)(part) + total
    return _clipped(total)


def _fusion(fusion: Any, a: Value, b: Value, more: int) -> Value:
    """`more` channels of a and b hold zeros."""
    first, second = Conv.of(*fusion.local_att[:2]), Conv.of(*fusion.local_att[3:])
    inner = -len(first.weight) % 4
    hidden = replace(first, weight=first.weight * TOP).widened(inner, more, runs=2)(joined(a, b))
    return a + b + second.widened(more, inner)(hidden * hidden.op("Sigmoid")).op("Tanh") * (a - b)
