"""The one rule that protects users' files.

An input is never overwritten. Any other file that is in an output's way moves to a backup, unless this tool wrote it
and it has not changed since.

A tool's parser declares its inputs and outputs, and `atomic_write` applies the rule to them. For an output whose name
the tool makes up, call `protect` first. For a folder that jobs fill, use `replacing`.
"""

import filecmp
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from subtools.errors import SubtoolsError, first_few
from subtools.files import cache_directory, digest

log = logging.getLogger(__name__)

BACKUP = ".backup"
UNFINISHED = ".writing"  # shows that a directory without its record is an interrupted output of ours
STORE = "store.json"
# What the finished output directories of tools are known by, apart from data directories.
_RECORDS = ("config/model.json", "egs.json", "info/num_targets", "xvector.json", "origin.json", STORE)

_SCP_LINE = re.compile(rb"\s*\S+\s+(.*?)(?::\d+)?(?:\[[-\d:, ]*\])?\s*")

FileId = tuple[int, int]  # device and inode, which all links to a file and all spellings of its path share


@dataclass
class _Call:
    """The files of one call of a tool."""

    tool: str = ""
    named: set[str] = field(default_factory=set)  # the real paths of its inputs and outputs
    inputs: set[FileId] = field(default_factory=set)
    scps: list[Path] = field(default_factory=list)  # the scp files among its inputs
    existing_outputs: set[FileId] = field(default_factory=set)


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


@contextmanager
def guarding(tool: str) -> Iterator[None]:
    """Guard the files of one call of a tool."""
    token = _call.set(_Call(tool))
    try:
        yield
    finally:
        _call.reset(token)


def declare(inputs: Sequence[Path], outputs: Sequence[Path], scps: Iterable[Path] = ()) -> None:
    """Name the call's files and folders, and refuse an output that is an input before any work is done.

    `scps` are the inputs that are known to be scp files, whatever their names.
    """
    if (call := _call.get()) is None:
        return
    call.named.update(os.path.realpath(path) for path in (*inputs, *outputs))
    call.inputs.update(filter(None, map(file_id, inputs)))
    call.scps += [*scps, *(path for path in inputs if path.suffix == ".scp")]
    call.scps += [scp for folder in filter(os.path.isdir, inputs) for scp in folder.glob("*.scp")]
    files = [os.path.realpath(path) for path in outputs if os.path.isfile(path)]
    for path in outputs:
        if files.count(os.path.realpath(path)) > 1:
            raise SubtoolsError(f"{path} is given for two outputs; give each a name of its own")
        protect(path)
        refuse_input(path)


def protect(path: Path) -> None:
    """Guard an output as if the command line named it. For a file whose name the tool makes up, among the user's."""
    if call := _call.get():
        call.named.add(os.path.realpath(path))
        call.existing_outputs.update(filter(None, [file_id(path)]))


def note_input(path: str | Path) -> None:
    """Tell the guard that a file is being read, as it may lie in an input folder and so not be declared itself."""
    call = _call.get()
    if call and call.existing_outputs and (found := file_id(path)) and found in call.existing_outputs:
        call.inputs.add(found)


def is_named(path: Path) -> bool:
    """Whether the file is one of the call's inputs or outputs."""
    call = _call.get()
    return call is not None and os.path.realpath(path) in call.named


def file_id(path: str | bytes | Path) -> FileId | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def refuse_input(path: Path) -> None:
    """Refuse to write a file that the tool reads, or that an scp among its inputs points into."""
    if (call := _call.get()) is None or not os.path.isfile(path):
        return
    _refuse_read(path)
    if not is_own(path):  # this spares a rerun the search of long tables; a file that it reads is still noted
        refuse_pointed_into([path], [scp for scp in call.scps if file_id(scp) != file_id(path)])


def _refuse_read(path: Path) -> None:
    if (call := _call.get()) and file_id(path) in call.inputs:
        raise SubtoolsError(f"refused to overwrite {path}, which is also an input; give the output another name")


