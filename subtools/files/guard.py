"""The one guard of users' files: an input is never overwritten, and what a tool did not write goes to a backup.

`files.atomic_write` applies it to every file that the command line names, so a tool need do nothing for those. A tool
that fills a directory calls `check_directory` first, or `move_aside` for the files that it finds there.
"""

import filecmp
import json
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from subtools.errors import SubtoolsError, first_few

log = logging.getLogger(__name__)

BACKUP = ".backup"
UNFINISHED = ".writing"  # shows that a directory without its record is an interrupted output of ours
STORE = "store.json"
# What the finished output directories of tools are known by, apart from data directories.
_RECORDS = ("config/model.json", "egs.json", "info/num_targets", "xvector.json", "origin.json", STORE)

_MARK = "user.subtools.written"  # an extended attribute: the tool, and the file's size and time when it was written
_SCP_LINE = re.compile(rb"\s*\S+\s+(.*?)(?::\d+)?(?:\[[-\d:, ]*\])?\s*")

FileId = tuple[int, int]  # device and inode, which all links to a file and all spellings of its path share


class _Run:
    """One call of a tool: the paths that its command line names, and which of those it has read."""

    def __init__(self, tool: str, arguments: Sequence[str]) -> None:
        self.tool = tool
        self.arguments = [{os.path.realpath(text) for text in _possible_paths(word)} for word in arguments]
        self.named = set[str]().union(*self.arguments)
        self.mentions = Counter(found for paths in self.arguments for found in set(map(file_id, paths)) if found)
        self.read: set[FileId] = set()


_run: ContextVar[_Run | None] = ContextVar("run", default=None)


@contextmanager
def guarding(tool: str, arguments: Sequence[str]) -> Iterator[None]:
    """Guard the files of one call of a tool."""
    token = _run.set(_Run(tool, arguments))
    try:
        yield
    finally:
        _run.reset(token)


def _possible_paths(argument: str) -> set[str]:
    """An argument may be a path, or hold some: `--name=path`, `ark,scp:path,path`, `ark:gunzip -c path |`."""
    whole = {argument, argument.partition("=")[2], argument.partition(":")[2]}
    parts = {*re.split("[,:]", argument), *whole}
    if "|" in argument:
        parts.update(re.split(r"""[\s|<:'"]""", argument))
    return {part for part in parts if part and "\0" not in part}


def file_id(path: str | bytes | Path) -> FileId | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def note_input(path: str | Path) -> None:
    """Tell the guard that a file is being read. Needed only for files that are found inside an argument."""
    if (run := _run.get()) and (found := file_id(path)) and found in run.mentions:
        run.read.add(found)


def protect(path: Path) -> None:
    """Guard an output as if the command line named it. For a file whose name the tool makes up, among the user's."""
    if run := _run.get():
        run.named.add(os.path.realpath(path))


def is_named(path: Path) -> bool:
    """Whether the user chose this file's name, on the command line."""
    run = _run.get()
    return run is not None and os.path.realpath(path) in run.named


def named_scps(apart_from: Path | None = None) -> Iterator[Path]:
    """The scp files that the command line names, alone or by their directory, but not in the argument `apart_from`."""
    run, skipped = _run.get(), apart_from and os.path.realpath(apart_from)
    arguments = [paths for paths in run.arguments if skipped not in paths] if run else []
    for name in set[str]().union(*arguments):
        if os.path.isdir(name):
            yield from Path(name).glob("*.scp")
        elif name.endswith(".scp") and os.path.isfile(name):
            yield Path(name)


def refuse_input(path: Path) -> None:
    """Refuse to write a file that the tool reads, or that an scp among its inputs points into."""
    run, target = _run.get(), file_id(path)
    if run is None or target is None or not path.is_file():
        return
    if run.mentions[target] > 1 or target in run.read:
        raise SubtoolsError(f"refused to overwrite {path}, which is also an input; give the output another name")
    if not _has_mark(path, run.tool):  # a tool's own earlier output is an input only if it is read
        refuse_pointed_into([path], named_scps(apart_from=path))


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
    """Rename `new` to a path that the user named. An old file that this tool did not write goes to the backup."""
    run = _run.get()
    assert run is not None
    refuse_input(path)
    if path.is_file() and not _is_replaceable(path, new, run.tool):
        move_aside([path], f"{run.tool} has no record of writing it")
    new.replace(path)
    with suppress(OSError, AttributeError):  # not every system has extended attributes
        os.setxattr(path, _MARK, _mark(path, run.tool))


def _mark(path: Path, tool: str) -> bytes:
    status = path.stat()
    return f"{tool} {status.st_size} {status.st_mtime_ns}".encode()


def _has_mark(path: Path, tool: str) -> bool:
    try:
        return os.getxattr(path, _MARK) == _mark(path, tool)
    except (OSError, AttributeError):
        return False


def _is_replaceable(old: Path, new: Path, tool: str) -> bool:
    if _has_mark(old, tool) or not old.stat().st_size or filecmp.cmp(old, new, shallow=False):
        return True
    keys = record_keys(new)
    return bool(keys) and keys == record_keys(old)


def record_keys(path: Path) -> set[str]:
    """The keys of a JSON record as subtools writes it. Any other file has none."""
    with suppress(OSError, ValueError), open(path, "rb") as stream:
        if stream.peek().startswith(b'{\n  "format_version"'):
            return set(json.load(stream))
    return set()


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
