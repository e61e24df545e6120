"""Handing one of our own tools to whatever `--cmd` names."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from subtools.errors import SubtoolsError
from subtools.jobs.job_array import inert
from subtools.jobs.queues.queueconf import QueueConf
from subtools.jobs.submission import ENGINES, Submission
from subtools.system.processes import end_with_parent

# -P keeps a folder named subtools in the current directory from standing in for the package.
TOOL = (sys.executable, "-P", "-m", "subtools")
_KALDI_CONFS = {"slurm.pl": "conf/slurm.conf", "queue.pl": "conf/queue.conf", "pbs.pl": "conf/pbs.conf"}


def _words(cmd: str) -> list[str]:
    try:
        return shlex.split(cmd) or ["local"]
    except ValueError as error:
        raise SubtoolsError(f"--cmd {cmd!r} is not a command: {error}") from error


def own_submission(cmd: str) -> Submission | None:
    """Parse a --cmd such as `slurm --mem 4G` or `subtools submit slurm --mem 4G`. None for any other program."""
    words = _words(cmd)
    if os.path.basename(words[0]) == "subtools" and words[1:2] == ["submit"]:
        words = words[2:]
    if not words or words[0] not in ENGINES:
        return None
    submission, rest = Submission.parse(words)
    if rest:
        raise SubtoolsError(f"--cmd {cmd!r} has {rest[0]!r} among its options; they look like --mem 4G")
    return submission


def requested_gpus(cmd: str) -> int:
    """How many GPUs `cmd` reserves for each task: by `--gpu`, or by `default gpu=N` in its conf file.

    `local` and run.pl accept the option and reserve nothing.
    """
    if submission := own_submission(cmd):
        return submission.gpus()
    words = [part for word in _words(cmd) for part in (word.split("=", 1) if word.startswith("--") else [word])]
    # Each word's successor: for an option, its value.
    following = {os.path.basename(word): after for word, after in zip(words, [*words[1:], ""], strict=True)}
    if "run.pl" in following or following.get("submit") == "local":
        return 0
    count = following.get("--gpu")
    if count is None:
        usual = next((_KALDI_CONFS[name] for name in following if name in _KALDI_CONFS), "")
        with suppress(SubtoolsError):  # the runner judges its own conf file
            count = QueueConf(Path(following.get("--config", usual))).defaults.get("gpu")
    return int(count) if count and count.isdecimal() else 0


def tool_command(arguments: Sequence[str]) -> list[str]:
    """Shell words that run a tool with this very Python, so that a job has nothing to set up."""
    return [inert(word) for word in (*TOOL, *arguments)]


def run_elsewhere(
    cmd: str, log: Path, arguments: Sequence[str], count: int = 0, on_wait: Callable[[], None] = lambda: None
) -> int:
    """Run a tool through run.pl, queue.pl or the like, and return the runner's exit status.

    With `count`, it runs as an array, and gets its number last.
    """
    if inert(str(log.parent)) != str(log.parent):
        raise SubtoolsError(
            f"`{cmd}` would hand the path {log.parent} to a shell; use a path of letters, digits and ./_+- without JOB "
            "in it, or --cmd local, slurm or sge"
        )
    words = [str(log), *tool_command(arguments)]
    if count:
        words = [f"JOB=1:{count}", *words, "JOB"]
    try:
        runner = subprocess.Popen([*_words(cmd), *words], preexec_fn=lambda: end_with_parent(signal.SIGTERM))
    except OSError as error:
        raise SubtoolsError(f"cannot run --cmd {cmd!r}: {error.strerror}; check cmd.sh and PATH") from error
    try:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return runner.wait(0.5)
            on_wait()
    finally:
        runner.terminate()  # not killed, so that it can cancel its jobs
        runner.wait()
