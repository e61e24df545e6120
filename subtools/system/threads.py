"""Keeping the threads of torch and numpy from spinning on cores that other processes need.

An idle thread of OpenMP or OpenBLAS spins for milliseconds before it sleeps. That is fastest for a process that is
alone, but on shared cores it costs several times the work. For ONNX Runtime's threads, see `onnx_session`.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any


def set_up_tool(*, uses_blas: bool, runs_long: bool) -> None:
    """Choose how a tool's threads wait. Call it before numpy and torch are imported, as they read this only then.

    A tool that `runs_long` is not slowed for good because the cores were shared when it started.
    """
    if uses_blas:
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # spin for 2**20 cycles, and not for 2**28
    else:  # numpy's threads would only spin against those of torch and of other jobs
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if not runs_long and "OMP_WAIT_POLICY" not in os.environ and cores_are_shared():
        os.environ.setdefault("GOMP_SPINCOUNT", "100")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep numpy's products on the calling thread, as in the tools, without changing the rest of a user's program."""
    with ExitStack() as stack:
        for library in _libraries(internal_api="openblas"):
            # Of threads whose blocks overlap, only one that finds the user's number puts it back.
            if library.threading_layer == "pthreads" and (usual := library.num_threads) > 1:
                library.set_num_threads(1)
                stack.callback(library.set_num_threads, usual)
        yield


@contextmanager
def polite_openmp() -> Iterator[None]:
    """If other processes want the cores just now, make torch's idle threads sleep at once.

    GNU OpenMP reads its settings when torch is imported, which a user's program may have done long ago. But it also
    stops spinning while it has more threads than cores. So a helper thread holds a team of sleeping ones.
    """
    libraries = [library for library in gnu_openmp() if library.num_threads > 1]
    if not libraries or not cores_are_shared(libraries[0].num_threads):
        yield
        return
    from concurrent.futures import ThreadPoolExecutor

    no_work, size = ctypes.CDLL(None).getpid, len(os.sched_getaffinity(0)) + 1
    with ThreadPoolExecutor(1) as helper:  # its team ends with it
        for library in libraries:
            helper.submit(library.dynlib.GOMP_parallel, no_work, None, size, 0).result()
        yield


def cores_are_shared(threads: int | None = None) -> bool:
    """Whether other processes now leave fewer than `threads` cores free, by default all. Only Linux can tell."""
    if sys.platform != "linux":
        return False
    cores, own = len(os.sched_getaffinity(0)), 0
    with suppress(OSError):  # a thread may end meanwhile
        running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
        for thread in Path("/proc/self/task").iterdir():
            own += (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R")
        if running:  # a sandbox may not count them
            return running - own > max(cores - (threads or cores), 0)
    return True


def gnu_openmp() -> list[Any]:
    """threadpoolctl's controllers of GNU OpenMP, which torch uses on Linux. There are none until it is imported."""
    return _libraries(prefix="libgomp") if "torch" in sys.modules else []


def _libraries(**wanted: str) -> list[Any]:
    return _thread_libraries(len(sys.modules)).select(**wanted).lib_controllers


@lru_cache(1)
def _thread_libraries(module_count: int) -> Any:
    """The search for them is slow, so it is repeated only when something has been imported."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
