"""The fastest ways to run a frozen layer in float32 on an x86 processor.

oneDNN's operators here are those that torch's compiler calls. Unlike F.conv2d, they take weights that are laid out
once, and they add a residual and clip while the result is still in the registers.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from subtools.nnet.kernels.panels import MOST_INPUTS, Panels
from subtools.nnet.kernels.winograd import HEIGHT, WIDTH, Winograd

_IS_X86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_HAS_AVX512 = _IS_X86 and torch.backends.cpu.get_cpu_capability() == "AVX512"
_LEAST_TILES = 8  # with fewer, reading Winograd's larger weights takes longer than the direct way
_LEAST_CHANNELS = 32 if _HAS_AVX512 else 48  # with fewer, its transforms cost more than they save
_MANY_OUTPUTS = 512  # channels, from which oneDNN's convolutions fall to half the rate of a product
_LAYOUT_ROWS = 512  # oneDNN lays weights out for one size, and then takes any
_PART = 10**5  # values of a result
_LEAST_WORK = 10**6  # multiplications that repay the way through NumPy
_LARGE_WORK = 10**8  # and those that repay the millisecond in which oneDNN compiles each new shape


def can_take(x: Tensor) -> bool:
    """Whether these kernels can run on x. They have no gradients, and cannot be exported."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
    if is_traced or torch.is_autocast_enabled("cpu"):
        return False
    return _IS_X86 and x.is_cpu and x.dtype == torch.float32 and not x.requires_grad


@cache
def mkl_lags() -> bool:
    """On AMD's processors, torch's matrix products leave AVX-512 unused, and run at as little as half the rate."""
    return _HAS_AVX512 and sys.platform == "linux" and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


def _is_alone() -> bool:
    """Whether this thread has no others to help it, as when each core takes its own utterance."""
    return torch.get_num_threads() == 1


def _takes_panels(inputs: int) -> bool:
    return mkl_lags() and _is_alone() and inputs <= MOST_INPUTS


class _Kernel:
    def __getstate__(self) -> dict[str, Any]:
        """oneDNN's weights cannot be pickled, and are made again when needed."""
        return {name: value for name, value in vars(self).items() if name != "_packed"}


class Linear(_Kernel):
    """Rows times `weight` [outputs, offsets * inputs], plus `bias`."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, offsets: Sequence[int] = (0,)) -> None:
        self._weight, self._bias = weight.T.contiguous(), bias
        self._taps = dict(zip(offsets, self._weight.chunk(len(offsets)), strict=True))

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._weight.T.contiguous(), _LAYOUT_ROWS)

    @cached_property
    def _panels(self) -> Panels:
        return Panels(self._weight)

    def __call__(self, rows: Tensor) -> Tensor:
        """For rows that are spliced already."""
        work = len(rows) * self._weight.numel() if mkl_lags() else 0
        if work >= _LEAST_WORK and _takes_panels(len(self._weight)):
            result = rows.new_empty(len(rows), self._weight.shape[1])
            self._panels.multiply(rows.numpy(), result.numpy())
            return result if self._bias is None else result.add_(self._bias)
        if work >= _LARGE_WORK:
            return torch.ops.mkldnn._linear_pointwise.default(rows, self._packed, self._bias, "none", [], "")
        return self._times(rows, self._weight)

    def clipped(self, rows: Tensor, residual: Tensor | None, top: float | None) -> Tensor:
        """As `Convolution.clipped`. Rows go in parts, whose results are still in the cache for the later steps."""
        outputs = self._weight.shape[1]
        result = rows.new_empty(len(rows), outputs) if residual is None else residual
        step = max(_PART // outputs // 48, 10) * 48 if _takes_panels(len(self._weight)) else len(rows)
        for part, target in zip(rows.split(step), result.split(step), strict=True):
            torch.clamp(self(part) if residual is None else self(part).add_(target), 0, top, out=target)
        return result

    def shifted(self, frames: Tensor) -> Tensor:
        """For an utterance's frames, with zeros past its ends. Each offset adds its product, so nothing is copied."""
        total = self._times(frames, self._taps[0])
        for offset, weight in self._taps.items():
            if offset and (overlap := len(frames) - abs(offset)) > 0:
                total.narrow(0, max(-offset, 0), overlap).addmm_(frames.narrow(0, max(offset, 0), overlap), weight)
        return total

    def _times(self, rows: Tensor, weight: Tensor) -> Tensor:
        return torch.mm(rows, weight) if self._bias is None else torch.addmm(self._bias, rows, weight)


