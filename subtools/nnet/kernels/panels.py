"""Matrix products as many small ones, which NumPy's OpenBLAS computes in place, on the calling thread.

With AVX-512 it has kernels that neither copy their operands nor need compiling for each new length.
"""

import numpy as np
from torch import Tensor

from subtools.arrays import Array

_SMALL = 10**6  # multiplications, up to which OpenBLAS takes those kernels
_COLUMNS, _ROWS = 64, 12  # of a small product; fewer rows would wait for the weights
_MOST_ROWS = 48
_CACHED = 2**17  # weights that stay in a core's own cache
MOST_INPUTS = _SMALL // (_ROWS * _COLUMNS)


class Panels:
    """Weights [..., inputs, outputs], kept in panels of a few outputs each."""

    def __init__(self, weights: Tensor) -> None:
        inputs, outputs = weights.shape[-2:]
        self._width = min(outputs, _COLUMNS)
        self._whole = outputs - outputs % self._width
        panels = weights[..., None, :, : self._whole].unflatten(-1, (-1, self._width))
        self._panels = panels.transpose(-3, -2).contiguous().numpy()
        self._rest = weights[..., None, :, self._whole :].contiguous().numpy()
        self._height = min(max(_SMALL // (inputs * self._width * _ROWS), 1) * _ROWS, _MOST_ROWS)

    def multiply(self, rows: Array, out: Array) -> None:
        """Writes the product with `rows` [..., count, inputs] to `out`. Only their last axes must be contiguous."""
        even = rows.shape[-2] // self._height * self._height
        for part, height in ((slice(even), self._height), (slice(even, None), rows.shape[-2] - even)):
            if (own := rows[..., part, :]).size:
                self._in_blocks(*(x.reshape(*x.shape[:-2], -1, height, x.shape[-1]) for x in (own, out[..., part, :])))

    @np.errstate(all="ignore")  # as in torch, the caller finds what is not finite
    def _in_blocks(self, rows: Array, out: Array) -> None:
        by_panel = out[..., : self._whole].reshape(*out.shape[:-1], -1, self._width).swapaxes(-3, -2)
        if rows.ndim == 3 and self._panels.size > _CACHED:
            for panel, own in zip(self._panels[0], by_panel.swapaxes(0, 1), strict=True):
                np.matmul(rows, panel, out=own)
        else:
            np.matmul(rows[..., None, :, :], self._panels, out=by_panel)
        if self._rest.size:
            np.matmul(rows, self._rest, out=out[..., self._whole :])
