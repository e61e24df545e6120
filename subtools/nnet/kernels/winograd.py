"""Winograd's 3x3 convolution, on tiles of 5 frequencies by 4 frames: 42 products for each, where there were 180."""

from itertools import product

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from subtools.arrays import Array
from subtools.nnet.kernels.panels import Panels

# The usual feature sizes leave a multiple of 5 frequencies after each stride.
HEIGHT, WIDTH = 5, 4
_ROWS, _FRAMES = HEIGHT + 2, WIDTH + 2  # of a tile's input
_POINTS = (1, -1, 0.5, -2, 0, -0.5)  # these round least; the first adds to every output of a tile
_BLOCK = 9216  # tiles times channels
_LEAST_BLOCK = 72  # tiles, as each block reads all the weights


def _transforms(outputs: int) -> list[Array]:
    """Toom-Cook's matrices for one axis: of the input, of the kernel and of the result. The last point is infinity."""

    def powers(count: int) -> Array:
        return np.vstack([np.vander(_POINTS[: outputs + 1], count, increasing=True), np.eye(count)[-1]])

    matrices = np.linalg.inv(powers(outputs + 2)).T, powers(3), powers(outputs).T
    return [np.ascontiguousarray(matrix, np.float32) for matrix in matrices]


class Winograd:
    """A convolution with zero padding of one image [frequency, time, channel], by `weight` [outputs, inputs, 3, 3].

    The transforms are NumPy's products, which at these tiny sizes take a fifth of the time of torch's. With
    `in_panels`, so are the products with the weights.
    """

    def __init__(self, weight: Tensor, bias: Tensor, *, in_panels: bool) -> None:
        self._rows_in, of_rows, self._rows_out = _transforms(HEIGHT)
        self._frames_in, of_frames, self._frames_out = _transforms(WIDTH)
        kernels = torch.from_numpy(np.kron(of_rows, of_frames)) @ weight.permute(2, 3, 1, 0).reshape(9, -1)
        kernels = kernels.view(_ROWS * _FRAMES, weight.shape[1], -1)
        self._weights, self._bias = Panels(kernels) if in_panels else kernels, bias.numpy()

    def __call__(self, image: Tensor, residual: Tensor | None, top: float | None) -> Tensor:
        """The result, from 0 to `top`. It is added to `residual` first, and then takes that one's memory."""
        height, length, inputs = image.shape
        result = image.new_empty(height, length, len(self._bias)) if residual is None else residual
        most = max(_BLOCK // inputs, _LEAST_BLOCK)
        tiles = _even_share(-(-length // WIDTH), most)
        block = _Block(_even_share(-(-height // HEIGHT), most // tiles), tiles, inputs, len(self._bias))
        pixels, (rows, frames, _) = image.numpy(), block.result.shape
        for row, frame in product(range(0, height, rows), range(0, length, frames)):
            block.fill(pixels, row, frame)
            with np.errstate(all="ignore"):  # as in torch, the caller finds what is not finite
                self._convolve(block)
            target = result[row : row + rows, frame : frame + frames]
            found = block.result[: len(target), : target.shape[1]]
            torch.clamp(found if residual is None else found.add_(target), 0, top, out=target)
        return result

    def _convolve(self, block: "_Block") -> None:
        np.matmul(self._rows_in, block.bands, out=block.mixed_rows)
        np.matmul(self._frames_in, block.tiles, out=block.mixed_tiles)
        if isinstance(self._weights, Panels):
            self._weights.multiply(block.operands, block.products)
        else:
            torch.bmm(torch.from_numpy(block.operands), self._weights, out=torch.from_numpy(block.products))
        block.products[0] += self._bias
        np.matmul(self._rows_out, block.product_tiles, out=block.output_rows)
        np.matmul(self._frames_out, block.output_tiles, out=block.outputs)


class _Block:
    """The memory for some bands of some tiles, which stays in the cache, as each step of `_convolve` sees it."""

    def __init__(self, bands: int, tiles: int, inputs: int, outputs: int) -> None:
        self._patch = _empty(bands * HEIGHT + 2, (tiles + 1) * WIDTH, inputs)
        self._patch[:, -2:] = 0  # they only complete a row of tiles
        by_tile = self._patch.reshape(len(self._patch), tiles + 1, -1)
        self.bands = sliding_window_view(by_tile, _ROWS, 0)[::HEIGHT].swapaxes(2, 3)

        mixed = _empty(_ROWS, bands, (tiles + 1) * WIDTH, inputs)
        self.mixed_rows = mixed.reshape(_ROWS, bands, tiles + 1, -1).transpose(1, 2, 0, 3)
        self.tiles = sliding_window_view(mixed, _FRAMES, 2)[:, :, ::WIDTH].swapaxes(3, 4)

        self.operands = _empty(_ROWS * _FRAMES, bands * tiles, inputs)
        self.mixed_tiles = self.operands.reshape(_ROWS, _FRAMES, bands, tiles, -1).transpose(0, 2, 3, 1, 4)

        self.products = _empty(_ROWS * _FRAMES, bands * tiles, outputs)
        self.product_tiles = self.products.reshape(_ROWS, _FRAMES * bands, -1).swapaxes(0, 1)

        output_rows = _empty(HEIGHT, _FRAMES, bands, tiles, outputs)
        self.output_rows = output_rows.reshape(HEIGHT, _FRAMES * bands, -1).swapaxes(0, 1)
        self.output_tiles = output_rows.transpose(2, 0, 3, 1, 4)

        self.result = torch.empty(bands * HEIGHT, tiles * WIDTH, outputs)
        self.outputs = self.result.numpy().reshape(bands, HEIGHT, tiles, WIDTH, outputs)

    def fill(self, image: Array, row: int, frame: int) -> None:
        """Copies in what the outputs from (`row`, `frame`) on depend on, with zeros past the image."""
        patch, above, before = self._patch[:, :-2], int(row == 0), int(frame == 0)
        part = image[row - 1 + above : row - 1 + len(patch), frame - 1 + before : frame - 1 + patch.shape[1]]
        below, after = above + len(part), before + part.shape[1]
        patch[:above] = patch[below:] = patch[:, :before] = patch[:, after:] = 0
        patch[above:below, before:after] = part


def _empty(*shape: int) -> Array:
    return torch.empty(shape).numpy()  # aligned for AVX-512, unlike NumPy's own


def _even_share(count: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `count`."""
    return -(-count // -(-count // most))
