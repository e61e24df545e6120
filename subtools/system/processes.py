"""A process's cores, its allocator, and ending it with its parent."""

import ctypes
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path


def core_count() -> int:
    """The cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, max(1, round(int(quota) / int(period))))
    return cores


def own_cores() -> int:
    """A job's share of the cores, which its runner tells it in OMP_NUM_THREADS."""
    threads = os.environ.get("OMP_NUM_THREADS", "")
    return int(threads) if threads.isdecimal() else core_count()


def end_with_parent(signal_number: int) -> None:
    """On Linux, get a signal when the parent ends, so that even killing it with SIGKILL leaves nothing running."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal_number)


def reuse_freed_memory() -> None:
    """Keep freed memory in the process. glibc would give each large tensor back, and fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(most_mappings, 0)
