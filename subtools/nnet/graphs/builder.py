"""Writing an ONNX graph by hand. Every value is an image [batch, channel, frequency, time], as runtimes like best."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.layers import TimeConv, scale_and_shift

_OPSET, _IR_VERSION = 20, 9
_NEGLIGIBLE = 1e-15  # of a weight; trained networks have dead channels, whose products would be slow denormal numbers


class Graph:
    """The nodes and constants so far. A `tiled` graph is for ONNX Runtime in float32, with Winograd's method."""

    def __init__(self, *, tiled: bool) -> None:
        self.tiled = tiled
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "Value":
        """Add an operator of ONNX. An input is a Value, a constant, or None if it is left out."""
        names, name = [self._name(value) for value in inputs], f"{kind}{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(kind, names, [name], name, **attributes))
        return Value(self, name)

    def _name(self, value: Any) -> str:
        if value is None or isinstance(value, Value):
            return value.name if value else ""
        if isinstance(value, Tensor):
            value = value.masked_fill(value.abs() < _NEGLIGIBLE, 0).detach().numpy()
        array, name = np.asarray(value), f"constant{len(self._constants)}"
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self._constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def serialized(self, bins: int, output: "Value") -> bytes:
        """The graph from "features" [batch, frames, bins] to `output` [batch, dim]."""
        first = onnx.helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["batch", "frames", bins])
        last = onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, ["batch", None])
        graph = onnx.helper.make_graph(self._nodes, "embedding", [first], [last], self._constants)
        opsets = [onnx.helper.make_opsetid("", _OPSET)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()


@dataclass(frozen=True)
class Value:
    """The output of a node. Its methods and operators add further nodes."""

    graph: Graph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        """Whole numbers give a whole number."""
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.op("MatMul", other)

    def relu(self) -> "Value":
        return self.op("Relu")

    def reshape(self, *shape: int) -> "Value":
        """A size of 0 keeps that axis as it is."""
        return self.op("Reshape", shape)

    def transpose(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.op("Unsqueeze", axes)

    def as_float(self) -> "Value":
        return self.op("Cast", to=onnx.TensorProto.FLOAT)

    def length(self, axis: int = 3) -> "Value":
        return self.op("Shape").op("Gather", axis)

    def arange(self) -> "Value":
        return self.graph.op("Range", 0, self, 1)

    def time_mean(self) -> "Value":
        return self.op("GlobalAveragePool")

    def normed(self, norm: nn.Module | None) -> "Value":
        """After a batch norm, if `norm` is one."""
        if norm is None or isinstance(norm, nn.Identity):
            return self
        scale, shift = scale_and_shift(norm)
        return self.op("BatchNormalization", scale, shift, 0 * scale, torch.ones_like(scale), epsilon=0.0)


def joined(*values: Value) -> Value:
    return values[0].op("Concat", *values[1:], axis=1)


@dataclass(frozen=True)
class Conv:
    """A convolution with `weight` [outputs, inputs, frequency, time]. Call it to add it to a graph."""

    weight: Tensor
    bias: Tensor
    options: dict[str, Any] = field(default_factory=dict)  # ONNX's attributes

    @classmethod
    def of(cls, layer: Any, norm: Any = None, **options: Any) -> "Conv":
        """A TimeConv, Linear, Conv1d or Conv2d, with the batch norm that follows it."""
        weight = layer.weight.reshape(*layer.weight.shape[:2], *(1, 1, *layer.weight.shape[2:])[-2:])
        bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias
        if norm is not None:
            scale, shift = scale_and_shift(norm)
            weight, bias = weight * scale[:, None, None, None], bias * scale + shift
        if isinstance(layer, TimeConv):
            reach = max(layer.offsets)
            dilation = max(reach // max(len(layer.offsets) // 2, 1), 1)
            options = {"pads": (0, reach * layer.padded) * 2, "dilations": (1, dilation)} | options
        elif not isinstance(layer, nn.Linear):
            geometry = {"pads": (0, *layer.padding)[-2:] * 2, "strides": (1, *layer.stride)[-2:], "group": layer.groups}
            options = geometry | options
        return cls(weight, bias, options)

    def __call__(self, x: Value) -> Value:
        return x.op("Conv", self.weight, self.bias, kernel_shape=self.weight.shape[2:], **self.options)

    def precisely(self, x: Value) -> Value:
        """For a network's first and last layers, which are cheap, and whose weights bfloat16 would harm the most.

        Each weight becomes two, its rounded value and the rest, and each meets its own copy of the input.
        """
        if x.graph.tiled:
            return self(x)
        rounded = self.weight.bfloat16().float()
        return replace(self, weight=torch.cat([rounded, self.weight - rounded], 1))(joined(x, x))

    def by_outputs(self, count: int) -> list["Conv"]:
        """Convolutions that each give an equal run of the channels, which saves splitting the result."""
        parts = zip(self.weight.chunk(count), self.bias.chunk(count), strict=True)
        return [replace(self, weight=weight, bias=bias) for weight, bias in parts]

    def widened(self, outputs: int = 0, inputs: int = 0, runs: int = 1) -> "Conv":
        """With further channels that hold zeros: after the outputs, and after each of the `runs` of inputs."""
        weight = F.pad(self.weight.unflatten(1, (runs, -1)), (0, 0, 0, 0, 0, inputs, 0, 0, 0, outputs))
        return replace(self, weight=weight.flatten(1, 2), bias=F.pad(self.bias, (0, outputs)))