class Convolution(_Kernel):
    """A 2-D convolution of channel-last images [batch, channel, height, width]."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, groups: int = 1) -> None:
        """`stride` and `padding` are pairs."""
        self._weight, self._bias = weight, weight.new_zeros(len(weight)) if bias is None else bias
        self._geometry = list(padding), list(stride), [1, 1], groups
        is_plain = weight.shape[2:] == (3, 3) and {*stride, *padding, groups} == {1}
        self._is_tiled = is_plain and min(weight.shape[:2]) >= _LEAST_CHANNELS
        self._is_pointwise = weight.shape[2:] == tuple(stride) and not any(padding)

    @property
    def _is_product(self) -> bool:
        if self._geometry[3] > 1:
            return False
        if mkl_lags():
            return self._is_pointwise and _takes_panels(self._weight[0].numel())
        return len(self._weight) >= _MANY_OUTPUTS

    @cached_property
    def _packed(self) -> Tensor:
        usual = [1, self._weight.shape[1] * self._geometry[3], 20, _LAYOUT_ROWS]
        weight = self._weight.contiguous(memory_format=torch.channels_last)
        return torch.ops.mkldnn._reorder_convolution_weight(weight, *self._geometry, usual)

    @cached_property
    def _winograd(self) -> Winograd:
        return Winograd(self._weight, self._bias, in_panels=_HAS_AVX512)

    @cached_property
    def _linear(self) -> Linear:
        return Linear(self._weight.permute(0, 2, 3, 1).flatten(1), self._bias)

    def __call__(self, x: Tensor) -> Tensor:
        return self._as_product(x, self._linear) if self._is_product else self._direct(x, "none", [])

    def clipped(self, x: Tensor, residual: Tensor | None = None, top: float | None = None) -> Tensor:
        """The result, from 0 to `top`. It is added to `residual` first, and then takes that one's memory."""
        if self._is_tiled and _is_alone() and len(x) == 1 and x[0, 0].numel() >= _LEAST_TILES * HEIGHT * WIDTH:
            y = self._winograd(_pixels(x)[0], None if residual is None else _pixels(residual)[0], top)
            return y[None].permute(0, 3, 1, 2)
        if self._is_product:
            sums = None if residual is None else _pixels(residual).flatten(0, 2)
            return self._as_product(x, lambda rows: self._linear.clipped(rows, sums, top))
        if residual is None:
            return self._direct(x, "relu", []) if top is None else self._direct(x, "hardtanh", [0, top])
        y = torch.ops.mkldnn._convolution_pointwise_.binary(
            residual, x, self._packed, self._bias, *self._geometry, "add", 1.0, "relu", [], ""
        )
        return y if top is None else y.clamp_max_(top)

    def _direct(self, x: Tensor, activation: str, limits: list[float]) -> Tensor:
        convolve = torch.ops.mkldnn._convolution_pointwise.default
        return convolve(x, self._packed, self._bias, *self._geometry, activation, limits, "")

    def _as_product(self, x: Tensor, multiply: Callable[[Tensor], Tensor]) -> Tensor:
        (above, before), stride, (height, width) = *self._geometry[:2], self._weight.shape[2:]
        pixels = F.pad(_pixels(x), (0, 0, before, before, above, above)) if above or before else _pixels(x)
        patches = pixels.unfold(1, height, stride[0]).unfold(2, width, stride[1]).permute(0, 1, 2, 4, 5, 3)
        return multiply(patches.flatten(0, 2).flatten(1).contiguous()).view(*patches.shape[:3], -1).permute(0, 3, 1, 2)


class ChannelFilters:
    """A long filter over time for each channel, `weight` [channels, 1, taps], as products with banded matrices."""

    _SPAN = 16  # outputs of one product

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._taps, self._bias = weight.shape[2], bias[:, None, None]
        shifts = [F.pad(weight[:, 0], (at, self._SPAN - 1 - at)) for at in range(self._SPAN)]
        self._bands = torch.stack(shifts, 2)

    def __call__(self, frames: Tensor) -> Tensor:
        """[time, channel], with zeros past the ends."""
        reach = self._taps // 2
        padded = F.pad(frames.T, (reach, reach - len(frames) % -self._SPAN))
        windows = padded.unfold(1, self._SPAN + 2 * reach, self._SPAN).contiguous()
        return torch.baddbmm(self._bias, windows, self._bands).flatten(1)[:, : len(frames)].T


def ungrouped(weight: Tensor, groups: int) -> Tensor:
    """The weight of a grouped convolution, with zeros between the groups."""
    return (
        torch.einsum("goihw,gf->gofihw", weight.unflatten(0, (groups, -1)), torch.eye(groups))
        .flatten(2, 3)
        .flatten(0, 1)
    )


def _pixels(image: Tensor) -> Tensor:
    """[batch, height, width, channel]."""
    return image.permute(0, 2, 3, 1).contiguous()
