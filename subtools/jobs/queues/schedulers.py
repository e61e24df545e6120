"""What differs between Slurm and Grid Engine: how to submit, watch and cancel an array."""

import os
import pwd
import re
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple
from xml.etree import ElementTree

from subtools.errors import SubtoolsError


class State(NamedTuple):
    """What the scheduler says of a task."""

    alive: bool
    fault: str = ""  # why it was ended, or why it cannot start


def call(words: Sequence[str], script: str = "") -> str:
    """Run one of the scheduler's commands."""
    try:
        done = subprocess.run(words, input=script, capture_output=True, text=True, errors="surrogateescape")
    except OSError as error:
        raise SubtoolsError(
            f"cannot run {words[0]}: {error.strerror}. Run this where the scheduler's commands are, or use `local`"
        ) from error
    if done.returncode:
        raise SubtoolsError(f"`{' '.join(words)}` failed: {' '.join((done.stderr or done.stdout).split())}")
    return done.stdout


def _user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


class Scheduler(ABC):
    """A queueing system, as a `Queue` talks to it. `command` is the one that submits, with its options."""

    conf_names: ClassVar[tuple[str, ...]]  # the last is the one that we ship
    index_variable: ClassVar[str]
    id_pattern: ClassVar[str]  # finds the job's number in what the submitting command prints
    command: Sequence[str] = ()

    def __init__(self, command: Sequence[str] = ()) -> None:
        self.command = command

    def job_in(self, said: str) -> str | None:
        """The job that the submitting command has made, as `states` takes it."""
        match = re.search(self.id_pattern, said)
        return match[1] if match else None

    @abstractmethod
    def array_limit(self) -> int:
        """The most tasks in one array, or 0 if there is no limit."""

    @abstractmethod
    def array_options(self, name: str, count: int, at_once: int | None, output: Path) -> list[str]:
        """The options that submit tasks 1 to `count`. What the scheduler says of task N may go to `output`.N."""

    @abstractmethod
    def states(self, job: str) -> dict[int, State]:
        """By index, the tasks that the scheduler still knows."""

    @abstractmethod
    def cancel_command(self, name: str) -> list[str]:
        """The command that cancels all jobs of this name."""


class Slurm(Scheduler):
    """Slurm. A job on a cluster that was asked for with -M is written `number;cluster`, as by `sbatch --parsable`."""

    conf_names = ("slurm.conf",)
    index_variable = "SLURM_ARRAY_TASK_ID"
    id_pattern = r"(?m)^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?$"
    _ENDED: ClassVar[dict[str, str]] = {
        "COMPLETED": "",
        "FAILED": "",
        "CANCELLED": "it was cancelled",
        "TIMEOUT": "it reached its time limit; raise --time",
        "DEADLINE": "it reached its deadline",
        "OUT_OF_MEMORY": "it ran out of memory; raise --mem",
        "NODE_FAIL": "its node failed",
        "BOOT_FAIL": "its node failed",
        "PREEMPTED": "it was pre-empted",
    }

    @property
    def _clusters(self) -> str:
        """The clusters that sbatch is told to choose from, with commas between; empty for the local one."""
        named = re.findall(r"(?m)^(?:-M\n?|--clusters?[=\n])(.+)$", "\n".join(self.command))
        return named[-1] if named else os.environ.get("SBATCH_CLUSTERS", "")

    def job_in(self, said: str) -> str | None:
        match = re.search(self.id_pattern, said)
        if match and self._clusters:  # each cluster numbers its own jobs, so only the chosen one may be asked
            return f"{match[1]};{match[2] or self._clusters}"
        return super().job_in(said)

    def array_limit(self) -> int:
        # scontrol takes one cluster at a time.
        settings = "".join(call(["scontrol", *_on(name), "show", "config"]) for name in self._clusters.split(","))
        sizes = [int(size) - 1 for size in re.findall(r"MaxArraySize\s*=\s*(\d+)", settings)]  # indexes count from 0
        return min([*sizes, *map(int, re.findall(r"max_array_tasks=(\d+)", settings))], default=0)

    def array_options(self, name: str, count: int, at_once: int | None, output: Path) -> list[str]:
        array = f"--array=1-{count}" + (f"%{at_once}" if at_once else "")
        return [f"--job-name={name}", array, f"--output={str(output).replace('%', '%%')}.%a", "--open-mode=append"]

    def states(self, job: str) -> dict[int, State]:
        number, _, cluster = job.partition(";")
        options = ["--noheader", "--array", "--states=all", f"--jobs={number}", "--format=%K %T %r"]
        try:
            listing = call(["squeue", *_on(cluster), *options])
        except SubtoolsError as error:
            if "Invalid job id" not in str(error):
                raise
            listing = ""
        states = {}
        for index, state, reason in re.findall(r"(?m)^(\d+) (\S+) (.*)$", listing):
            stuck = state == "PENDING" and re.search(r"(?i)held|^Partition|PerJob|Invalid|BadConstraints", reason)
            states[int(index)] = State(state not in self._ENDED, reason if stuck else self._ENDED.get(state, ""))
        return states

    def cancel_command(self, name: str) -> list[str]:
        return ["scancel", *_on(self._clusters), f"--name={name}", f"--user={_user()}"]


def _on(clusters: str) -> list[str]:
    return ["-M", clusters] if clusters else []


class GridEngine(Scheduler):
    """Grid Engine and its descendants, through qsub, qstat and qdel."""

    conf_names = ("queue.conf", "sge.conf")
    index_variable = "SGE_TASK_ID"
    id_pattern = r"(?m)^(?:Your job-array )?(\d+)\.\d+-\d+"

    def array_limit(self) -> int:
        return min(map(int, re.findall(r"max_aj_tasks\s+(\d+)", call(["qconf", "-sconf"]))), default=0)

    def array_options(self, name: str, count: int, at_once: int | None, output: Path) -> list[str]:
        throttle = ["-tc", str(at_once)] if at_once else []
        # It would expand a $ in these paths. The script changes directory and opens its log by itself.
        places = ["-wd", "/", "-j", "y", "-o", os.devnull]
        return ["-N", name, "-t", f"1-{count}", *throttle, "-S", "/bin/bash", "-b", "n", *places]

    def states(self, job: str) -> dict[int, State]:
        try:
            listing = ElementTree.fromstring(call(["qstat", "-xml", "-g", "d", "-u", _user()]))
        except ElementTree.ParseError as error:
            raise SubtoolsError(f"cannot understand what qstat printed: {error}") from error
        if listing.tag != "job_info":  # it reports a master that is down as XML too
            raise SubtoolsError("qstat cannot reach the master")
        states, fault = {}, ""
        for task in listing.iter("job_list"):
            if task.findtext("JB_job_number") == job:
                state = State(alive=True)
                if "E" in task.findtext("state", ""):
                    fault = fault or self._error(job)
                    state = State(alive=False, fault=fault)
                states[int(task.findtext("tasks", "1"))] = state
        return states

    def _error(self, job: str) -> str:
        reasons = re.findall(r"error reason\s+\d+:\s*(.*)", call(["qstat", "-j", job]))
        return ": ".join(["Grid Engine could not start it", *reasons[:1]])

    def cancel_command(self, name: str) -> list[str]:
        return ["qdel", name]


SCHEDULERS: dict[str, type[Scheduler]] = {"slurm": Slurm, "sge": GridEngine}
