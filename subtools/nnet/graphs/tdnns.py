"""The graphs of CAM++, ECAPA and the x-vectors. Each goes from an image of one channel to [batch, channel, 1, time]."""

from typing import Any

from subtools.nnet.encoders.campplus import SEGMENT
from subtools.nnet.encoders.ecapa import CHANNEL_GROUPS
from subtools.nnet.graphs.builder import Conv, Value, joined
from subtools.nnet.graphs.images import as_frames, residual_stage


def campplus(network: Any, x: Value, bins: int) -> Value:
    head, entry = network.head, network.xvector["tdnn"]
    x = Conv.of(head.conv1, head.bn1).precisely(x).relu()
    x = residual_stage(head.layer2, residual_stage(head.layer1, x, -(-bins // 2)), -(-bins // 4))
    x = as_frames(Conv.of(head.conv2, head.bn2)(x).relu(), entry.linear.in_channels)
    x = Conv.of(entry.linear, entry.nonlinear.batchnorm)(x).relu()
    segments = ((x.length() + (SEGMENT - 1)) / SEGMENT).arange().unsqueeze(1)
    members = segments.op("Equal", x.length().arange() / SEGMENT).as_float()  # [segment, time]
    for block, transit in network.stages():
        for layer in block.children():
            x = joined(x, _dense_layer(layer, x, members))
        x = Conv.of(transit.linear)(x.normed(transit.nonlinear.batchnorm).relu())
    return x.normed(network.xvector["out_nonlinear"].batchnorm).relu()


def _dense_layer(layer: Any, x: Value, members: Value) -> Value:
    """Its gates are computed once for each segment, and not for each frame."""
    x, mask = x.normed(layer.nonlinear1.batchnorm).relu(), layer.cam_layer
    x = Conv.of(layer.linear1, layer.nonlinear2.batchnorm)(x).relu()
    means = x.op("AveragePool", kernel_shape=(1, SEGMENT), strides=(1, SEGMENT), pads=(0, 0, 0, SEGMENT - 1))
    gates = Conv.of(mask.linear2)(Conv.of(mask.linear1)(means + x.time_mean()).relu()).op("Sigmoid")
    x = Conv.of(mask.linear_local)(x) * (gates @ members)
    # Pooling nothing puts these few channels in ONNX Runtime's own layout. Else each layer would convert all its input.
    return x.op("MaxPool", kernel_shape=(1, 1)) if x.graph.tiled else x


def _unit(conv: Any, norm: Any, x: Value) -> Value:
    return Conv.of(conv)(x).relu().normed(norm)


def xvector(network: Any, x: Value, bins: int) -> Value:
    x = as_frames(x, bins)
    for unit in network.tdnn:
        x = _unit(unit.conv, unit.bn, x)
    return x


def xvector_kaldi(network: Any, x: Value, bins: int) -> Value:
    length = x.length()
    enough = length.op("Max", network.least_frames)
    index = (enough.arange() - (enough - length) / 2).op("Max", 0).op("Min", length - 1)
    return xvector(network, x.op("Gather", index, axis=3), bins)


def ecapa(network: Any, x: Value, bins: int) -> Value:
    x = _mirrored(as_frames(x, bins), network.layer1.conv)
    x = _unit(network.layer1.conv, network.layer1.bn, x)
    outputs: list[Value] = []
    for first, res2, second, gate in (network.layer2, network.layer3, network.layer4):
        if outputs:
            x = x + outputs[-1] if network.cumulative else outputs[-1]
        y = _unit(second.conv, second.bn, _res2(first, res2, x, network.zero_padded))
        outputs.append(x + y * Conv.of(gate.linear2)(Conv.of(gate.linear1)(y.time_mean()).relu()).op("Sigmoid"))
    return _unit(network.conv, network.bn_conv, joined(*outputs))


def _res2(unit: Any, res2: Any, x: Value, passes_last: bool) -> Value:
    """The unit before a Res2, and that."""
    parts = _unit(unit.conv, unit.bn, x)
    width = len(unit.conv.weight) // CHANNEL_GROUPS
    groups = [parts.op("Slice", [at * width], [(at + 1) * width], [1]) for at in range(CHANNEL_GROUPS)]
    passed, outputs = groups.pop(-1 if passes_last else 0), list[Value]()
    for group, conv, norm in zip(groups, res2.convs, res2.bns, strict=True):
        outputs.append(_unit(conv, norm, _mirrored(group + outputs[-1] if outputs else group, conv)))
    return joined(*outputs, passed) if passes_last else joined(passed, *outputs)


def _mirrored(x: Value, conv: Any) -> Value:
    """With SpeechBrain's padding, if `conv` adds no zeros."""
    if conv.padded:
        return x
    length, reach = x.length(), max(conv.offsets)
    period = (length * 2 - 2).op("Max", 1)
    phase = ((length + 2 * reach).arange() - reach).op("Abs").op("Mod", period)
    return x.op("Gather", phase.op("Min", period - phase), axis=3)
