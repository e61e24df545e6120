"""Timing two ways of doing the same work, in turn and each in a process of its own."""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

from subtools.system.processes import reuse_freed_memory

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ.get("SUBTOOLS_KALDI", ""), os.environ["PATH"]]
    )
}


class Timing(NamedTuple):
    seconds: list  # of each round
    gigabytes: float  # at the peak
    result: object = None

    def times_as_fast_as(self, other):
        return median(b / a for a, b in zip(self.seconds, other.seconds, strict=True))


def show(work, baseline, ours, theirs):
    ratios = [b / a for a, b in zip(ours.seconds, theirs.seconds, strict=True)]
    times = f"{median(ours.seconds):.2f} / {median(theirs.seconds):.2f}"
    spread = f"**{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
    memory = f"{ours.gigabytes:.2f} / {theirs.gigabytes:.2f}"
    print(f"| {work} | {baseline} | {spread} | {times} | {memory} |", flush=True)


def measure(line, folder, one_core=False):
    """(Seconds, peak gigabytes of its largest process) of a shell line."""
    environment = ENVIRONMENT | (ONE_THREAD if one_core else {})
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


def shell_lines(lines, folder, rounds, before=None):
    """A Timing for each of the lines, as whole processes on one core. Each one's line of `before` is not timed."""

    def turn(at):
        if before:
            measure(before[at], folder)
        return measure(lines[at], folder, one_core=True)

    # The first turn brings the inputs into the page cache, and does not count.
    turns = [[turn(at) for at in range(len(lines))] for _ in range(1 + rounds)][1:]
    return [
        Timing([seconds for seconds, _ in runs], max(size for _, size in runs)) for runs in zip(*turns, strict=True)
    ]


def functions(sides, rounds):
    """A Timing for each (function, *arguments). The function sets up, and returns another that does the work.

    Every side has the same single core, and keeps freed memory as our tools do. The first call is not timed. It warms
    up, and gives the result to compare.
    """
    context, pipes = multiprocessing.get_context("spawn"), []
    for side in sides:
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, *side))
        with patch.dict(os.environ, ONE_THREAD):
            process.start()
        theirs.close()
        pipes.append((ours, process, ours.recv()))

    def ask(pipe, again):
        pipe.send(again)
        return pipe.recv()

    turns = [[ask(pipe, True) for pipe, _, _ in pipes] for _ in range(rounds)]
    timings = [
        Timing([turn[at] for turn in turns], ask(pipe, False), result) for at, (pipe, _, result) in enumerate(pipes)
    ]
    for _, process, _ in pipes:
        process.join()
    return timings


def without_mallopt(function, *arguments):
    """For `functions`: a side that leaves the allocator as it is."""
    return function(*arguments)


def _serve(pipe, function, *arguments):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if function is not without_mallopt:
        reuse_freed_memory()
    work = function(*arguments)
    pipe.send(work())
    while pipe.recv():
        started = time.perf_counter()
        work()
        pipe.send(time.perf_counter() - started)
    pipe.send(int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6)


def in_child(function, *arguments):
    """Make the data in another process: a child's peak memory counts from what its parent held."""
    if (pid := os.fork()) == 0:
        function(*arguments)
        os._exit(0)
    if os.waitpid(pid, 0)[1]:
        sys.exit(1)
