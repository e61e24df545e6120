"""Timing whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ.get("SUBTOOLS_KALDI", ""), os.environ["PATH"]]
    )
}


def measure(line, folder, one_core=False):
    """(Seconds, peak gigabytes of its largest process) of a shell line."""
    environment = ENVIRONMENT | ({"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"} if one_core else {})
    core = {min(os.sched_getaffinity(0))}
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            preexec_fn=(lambda: os.sched_setaffinity(0, core)) if one_core else None,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        if status:
            output.seek(0)
            sys.exit(f"`{line}` failed:\n{output.read().decode()[-2000:]}")
    return seconds, usage.ru_maxrss / 1e6


def in_alternation(ours, theirs, folder, rounds=3):
    """The median seconds of each on one core, the median of their ratios, and our peak memory."""
    pairs = [(measure(ours, folder, True), measure(theirs, folder, True)) for _ in range(rounds)]
    return (
        median(a[0] for a, _ in pairs),
        median(b[0] for _, b in pairs),
        median(b[0] / a[0] for a, b in pairs),
        max(a[1] for a, _ in pairs),
    )


def in_child(function, *arguments):
    """Make the data in another process: a child's peak memory counts from what its parent held."""
    if (pid := os.fork()) == 0:
        function(*arguments)
        os._exit(0)
    if os.waitpid(pid, 0)[1]:
        sys.exit(1)
