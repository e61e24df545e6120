"""`local|slurm|sge [options]`: where a job array runs, and with what resources."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from subtools.errors import SubtoolsError, counted, suggestion
from subtools.jobs.job_array import RANGE, ArrayTask
from subtools.jobs.local import run_locally
from subtools.jobs.queues.queueconf import QueueConf
from subtools.kaldi.options import find_conf

log = logging.getLogger(__name__)

ENGINES = ("local", "slurm", "sge")
MAX_LAG = 20  # seconds
_OURS = ("config", "resume", "max_lag")  # options that never reach the scheduler
_USUAL = ("gpu", "mem", "num_threads", "time", "nodes", "max_jobs_run")
_LEAST = {"gpu": 0, "num_threads": 1, "nodes": 1, "max_jobs_run": 1, "max_lag": 0}  # of those that are numbers
_NATIVE_VALUES = {"-V": 0, "-cwd": 0, "-notify": 0, "-pe": 2}  # how many values follow these; others take one


@dataclass
class Submission:
    """An engine with its options. `parse` makes one from the words of a --cmd, and `run` or `complete` runs tasks."""

    engine: str
    options: dict[str, str] = field(default_factory=dict)  # Kaldi's, as in {"num_threads": "4"}
    native: list[str] = field(default_factory=list)  # the scheduler's own, as in ["-q", "all.q"]

    @classmethod
    def parse(cls, words: Sequence[str]) -> tuple[Self, list[str]]:
        """A submission, and the words after its options. As in Kaldi, options may also follow JOB=1:N."""
        submission, rest = cls(words[0]), list(words[1:])
        tasks: list[str] = []
        while rest and (rest[0].startswith("-") or (not tasks and RANGE.fullmatch(rest[0]))):
            word = rest.pop(0)
            flag, equals, value = word.partition("=")
            count = _value_count(word)
            values, rest = rest[:count], rest[count:]
            if len(values) < count:
                raise SubtoolsError(f"{word} needs a value")
            if word.startswith("--"):
                submission.options[flag[2:].replace("-", "_")] = value if equals else values[0]
            elif word.startswith("-"):
                submission.native += [word, *values]
            else:
                tasks = [word]
        submission._check()
        return submission, tasks + rest

    def _check(self) -> None:
        for name, value in self.options.items():
            flag = "--" + name.replace("_", "-")
            if name in _LEAST and not (value.isdecimal() and int(value) >= _LEAST[name]):
                raise SubtoolsError(f"{flag} must be a whole number from {_LEAST[name]}, not {value!r}")
            if name == "resume" and value not in ("true", "false"):
                raise SubtoolsError(f"--resume must be true or false, not {value!r}")
            if self.engine == "local" and name not in _OURS + _USUAL:
                known = ["--" + other.replace("_", "-") for other in _OURS + _USUAL]
                raise SubtoolsError(f"unknown option {flag}; {suggestion(flag, known)}")

    def number(self, name: str, default: int = 0) -> int:
        return int(self.options.get(name, default))

    def run(self, tasks: Sequence[ArrayTask], on_wait: Callable[[], None] = lambda: None) -> None:
        """Run all of `tasks`, and raise if any fails."""
        _forget(tasks)
        if self.engine == "local":
            run_locally(tasks, self.number("max_jobs_run"), self.number("num_threads"), on_wait)
        else:
            self._run_queued(tasks, on_wait)
        _forget(tasks)

    def complete(self, tasks: Sequence[ArrayTask]) -> None:
        """Run the tasks that an unfinished run of the same commands left over.

        A finished array is forgotten: a script that runs it again has new inputs for it.
        """
        left = [task for task in tasks if self.options.get("resume") == "false" or task.status() != 0]
        if len(left) < len(tasks):
            done = len(tasks) - len(left)
            log.info("%d of %s had finished earlier; --resume false runs all", done, counted(len(tasks), "task"))
        if left:
            self.run(left)
        _forget(tasks)

    def gpus(self) -> int:
        """How many GPUs the scheduler reserves for each task on each node."""
        if self.engine == "local":
            return 0
        count = (self._conf().defaults | self.options).get("gpu", "0")
        return int(count) if count.isdecimal() else 0

    def _conf(self) -> QueueConf:
        from subtools.jobs.queues.schedulers import SCHEDULERS

        names = SCHEDULERS[self.engine].conf_names
        own = next((path for name in names if (path := Path("conf", name)).is_file()), names[-1])
        return QueueConf(find_conf(self.options.get("config") or own))

    def _run_queued(self, tasks: Sequence[ArrayTask], on_wait: Callable[[], None]) -> None:
        # Here, as most tools never need them.
        from subtools.jobs.queues.queued import Queue
        from subtools.jobs.queues.schedulers import SCHEDULERS

        conf = self._conf()
        if self.engine == "slurm":  # a conf file need not define it
            conf.rules.setdefault("clusters", {"*": ["--clusters=$0"]})
        options = {name: value for name, value in (conf.defaults | self.options).items() if name not in _OURS}
        with_defaults = Submission(self.engine, options)
        with_defaults._check()
        at_once, threads = with_defaults.number("max_jobs_run"), with_defaults.number("num_threads", 1)
        throttled = bool(conf.rules.get("max_jobs_run", {}).get("*"))
        if not throttled:
            options.pop("max_jobs_run", None)
        command = [*conf.command, *conf.words(options), *self.native]
        scheduler = SCHEDULERS[self.engine](command)
        Queue(scheduler, command, threads, at_once, throttled, self.number("max_lag", MAX_LAG)).run(tasks, on_wait)


def _value_count(word: str) -> int:
    """How many of the following words belong to an option."""
    if word.startswith("--"):
        return 0 if "=" in word else 1
    if not word.startswith("-") or (word.startswith("-M") and word != "-M"):  # as in JOB=1:4 and -Mcluster
        return 0
    return _NATIVE_VALUES.get(word, 1)


def _forget(tasks: Sequence[ArrayTask]) -> None:
    for task in tasks:
        task.record.unlink(missing_ok=True)
