"""Watching the files that tables, manifests and folders name: audio, archives, shards and pictures.

A file counts by its name, size and time, so none is opened. Rows are streamed: a million cost a million stat calls.
"""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from subtools.errors import SubtoolsError
from subtools.files.text import read_lines
from subtools.kaldi.streams import Location
from subtools.kaldi.tables import read_rows

# Notes and logs come and go in a folder that the user works in, and no importer reads them.
_UNREAD = re.compile(r"(?is)\..*|(readme|licen[cs]e|notes)(\.txt)?|.*\.(log|out|md|pdf|docx?|png|py|sh)")
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\\.|[^\s|;&<>()'"\\])+|[|;&>(]""")
_QUOTING = re.compile(r"""'([^']*)'|"([^"]*)"|\\(.)""")
_CELL = re.compile(r'"([^"]+)"|([^\t,;|"]+)')
_LIKE_A_PATH = re.compile(r"/|\.[A-Za-z0-9]*[A-Za-z]")


class Snapshot(NamedTuple):
    """A digest of the files' paths, sizes and times, to notice that one has changed."""

    digest: str
    newest: int  # the latest time of change, in nanoseconds


def named_files_digest(tables: Iterable[Path]) -> str:
    """A fingerprint of the files that some tables name, such as the audio of wav.scp and the archives of feats.scp.

    A table that is missing or names no files, such as utt2spk, adds nothing.
    """
    return snapshot(name for table in tables for name in files_in_table(table)).digest


def snapshot(names: Iterable[str], directory: str = "") -> Snapshot:
    """A snapshot of the files among `names`. Relative names start in `directory`."""
    listing, newest, now = hashlib.sha256(), 0, time.time_ns()
    for name in names:
        try:
            status = os.stat(name if name.startswith("/") else os.path.join(directory, name))
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(status.st_mode):
            listing.update(f"{name} {status.st_size} {status.st_mtime_ns}\n".encode(errors="surrogateescape"))
            if newest < status.st_mtime_ns <= now:  # a time in the future comes from a wrong clock
                newest = status.st_mtime_ns
    return Snapshot(listing.hexdigest()[:32], newest)


def names_files(table: Path) -> bool:
    """Whether a file is one of the tables whose rows name other files."""
    return (table.suffix == ".scp" or table.name in ("utt2faces", "utt2hdf5", "shards")) and table.is_file()


def files_in_table(table: Path) -> Iterator[str]:
    """The names in a table's rows that may be files. Each archive comes once."""
    if not names_files(table):
        return
    if table.name == "shards":
        yield from (line.partition("\t")[0] for _, line in read_lines(table))
    elif table.name == "utt2hdf5":
        yield from dict.fromkeys(value.partition(" ")[2] for _, _, value in read_rows(table))
    elif table.name == "utt2faces":
        for _, _, folder in read_rows(table):
            yield from files_in_folder(Path(folder))
    else:
        yield from _files_in_scp(table)


def _files_in_scp(table: Path) -> Iterator[str]:
    archives = set()
    for _, _, value in read_rows(table):
        location = Location.parse(value)
        if location.is_pipe:
            yield from _files_in_command(location.path)
        elif location.offset is None:
            yield location.path
        elif location.path not in archives:
            archives.add(location.path)
            yield location.path


def files_at(text: str) -> list[str]:
    """The names in one value of an scp that may be files."""
    location = Location.parse(text)
    return _files_in_command(location.path) if location.is_pipe else [location.path]


def _files_in_command(command: str) -> list[str]:
    """The arguments that look like paths, also inside an option such as `--impulse-response="sox rir.wav ... |"`."""
    names, previous = [], "|"
    for word in _SHELL_WORD.findall(command):
        if previous not in ("|", ";", "&", "(", ">") and _LIKE_A_PATH.search(word):  # not a program, nor an output
            text = _QUOTING.sub(lambda match: match[match.lastindex or 0], word)
            names.append(text)
            if re.search("[=,:|]", text):
                names += filter(_LIKE_A_PATH.search, re.split(r"""[=,:|\s'"]+""", text))
        previous = word
    if ";" in command or "&&" in command:  # a file that one command leaves for the next changes at every reading
        names = [name for name in names if command.count(name) < 2]
    return [os.path.expanduser(os.path.expandvars(name)) for name in names]


def files_in_manifest(manifest: Path, ignore: Iterable[Path] = (), root: Path | None = None) -> Iterator[str]:
    """The cells of a corpus's list that may be files, whatever its columns. A YAML task file names folders too.

    Each is tried from the current directory and from `root`, which by default is the list's folder.
    """
    is_yaml, ignore = manifest.suffix in (".yml", ".yaml"), [path.resolve() for path in ignore]
    with suppress(SubtoolsError):  # not text; its importer will say so, or read it
        for _, line in read_lines(manifest):
            if is_yaml:
                cells = re.findall(r"""^[\w-]+:\s+["']?([^"'#]+)""", line)
            else:
                cells = [quoted or bare for quoted, bare in _CELL.findall(line)]
            for cell in filter(_LIKE_A_PATH.search, cells):
                written = os.path.expanduser(cell.strip().replace("\\", "/"))
                for name in dict.fromkeys((written, os.path.join(root or manifest.parent, written))):
                    yield name
                    if is_yaml and Path(name).resolve() not in ignore:
                        yield from files_in_folder(Path(name), ignore)


def files_in_folder(root: Path, ignore: Iterable[Path] = ()) -> Iterator[str]:
    """The files at any depth, in a fixed order, less notes, hidden files and the folders of `ignore`."""
    seen = {os.path.realpath(path) for path in ignore}
    for folder, folders, files in os.walk(root, followlinks=True):
        seen.add(os.path.realpath(folder))
        visible = sorted(name for name in folders if not name.startswith("."))
        folders[:] = [name for name in visible if os.path.realpath(os.path.join(folder, name)) not in seen]
        yield from (os.path.join(folder, name) for name in sorted(files) if not _UNREAD.fullmatch(name))
