"""How much memory there is, and one line in place of a traceback when a job asks for more."""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from subtools.errors import SubtoolsError

# Python raises MemoryError, but torch raises RuntimeError, and numpy a ValueError for a size that it cannot even count.
_TOO_LARGE = re.compile(
    r"can't allocate memory|not enough memory|out of memory|bad_alloc|size calculation overflowed"
    r"|array is too big|Maximum allowed (size|dimension) exceeded"
)
_AMOUNT = re.compile(r"allocate ([\d.]+ \w+)")


def memory_limit() -> int:
    """The bytes that this process can have at most: the machine's, or fewer under `ulimit -v` or in a container."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)


def require_memory(size: float, subject: str, remedy: str) -> None:
    """Refuse work that needs `size` bytes if they cannot be had. The system might grant them, and then kill us."""
    if size > (limit := memory_limit()):
        raise SubtoolsError(f"{subject} would need more than the {limit / 2**30:.1f} GiB of memory here; {remedy}")


@contextmanager
def memory_errors(remedy: str = "lower the settings that give a size, or use a larger machine") -> Iterator[None]:
    """Turn a failed allocation of Python, numpy or torch into a SubtoolsError of one line."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if not (isinstance(error, MemoryError) or _TOO_LARGE.search(str(error))):
            raise
        where = "the GPU is " if "CUDA" in str(error) else ""
        amount = _AMOUNT.search(str(error))
        asked = f" ({amount[1]} were asked for at once)" if amount else ""
        raise SubtoolsError(f"{where}out of memory{asked}; {remedy}") from error
