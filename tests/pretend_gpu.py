"""A pretend GPU, which computes on the CPU but keeps CUDA's rules. `--pretend-gpu` runs tests/test_cuda.py on it.

It refuses to mix its tensors with the CPU's, lists each place where the host would wait for a GPU, and has its own
memory and random numbers. It shows nothing of speed, CUDA's kernels, half precision, page-locked memory or NCCL.
Importing this changes torch for the whole process.
"""

import sys
import weakref
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

import subtools
from subtools.nnet import devices

aten, CPU, SOURCE = torch.ops.aten, torch.device("cpu"), str(Path(subtools.__file__).parent)
COPIES = (aten.copy_, aten._to_copy)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Card(_DummyBackendModule):
    """What `torch.cuda` is for a real one."""

    capacity, used, peak = 2**33, 0, 0  # bytes

    def __init__(self):
        self.random, self.waits, self.calls = torch.Generator(), [], 0

    def note_wait(self):
        frame = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith(SOURCE):
            frame = frame.f_back
        self.waits.append(f"{Path(frame.f_code.co_filename).name}:{frame.f_code.co_name}" if frame else "a test")

    def allocate(self, storage):
        if not hasattr(storage, "is_counted"):
            if self.used + storage.nbytes() > self.capacity:
                raise torch.OutOfMemoryError("CUDA out of memory")
            self._count(storage.nbytes())
            storage.is_counted = weakref.finalize(storage, self._count, -storage.nbytes())

    def _count(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)

    @contextmanager
    def drawing(self):
        """Lends the card's random numbers to the CPU's kernels."""
        with torch.random.fork_rng([]):
            torch.set_rng_state(self.random.get_state())
            yield
            self.random.set_state(torch.get_rng_state())

    def manual_seed_all(self, seed):
        self.random.manual_seed(seed)

    def get_rng_state(self, device):
        return self.random.get_state()

    def set_rng_state(self, state, device):
        self.random.set_state(state)

    def mem_get_info(self, device):
        return self.capacity - self.used, self.capacity

    def memory_allocated(self, device):
        return self.used

    memory_reserved = memory_allocated

    def max_memory_allocated(self, device):
        return self.peak

    def reset_peak_memory_stats(self, device):
        self.peak = self.used

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


class OnCard(torch.Tensor):
    """A tensor of the pretend GPU. Its values are in the CPU's tensor `inner`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        card.allocate(inner.untyped_storage())
        made = cls._make_wrapper_subclass(
            cls, inner.shape, inner.stride(), inner.storage_offset(), dtype=inner.dtype, device=DEVICE
        )
        made.inner = inner
        return made

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, *args, **kwargs or {})

    # With these two, `Module.to` keeps each parameter's identity, as on CUDA.
    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return OnCard(tensors["inner"])

    def __repr__(self):
        return f"OnCard({self.inner})"

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert a tensor on the GPU to numpy; use Tensor.cpu() first")
        return self.detach().cpu().numpy()


def run(op, *args, **kwargs):
    """One of torch's operators, on the card."""
    card.calls += 1
    given = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    on_host = [x for x in given if not isinstance(x, OnCard)]
    to_host = kwargs.get("device") == CPU
    if op.overloadpacket in COPIES:
        is_async = kwargs.get("non_blocking") or args[2:] == (True,)
        waits = to_host or (on_host and (args[0].is_cpu or not is_async))
    elif op.overloadpacket in INDEXING and not args[0].is_cpu:
        _refuse(op, [x for x in args[2:3] if torch.is_tensor(x) and x.is_cpu and x.ndim])
        waits = any(x is not None and (x.is_cpu or x.dtype == torch.bool) for x in args[1])
    else:
        # A single number may come from the host, unless it is to be written.
        _refuse(op, [x for x in on_host if x.ndim or (x is args[0] and op._schema.is_mutable)])
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}
    if waits:
        card.note_wait()
    inner_args, options = tree_map_only(OnCard, lambda x: x.inner, (args, kwargs))
    options = options | {"device": CPU} if "device" in options else options
    with card.drawing() if torch.Tag.nondeterministic_seeded in op.tags else nullcontext():
        result = op(*inner_args, **options)
    if to_host:
        return result
    written = {id(getattr(x, "inner", x)): x for x in given if op._schema.is_mutable}
    for x in written.values():
        if isinstance(x, OnCard) and (x.shape, x.stride()) != (x.inner.shape, x.inner.stride()):  # it was resized
            x.data = OnCard(x.inner)
    return tree_map_only(torch.Tensor, lambda x: written[id(x)] if id(x) in written else OnCard(x), result)


def lstm_cell(of_input, of_hidden, cell, *biases):
    """The kernel that torch calls on a GPU, and has none of for the CPU."""
    admit, keep, new, show = sum((bias for bias in biases if bias is not None), of_input + of_hidden).chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def _refuse(op, misplaced):
    if misplaced:
        raise RuntimeError(f"{op} expected all tensors on the GPU, and one of {[*misplaced[0].shape]} is on the CPU")


card = Card()
_setup_privateuseone_for_python_backend("pretend", card)
DEVICE = torch.device("pretend", 0)
torch.autograd.set_multithreading_enabled(False)  # a device's own thread would not survive the loaders' forks
devices.choose_device = lambda use_gpu=None, gpu_id=None: CPU if use_gpu is False else DEVICE

# New tensors come from these operators, with no tensor of ours among their arguments to dispatch on.
_operators, _all = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
for _op in (aten.empty.memory_format, aten.empty_strided.default, aten.copy_.default):
    _operators.impl(_op, partial(run, _op), "PrivateUse1")
_operators.impl("_thnn_fused_lstm_cell", lstm_cell, "AutogradPrivateUse1")
_all.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
