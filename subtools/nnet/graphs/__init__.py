"""The published networks as ONNX graphs, for extraction on a CPU.

They are written straight from the weights. That takes a fraction of a second where torch's exporter takes up to a
minute, and lets a graph do less work than the network's plain form.
"""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from subtools.nnet.graphs import images, redimnet2, tdnns
from subtools.nnet.graphs.builder import Conv, Graph, Value, joined

_ENCODERS = {
    "CamPlusPlus": tdnns.campplus,
    "Ecapa": tdnns.ecapa,
    "EcapaPaper": tdnns.ecapa,
    "EcapaSpeechBrain": tdnns.ecapa,
    "ERes2NetV2": images.eres2netv2,
    "ReDimNet2": redimnet2.redimnet2,
    "ResNet": images.resnet,
    "Xvector": tdnns.xvector,
    "XvectorKaldi": tdnns.xvector_kaldi,
}


@torch.no_grad()
def write_graph(network: Any, bins: int, position: str, *, tiled: bool) -> bytes | None:
    """An EmbeddingNet that is not frozen, from [batch, frames, bins] to embeddings; None if it has other layers."""
    encoder, pooling = _ENCODERS.get(type(network).__name__), _POOLINGS.get(type(network.stats).__name__)
    if not (encoder and pooling and all(_is_plain(block) for block in (network.fc1, network.fc2) if block)):
        return None
    graph = Graph(tiled=tiled)
    image = Value(graph, "features").transpose(0, 2, 1).unsqueeze(1)
    x = pooling(network.stats, encoder(network, image, bins)).op("Flatten").normed(network.bn_stats)
    if network.fc1 is not None:
        x = _affine_block(network.fc1, x, whole=position != "far")
    if position != "far":
        x = _affine_block(network.fc2, x, whole=position != "near_affine")
    return graph.serialized(bins, x)


def _is_plain(block: Any) -> bool:
    known = block.activation is F.relu or isinstance(block.activation, nn.Identity)
    return known and not isinstance(block.batchnorm, nn.LayerNorm)


def _affine_block(block: Any, x: Value, *, whole: bool) -> Value:
    affine = Conv.of(block.affine)
    x = x @ affine.weight.flatten(1).T + affine.bias
    if not whole or isinstance(block.activation, nn.Identity):
        return x.normed(block.batchnorm if whole else None)
    return x.normed(block.batchnorm).relu() if block.norm_first else x.relu().normed(block.batchnorm)


def _moments(pooling: Any, x: Value) -> Value:
    mean = x.time_mean()
    centred = x - mean
    variance = (centred * centred).time_mean()
    if pooling.epsilon is not None:
        count = x.length().as_float()
        variance = variance * (count / (count - 1.0).op("Max", 1.0)) + pooling.epsilon
    return joined(mean, variance.op("Max", pooling.floor).op("Sqrt"))


def _statistics(pooling: Any, x: Value) -> Value:
    return _moments(pooling, x) if pooling.stddev else x.time_mean()


def _channel_attentive(pooling: Any, x: Value) -> Value:
    first, channels = Conv.of(pooling.linear1), pooling.output_dim // 2
    hidden = replace(first, weight=first.weight[:, :channels])(x)
    if pooling.global_context:  # the same for every frame, so it gets one small product
        hidden = hidden + Conv(first.weight[:, channels:], 0 * first.bias)(_moments(pooling, x))
    if hasattr(pooling, "bn"):
        hidden = hidden.relu().normed(pooling.bn)
    shares = Conv.of(pooling.linear2)(hidden.op("Tanh")).op("Softmax")
    mean = (shares * x).op("ReduceSum", [3])
    centred = x - mean
    return joined(mean, (centred * centred * shares).op("ReduceSum", [3]).op("Max", pooling.floor).op("Sqrt"))


_POOLINGS = {"Statistics": _statistics, "ChannelAttentive": _channel_attentive, "NormedAttentive": _channel_attentive}
