"""Running the tasks of a job array through a scheduler, and finding out how each really ended."""

import logging
import os
import re
import secrets
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from subtools.errors import SubtoolsError, counted
from subtools.files import absolute
from subtools.files.nfs import refresh_listing
from subtools.jobs.job_array import ArrayTask, failure
from subtools.jobs.queues.schedulers import Scheduler, State, call
from subtools.jobs.queues.script import array_script

log = logging.getLogger(__name__)

_MOST_TASKS = 1000  # in an array: its script has a line for each, and schedulers limit a script's size
_MOST_ARRAYS = 4  # in the queue at once, as sites limit a user's jobs


@dataclass
class _Array:
    """An array that is in the queue."""

    job: str
    tasks: dict[int, ArrayTask]  # by index, those whose end is not known yet
    output: Path
    gone_since: dict[int, float] = field(default_factory=dict)


@dataclass
class Queue:
    """Runs tasks through a scheduler: `run` submits them as arrays, and watches both their records and the queue."""

    scheduler: Scheduler
    command: list[str]  # that submits, with the options for resources
    threads: int
    at_once: int | None
    throttled: bool  # whether `command` already holds tasks back to `at_once`
    max_lag: float  # seconds that a file may take to show on another machine
    _told: set[str] = field(default_factory=set)

    def run(self, tasks: Sequence[ArrayTask], on_wait: Callable[[], None] | None = None) -> None:
        """Run every task, and raise if any fails. However this process ends, no task outlives it."""
        size = self._array_size() if len(tasks) > 1 else 1
        waiting = deque(tasks[first : first + size] for first in range(0, len(tasks), size))
        tool = re.sub(r"[^A-Za-z-]", "", tasks[0].log.name.split(".")[0]).strip("-")
        name = f"{tool or 'job'}.{secrets.token_hex(4)}"
        arrays: list[_Array] = []
        failed: dict[ArrayTask, str] = {}
        started = asked = time.monotonic()
        with _cancelled_at_end(self.scheduler.cancel_command(name)) as leave_alone:
            while waiting or arrays:
                while waiting and len(arrays) < (1 if self.at_once else _MOST_ARRAYS):
                    arrays.append(self._submit(waiting.popleft(), name, len(waiting)))
                # Short jobs are noticed at once, and long ones do not burden the scheduler.
                patience = min(max((time.monotonic() - started) / 10, 1), 20)
                time.sleep(patience / 5)
                for array in arrays:
                    self._collect(array)
                if time.monotonic() > asked + patience:
                    for array in (array for array in arrays if array.tasks):
                        failed |= self._failures(array)
                    asked = time.monotonic()
                arrays = [array for array in arrays if array.tasks]
                if on_wait:
                    on_wait()
            if failed:  # cancelling also clears tasks that wait in an error state
                in_order = [task for task in tasks if task in failed]
                raise failure(in_order, len(tasks), failed[in_order[0]])
            leave_alone()

    def _array_size(self) -> int:
        with suppress(SubtoolsError):  # some sites keep their settings to themselves
            return max(1, min(self.scheduler.array_limit() or _MOST_TASKS, _MOST_TASKS))
        return _MOST_TASKS

    def _submit(self, tasks: Sequence[ArrayTask], name: str, number: int) -> _Array:
        for task in tasks:
            task.log.parent.mkdir(parents=True, exist_ok=True)
            if task.log.is_file():
                task.log.unlink()
        output = absolute(tasks[0].log).with_name(f".{name}.{number}")
        options = self.scheduler.array_options(name, len(tasks), None if self.throttled else self.at_once, output)
        said = call([*self.command, *options], array_script(tasks, self.scheduler.index_variable, self.threads))
        job = self.scheduler.job_in(said)
        if job is None:
            raise SubtoolsError(f"{self.command[0]} gave no job number: {said.strip()!r}")
        log.info("job %s has %s; the first log is %s", job, counted(len(tasks), "task"), tasks[0].log)
        return _Array(job, dict(enumerate(tasks, 1)), output)

    def _collect(self, array: _Array) -> None:
        """Take out the tasks that have succeeded. One that has failed may yet be started again by the scheduler."""
        folders = {folder: set(os.listdir(folder)) for folder in {task.log.parent for task in array.tasks.values()}}
        for index, task in list(array.tasks.items()):
            if task.record.name in folders[task.log.parent] and task.status() == 0:
                self._close(array, index)

    def _failures(self, array: _Array) -> dict[ArrayTask, str]:
        """Ask the scheduler, and take out the tasks that have ended. Gives those that failed, with any known cause."""
        try:
            states = self.scheduler.states(array.job)
        except SubtoolsError as error:
            self._tell_once(f"the scheduler does not answer; its tasks may still be running: {error}")
            return {}
        for folder in {task.log.parent for task in array.tasks.values()}:
            refresh_listing(folder)
        failed, now = {}, time.monotonic()
        for index, task in list(array.tasks.items()):
            state = states.get(index, State(alive=False))
            if state.alive:
                array.gone_since.pop(index, None)
                if state.fault:
                    self._tell_once(f"job {array.job} cannot start as things are: {state.fault}")
                continue
            status = task.status()
            if status is None and not state.fault and now < array.gone_since.setdefault(index, now) + self.max_lag:
                continue
            self._close(array, index)
            if status is None:
                lost = "it was cancelled, reached a limit of time or memory, or lost its node or the shared directory"
                failed[task] = state.fault or f"it left the queue without a status: {lost}"
            elif status:
                failed[task] = state.fault
            if failed.get(task):
                with open(task.log, "a") as stream:
                    print(f"# Did not finish: {failed[task]}", file=stream)
        return failed

    def _close(self, array: _Array, index: int) -> None:
        """Stop watching a task, and move what the scheduler said of it into its log."""
        task, output = array.tasks.pop(index), Path(f"{array.output}.{index}")
        with suppress(FileNotFoundError):
            if said := output.read_bytes():
                with open(task.log, "ab") as stream:
                    stream.write(said)
            output.unlink()

    def _tell_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            log.warning("%s", message)


@contextmanager
def _cancelled_at_end(command: list[str]) -> Iterator[Callable[[], object]]:
    """A shell that runs `command` when its input ends without a line, as it does even after SIGKILL."""
    quiet = subprocess.DEVNULL
    words = ["sh", "-c", 'read -r _ || exec "$@"', "sh", *command]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as guard:
        yield lambda: guard.communicate(b"\n")
