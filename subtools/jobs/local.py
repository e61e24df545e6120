"""Running the tasks of a job array on this machine."""

import os
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from subtools.jobs.forking import Fork, can_fork
from subtools.jobs.job_array import ArrayTask, failure
from subtools.system.processes import core_count, end_with_parent

Process = subprocess.Popen[bytes] | Fork


def run_locally(tasks: Sequence[ArrayTask], at_once: int, threads: int, on_wait: Callable[[], None]) -> None:
    """Run every task, and raise if any fails. With 0 for `at_once` or for each task's `threads`, the cores decide."""
    at_once = min(at_once or max(1, core_count() // (threads or 1)), len(tasks))
    # More threads than cores slow everything down.
    environment = {"OMP_NUM_THREADS": str(threads or max(1, core_count() // at_once))} | dict(os.environ)
    waiting, failed = deque(tasks), set()
    running: dict[Process, tuple[ArrayTask, float]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                task = waiting.popleft()
                running[_start(task, environment)] = task, time.monotonic()
            time.sleep(0.03)  # each look takes a core from the jobs
            for process in [process for process in running if process.poll() is not None]:
                task, started = running.pop(process)
                _log_end(task, started, process.wait())
                if process.wait() != 0:
                    failed.add(task)
            on_wait()
    finally:
        for process, (task, started) in running.items():
            _log_end(task, started, _stop(process))
    if failed:
        raise failure([task for task in tasks if task in failed], len(tasks))


def _start(task: ArrayTask, environment: dict[str, str]) -> Process:
    task.log.parent.mkdir(parents=True, exist_ok=True)
    with open(task.log, "w", errors="surrogateescape") as log:
        print(f"# {task.command}\n# Started on {socket.gethostname()} at {time.ctime()}\n#", file=log, flush=True)
        if task.call and can_fork():
            return Fork(task.call, log.fileno(), environment)
        return subprocess.Popen(
            ["bash", "-c", task.command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
            preexec_fn=lambda: end_with_parent(signal.SIGTERM),
        )


def _stop(process: Process) -> int:
    """End a task and all that it started, leaving it time to save a checkpoint."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(60)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


def _log_end(task: ArrayTask, started: float, status: int) -> None:
    how = f"code {status}" if status >= 0 else f"killed by {signal.Signals(-status).name}"
    with open(task.log, "a") as log:
        print(f"# Ended ({how}) at {time.ctime()}, elapsed time {time.monotonic() - started:.0f} seconds", file=log)
    if task.log.is_file():  # not /dev/null
        task.record.write_text(f"{task.mark} {status}\n")
