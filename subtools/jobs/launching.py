"""Handing one of our own tools to whatever `--cmd` names."""

import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from subtools.errors import SubtoolsError
from subtools.jobs.tasks import inert


def _words(cmd: str) -> list[str]:
    try:
        return shlex.split(cmd)
    except ValueError as error:
        raise SubtoolsError(f"--cmd {cmd!r} is not a command: {error}") from error


def is_local(cmd: str) -> bool:
    return _words(cmd) in ([], ["local"], ["subtools", "submit", "local"])


def tool_command(arguments: Sequence[str]) -> list[str]:
    """Shell words that run a tool with this very Python, so that a job has nothing to set up."""
    # -P keeps a folder named subtools in the current directory from standing in for the package.
    return [inert(word) for word in (sys.executable, "-P", "-m", "subtools", *arguments)]


def run_elsewhere(cmd: str, log: Path, arguments: Sequence[str], count: int | None = None) -> None:
    """Run a tool through run.pl, queue.pl or the like. With `count`, as an array whose number it gets last."""
    if inert(str(log.parent)) != str(log.parent):
        raise SubtoolsError(
            f"`{cmd}` would hand the path {log.parent} to a shell; use a path of letters, digits and ./_+- without JOB "
            "in it, or --cmd local"
        )
    words = (
        [f"JOB=1:{count}", str(log), *tool_command(arguments), "JOB"] if count else [str(log), *tool_command(arguments)]
    )
    try:
        status = subprocess.call([*_words(cmd), *words])
    except OSError as error:
        raise SubtoolsError(f"cannot run --cmd {cmd!r}: {error.strerror}; check cmd.sh and PATH") from error
    if status:
        raise SubtoolsError(f"`{cmd}` ended with status {status}; see {str(log).replace('JOB', '*')}")
