"""When a GPU may round float32 operands to TF32, which has 10 bits of mantissa and runs on the tensor cores.

By default torch allows that for convolutions and forbids it for matrix products. Its switches hold for the whole
process, so each block here puts them back.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_SWITCHING = threading.RLock()


@contextmanager
def tf32_products() -> Iterator[None]:
    """For training: layers that run as matrix products get the tensor cores, as torch's convolutions do."""
    # The older switch, which also sets the newer. With the newer alone, some versions of torch.compile fail.
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


@contextmanager
def exact_float32() -> Iterator[None]:
    """For using a model: no TF32, with which a result would depend on its batch. Threads take turns in this block."""
    # The newer switches, as reading an older one fails in a program that has set a newer.
    cudnn: Any = torch.backends.cudnn
    switches = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn
    with _SWITCHING:
        before = [switch.fp32_precision for switch in switches]
        try:
            for switch in switches:
                switch.fp32_precision = "ieee"
            yield
        finally:
            for switch, precision in zip(switches, before, strict=True):
                switch.fp32_precision = precision
