"""The graphs of the 2-D encoders. Each function goes from an image of one channel to [batch, channel, 1, time]."""

from collections.abc import Callable
from typing import Any

from subtools.nnet.graphs.builder import Conv, Value, joined
from subtools.nnet.graphs.winograd import LEAST_CHANNELS, Tiles

Convolve = Callable[[Conv, Value], Value]
_TOP = 20.0  # of ERes2NetV2's ReLUs


def as_frames(image: Value, channels: int) -> Value:
    return image.reshape(0, channels, 1, -1)


def residual_stage(blocks: Any, x: Value, height: int) -> Value:
    """The blocks of `nnet.resnet`, of which only the first may have a stride. `height` is that of the output."""
    tiles, convolve = None, Conv.__call__
    for block in blocks:
        convs = [Conv.of(conv, block.get_submodule(f"bn{name[4:]}")) for name, conv in _named(block, "conv")]
        residual = Conv.of(*block.shortcut, strides=block.stride)(x) if len(block.shortcut) else x
        for conv in convs[:-1]:
            x = convolve(conv, x).relu()
        if not tiles and x.graph.tiled and convs[-1].weight.shape[1] >= LEAST_CHANNELS:
            tiles = Tiles(x, height)
            x, residual, convolve = tiles.enter(x), tiles.enter(residual), tiles.convolve
        x = (convolve(convs[-1], x) + residual).relu()
    return tiles.leave(x) if tiles else x


def _named(module: Any, prefix: str) -> list[tuple[str, Any]]:
    return [(name, child) for name, child in module.named_children() if name.startswith(prefix)]


def resnet(network: Any, x: Value, bins: int) -> Value:
    x = Conv.of(network.conv1, network.bn1).precisely(x).relu()
    for at, (_, stage) in enumerate(_named(network, "layer")):
        x = residual_stage(stage, x, height := -(-bins // 2**at))
    return as_frames(x, height * stage[-1].outputs)


def eres2netv2(network: Any, x: Value, bins: int) -> Value:
    x = Conv.of(network.conv1, network.bn1).precisely(x).relu()
    for at, (_, stage) in enumerate(_named(network, "layer")[:4]):
        third, x = x, _res2_stage(stage, x, height := -(-bins // 2**at))
    fused = _fusion(network.fuse34, x, Conv.of(network.layer3_ds)(third), Conv.__call__, 0)
    return as_frames(fused, height * network.layer3_ds.out_channels)


def _res2_stage(blocks: Any, x: Value, height: int) -> Value:
    width, tiles, convolve = blocks[0].convs[0].in_channels, None, Conv.__call__
    more = -width % 4  # ONNX Runtime's fast convolutions need a multiple
    if blocks[0].stride > 1:
        x = x.op("MaxPool", kernel_shape=(1, 1), strides=(blocks[0].stride,) * 2)
    if x.graph.tiled and width >= LEAST_CHANNELS:
        tiles = Tiles(x, height)
        x, convolve = tiles.enter(x), tiles.convolve
    for block in blocks:
        outputs: list[Value] = []
        for at, first in enumerate(Conv.of(block.conv1, block.bn1).by_outputs(len(block.convs))):
            part = convolve(first.widened(more), x).relu(_TOP)
            if at and block.fuse_models:
                part = _fusion(block.fuse_models[at - 1], outputs[-1], part, convolve, more)
            elif at:
                part = part + outputs[-1]
            outputs.append(convolve(Conv.of(block.convs[at], block.bns[at]).widened(more, more), part).relu(_TOP))
        x = convolve(Conv.of(*block.shortcut), x) if len(block.shortcut) else x
        last = Conv.of(block.conv3, block.bn3).widened(inputs=more, runs=len(outputs))
        x = (convolve(last, _joined(outputs, convolve)) + x).relu(_TOP)
    return tiles.leave(x) if tiles else x


def _joined(values: list[Value], convolve: Convolve) -> Value:
    return joined(*values, axis=1 if convolve is Conv.__call__ else 2)


def _fusion(fusion: Any, a: Value, b: Value, convolve: Convolve, more: int) -> Value:
    """`more` channels of a and b hold zeros."""
    first, second = Conv.of(*fusion.local_att[:2]), Conv.of(*fusion.local_att[3:])
    inner = -len(first.weight) % 4
    hidden = convolve(first.widened(inner, more, runs=2), _joined([a, b], convolve))
    weights = convolve(second.widened(more, inner), hidden * hidden.op("Sigmoid")).op("Tanh")
    return a + b + weights * (a - b)
