"""A job array, as Kaldi's run.pl describes it: a range of tasks, a log name and a command."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from subtools.errors import SubtoolsError, counted
from subtools.files import digest

RANGE = re.compile(r"([A-Za-z_]\w*)=(\d+)(?::(\d+))?")


@dataclass(frozen=True)
class ArrayTask:
    """One task of a job array: a command, its log, and a file beside the log that tells how it ended."""

    log: Path
    command: str  # for bash
    call: Callable[[], None] | None = field(default=None, compare=False)  # does the same in a fork of this process

    @property
    def record(self) -> Path:
        """The file that holds `<mark> <exit status>` from the task's end until its whole array has succeeded."""
        return self.log.with_name(f".{self.log.name}.status")

    @property
    def mark(self) -> str:
        """A digest of the command, which tells its record from that of another command with the same log."""
        return digest([self.command, os.getcwd()])

    def status(self) -> int | None:
        """The exit status of this very command, or None if it has not ended."""
        with suppress(OSError, ValueError):
            mark, status = self.record.read_text().split()
            return int(status) if mark == self.mark else None
        return None


def kaldi_tasks(arguments: Sequence[str]) -> list[ArrayTask]:
    """The tasks of `[JOB=1:N] LOG COMMAND...`. As in Kaldi, the command is shell text: `'|'` makes a pipeline."""
    match = RANGE.fullmatch(arguments[0]) if arguments else None
    rest = arguments[1:] if match else arguments
    if len(rest) < 2:
        raise SubtoolsError("expected [JOB=1:N] LOG COMMAND...")
    log, *words = rest
    command = " ".join(map(_kaldi_quoted, words))
    if not match:
        return [ArrayTask(Path(log), command)]
    name, numbers = match[1], range(int(match[2]), int(match[3] or match[2]) + 1)
    if not numbers or numbers.start < 1:
        raise SubtoolsError(f"{match[0]} is not a range of tasks; they count from 1, as in {name}=1:4")
    if len(numbers) > 1 and name not in log:
        raise SubtoolsError(f"the log name {log} must contain {name}, or the tasks would all write to one file")
    return [ArrayTask(Path(log.replace(name, str(number))), command.replace(name, str(number))) for number in numbers]


def _kaldi_quoted(word: str) -> str:
    if word and not re.search(r"\s", word):
        return word
    return shlex.quote(word) if '"' in word else f'"{word}"'


def inert(text: str) -> str:
    """Quote `text` as one shell word that run.pl leaves alone: with no white space, expansions or JOB."""
    if re.fullmatch(r"[\w./+-]+", text, re.ASCII) and "JOB" not in text:
        return text
    data = text.encode("utf-8", "surrogateescape")
    return "$'" + "".join(chr(b) if re.match(rb"[a-z0-9A-IK-Z/._-]", bytes([b])) else f"\\x{b:02x}" for b in data) + "'"


def failure(failed: Sequence[ArrayTask], total: int, why: str = "") -> SubtoolsError:
    """The error for failed tasks, with `why` the first one did and the end of its log."""
    log, tail = failed[0].log, "(it was not written)"
    if log.is_file():
        with open(log, "rb") as stream:
            stream.seek(max(0, log.stat().st_size - 4096))
            tail = "\n  ".join(stream.read().decode(errors="replace").splitlines()[-8:])
    cause = f" The first: {why}." if why else ""
    return SubtoolsError(f"{len(failed)} of {counted(total, 'job')} failed.{cause} The end of {log}:\n  {tail}")
