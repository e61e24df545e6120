"""Winograd's 3x3 convolution, on tiles of 5 frequencies by 4 frames: 42 products for each, where there were 180."""

import numpy as np

from subtools.arrays import Array
from subtools.nnet.graphs.builder import Conv, Value

_LEAST_CHANNELS = 96  # with fewer, its transforms cost more than they save
_HEIGHT, _WIDTH = 5, 4  # the usual feature sizes leave a multiple of 5 frequencies after each stride
_PLACES = (_HEIGHT + 2) * (_WIDTH + 2)  # in a tile's input
_POINTS = (1, -1, 0.5, -2, 0, -0.5)  # these round least


def _transforms(outputs: int) -> list[Array]:
    """Toom-Cook's matrices for one axis: of the input, of the kernel and of the result. The last point is infinity."""

    def powers(count: int) -> Array:
        return np.vstack([np.vander(_POINTS[: outputs + 1], count, increasing=True), np.eye(count)[-1]])

    return [np.linalg.inv(powers(outputs + 2)).T, powers(3), powers(outputs).T]


_OF_INPUT, _OF_KERNEL, _OF_RESULT = map(np.kron, _transforms(_HEIGHT), _transforms(_WIDTH))


class Tiles:
    """Convolves images of one size, which share their tables of pixels."""

    def __init__(self, height: int) -> None:
        self._height = height
        self._tables: tuple[Value, Value] | None = None

    def convolve(self, conv: Conv, x: Value) -> Value:
        """By Winograd's method where that pays, and else directly. A 3x3 kernel must have zero padding."""
        graph, (outputs, inputs, size, _) = x.graph, conv.weight.shape
        if not graph.tiled or size != 3 or inputs < _LEAST_CHANNELS or max(conv.options["strides"]) > 1:
            return conv(x)
        to_tiles, from_tiles = self._tables = self._tables or self._tables_for(x.length())
        # The runtime works this out as it loads, so that the file stays small.
        weights = graph.op("MatMul", _OF_KERNEL, conv.weight.permute(2, 3, 1, 0).reshape(9, -1))
        # It also cancels the transposes between two of these convolutions.
        x = x.transpose(0, 2, 3, 1).reshape(0, -1, inputs).op("Pad", [0, 0, 0, 0, 1, 0])
        x = graph.op("MatMul", _OF_INPUT, x.op("Gather", to_tiles, axis=1).reshape(0, _PLACES, -1))
        x = x.reshape(0, _PLACES, -1, inputs) @ weights.reshape(-1, inputs, outputs)
        x = graph.op("MatMul", _OF_RESULT, x.reshape(0, _PLACES, -1)).reshape(0, -1, outputs)
        return (x.op("Gather", from_tiles, axis=1) + conv.bias).transpose(0, 3, 1, 2)

    def _tables_for(self, length: Value) -> tuple[Value, Value]:
        """The image's pixel for each [place in a tile, tile], and the reverse for each [frequency, time]."""
        rows, frames = np.arange(self._height)[:, None], length.arange()
        bands, across = -(-self._height // _HEIGHT), (length + (_WIDTH - 1)) / _WIDTH
        pixels = (length * rows + frames).op("Pad", [1, 1, _HEIGHT, _WIDTH], -1)  # the last pixel is the added zero
        down = np.arange(_HEIGHT + 2)[:, None] + _HEIGHT * np.arange(bands)
        along = across.arange() * _WIDTH + np.arange(_WIDTH + 2)[:, None]
        to_tiles = pixels.op("Gather", down).op("Gather", along, axis=2).transpose(0, 2, 1, 3).reshape(-1)
        of_row = across * (rows % _HEIGHT * _WIDTH * bands + rows // _HEIGHT)
        return to_tiles, of_row + frames.op("Mod", _WIDTH) * across * bands + frames / _WIDTH
