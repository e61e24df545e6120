"""Winograd's 3x3 convolution, on tiles of 5 frequencies by 4 frames: 42 products for each, where there were 180."""

import numpy as np

from subtools.arrays import Array
from subtools.nnet.graphs.builder import Conv, Value

LEAST_CHANNELS = 64  # with fewer, its transforms cost more than they save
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
    """A layout for images of one size: [batch, pixel, channel], with pixels sorted by their place within a tile.

    A stage of a network enters it once, runs its convolutions and elementwise steps there, and leaves it.
    """

    def __init__(self, image: Value, height: int) -> None:
        graph, length, bands = image.graph, image.length(), -(-height // _HEIGHT)
        across, frames, rows = (length + (_WIDTH - 1)) / _WIDTH, length.arange(), np.arange(height)[:, None]
        of_row = across * (rows % _HEIGHT * _WIDTH * bands + rows // _HEIGHT)
        self._places = of_row + frames.op("Mod", _WIDTH) * across * bands + frames / _WIDTH  # [frequency, time]

        def patches(table: Value, size: tuple[int, int]) -> Value:
            """The entries of `table` from each tile's corner on, in the order of the layout."""
            down = np.arange(size[0])[:, None] + _HEIGHT * np.arange(bands)
            along = across.arange() * _WIDTH + np.arange(size[1])[:, None]
            return table.op("Gather", down).op("Gather", along, axis=2).transpose(0, 2, 1, 3).reshape(-1)

        plain = length * rows + frames
        self._entering = patches(plain.op("Pad", [0, 0, _HEIGHT, _WIDTH]), (_HEIGHT, _WIDTH))
        # Past the image, -1 picks a row of zeros.
        around = graph.op("Pad", self._places, [1, 1, _HEIGHT, _WIDTH], -1)
        self._around = patches(around, (_HEIGHT + 2, _WIDTH + 2))

    def enter(self, image: Value) -> Value:
        return image.reshape(0, 0, -1).transpose(0, 2, 1).op("Gather", self._entering, axis=1)

    def leave(self, x: Value) -> Value:
        return x.op("Gather", self._places, axis=1).transpose(0, 3, 1, 2)

    def convolve(self, conv: Conv, x: Value) -> Value:
        """For a kernel of 1x1, or of 3x3 with zero padding."""
        graph, (outputs, inputs, size, _) = x.graph, conv.weight.shape
        if size == 1:
            return x @ conv.weight.flatten(1).T + conv.bias
        # The runtime works this out as it loads, so that the file stays small.
        weights = graph.op("MatMul", _OF_KERNEL, conv.weight.permute(2, 3, 1, 0).reshape(9, -1))
        x = x.op("Pad", [0, 0, 0, 0, 1, 0]).op("Gather", self._around, axis=1).reshape(0, _PLACES, -1)
        x = graph.op("MatMul", _OF_INPUT, x).reshape(0, _PLACES, -1, inputs) @ weights.reshape(-1, inputs, outputs)
        return graph.op("MatMul", _OF_RESULT, x.reshape(0, _PLACES, -1)).reshape(0, -1, outputs) + conv.bias