def refuse_pointed_into(paths: Iterable[Path], scp_files: Iterable[Path]) -> None:
    """Refuse to replace any of `paths` that an entry of the `scp_files` lies in."""
    targets = {found: path for path in paths if (found := file_id(path))}
    if not targets:
        return
    for scp in filter(Path.is_file, scp_files):
        with open(scp, "rb") as lines:
            sources = {match[1] for line in lines if (match := _SCP_LINE.fullmatch(line))}
        if used := [targets[found] for found in map(file_id, sources) if found in targets]:
            raise SubtoolsError(
                f"refused to overwrite {used[0]}, which is also the source of entries in {scp}; "
                "give the output another name"
            )


def replace_named(new: Path, path: Path) -> None:
    """Rename `new` to a guarded path. An old file that would be a loss goes to the backup first."""
    refuse_input(path)
    if path.is_file() and path.stat().st_size and not is_own(path) and not filecmp.cmp(path, new, shallow=False):
        move_aside([path], f"{_tool()} has no record of writing it")
    new.replace(path)
    _record(path)


@contextmanager
def replacing(folder: Path, names: re.Pattern[str], scps: Iterable[Path], *, are_own: bool = False) -> Iterator[None]:
    """Clear a folder of the files with these names, which the block then writes by other means than `atomic_write`.

    `scps` are the tables that the tool has read. `are_own` vouches that an earlier run wrote all those files.
    """

    def matches() -> list[Path]:
        return sorted(path for path in folder.iterdir() if names.fullmatch(path.name))

    old = matches()
    refuse_pointed_into(old, scps)
    for path in old:
        _refuse_read(path)
    move_aside([path for path in old if not (are_own or is_own(path))], f"{_tool()} has no record of writing it")
    for path in old:
        path.unlink(missing_ok=True)
    try:
        yield
    finally:
        for path in matches():
            _record(path)


def is_own(path: Path) -> bool:
    """Whether this tool wrote the file, and it has not changed since."""
    try:
        return _stamp(path) in _ledger(path).read_bytes()
    except OSError:
        return False


def _record(path: Path) -> None:
    with suppress(OSError):  # without a ledger, a rerun makes a backup
        _ledger(path).parent.mkdir(parents=True, exist_ok=True)
        with open(_ledger(path), "ab") as ledger:
            ledger.write(_stamp(path))


def _ledger(path: Path) -> Path:
    """The list of what tools have written in the file's folder. It lies in the cache, to leave that folder clean."""
    return cache_directory() / ".written" / digest(os.path.realpath(path.parent))


def _stamp(path: Path) -> bytes:
    status = path.stat()
    return f"{digest([_tool(), path.name, status.st_size, status.st_mtime_ns])}\n".encode()


def _tool() -> str:
    return call.tool if (call := _call.get()) else "subtools"


def move_aside(paths: Sequence[Path], reason: str = "") -> Path | None:
    """Move files or folders of one directory into a new folder of its backup, say so, and return that folder."""
    if not paths:
        return None
    backup = numbered_directory(paths[0].parent / BACKUP)
    for path in paths:
        path.rename(backup / path.name)
    names = first_few([path.name for path in paths], 4)
    if reason:
        log.warning("the earlier %s moved to %s, as %s", names, backup, reason)
    else:
        log.info("the earlier %s moved to %s", names, backup)
    return backup


def numbered_directory(parent: Path, prefix: str = "") -> Path:
    """Make and return the first of parent/<prefix>1, parent/<prefix>2, ... that does not exist."""
    number = 0
    while True:
        number += 1
        with suppress(FileExistsError):
            (parent / f"{prefix}{number}").mkdir(parents=True)
            return parent / f"{prefix}{number}"


def check_directory(path: Path, *records: str, names: Iterable[str] | None = None) -> None:
    """Refuse an output directory that holds files, unless one of `records` in it shows that they are the tool's own.

    `names` are the files that are at stake; by default, all visible ones.
    """
    if path.exists() and not path.is_dir():
        raise SubtoolsError(f"{path} is a file; give a directory for the output")
    if not path.exists() or any((path / record).exists() for record in records):
        return
    if others := sorted((entry.name for entry in path.glob("[!.]*")) if names is None else names):
        raise SubtoolsError(f"{path} holds other files ({first_few(others)}); give a new directory for the output")


def is_unfinished(path: Path) -> bool:
    """Whether a tool has begun to write in a directory, which is not yet a model, egs, a store or a model's output."""
    return (path / ".lock").is_file() and not any((path / record).exists() for record in _RECORDS)
