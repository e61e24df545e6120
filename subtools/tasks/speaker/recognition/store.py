"""A speaker store's contents and its files: the embeddings of enrolled recordings, tied to the model that made them.

store.json and the archive that it names are the store. Renaming store.json is the one step that changes it. The
Kaldi tables beside it are written from those, for other tools.
"""

import gc
import hashlib
import json
import logging
import os
import re
import shutil
import stat
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from subtools.arrays import Array
from subtools.backend.vectors import write_origin
from subtools.errors import SubtoolsError
from subtools.features.conditions import CONDITIONS
from subtools.files import absolute, file_digest
from subtools.files.atomic import atomic_write, remove_leftovers
from subtools.files.guard import check_directory
from subtools.files.locks import locked
from subtools.files.records import read_json
from subtools.files.text import to_bytes
from subtools.kaldi.tables import write_table
from subtools.kaldi.writer import ArchiveWriter

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "store.json"
_ARCHIVE = re.compile(r"xvector\.[0-9a-f]{16}\.ark")
_STAGING = ".update"
_VECTOR_HEADER = len(b" \0BFV \4size")  # between a key and its floats


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Python's cycle collector would scan a large store's new objects again and again, which doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Entry(NamedTuple):
    """One enrolled recording."""

    speaker: str
    source: str  # the file that it came from; empty if it was given as data
    content: str  # a digest of that file and the channel, so that enrolling it twice counts once
    seconds: float  # that were embedded; 0 if unknown
    conditions: str = ""  # a row of utt2conditions; unknown in the first release's stores
    span: tuple[float, float | None] | None = None  # its start and end, if it is a part of the file

    @property
    def key(self) -> str:
        return f"{_kaldi_id(self.speaker)}-{self.content[:12]}"

    @property
    def measured(self) -> str:
        """Its row of utt2conditions."""
        return self.conditions or f"{self.seconds or 'nan'} nan nan"


@dataclass(frozen=True, eq=False)
class Contents:
    """What a store holds at one moment. An update makes a new one, so threads may share it."""

    model: str  # the identity of the model that made the embeddings
    entries: list[Entry]
    matrix: Array  # [entries, dim]

    @cached_property
    @_collector_paused()
    def speakers(self) -> dict[str, list[int]]:
        """Each speaker's rows."""
        rows: dict[str, list[int]] = {}
        for row, entry in enumerate(self.entries):
            rows.setdefault(entry.speaker, []).append(row)
        return rows

    def conditions(self, rows: Iterable[int]) -> Array:
        """[rows, 3], as in `features.conditions`."""
        return np.array([self.entries[row].measured.split() for row in rows], np.float64).reshape(-1, 3)

    def speech(self, rows: list[int]) -> float:
        """The seconds of speech in these entries, as far as they are known."""
        return round(float(np.nansum(self.conditions(rows)[:, 0])), 2)

    def take(self, rows: Collection[int]) -> "Contents":
        return Contents(self.model, [self.entries[row] for row in rows], self.matrix[list(rows)])

    def without(self, speakers: Collection[str]) -> "Contents":
        return self.take([row for row, entry in enumerate(self.entries) if entry.speaker not in speakers])

    def joined(self, new: "Contents") -> "Contents":
        """These and the `new` entries, sorted by key. A recording that comes again takes the place of the old one."""
        owners = {entry.content: entry for entry in self.entries}
        for entry in new.entries:
            if (owner := owners.setdefault(entry.content, entry)).speaker != entry.speaker:
                copy = f" (from {owner.source})" if owner.source not in ("", entry.source) else ""
                raise SubtoolsError(
                    f"the recording {entry.source or 'given'} is enrolled already, as {owner.speaker}{copy}, so it "
                    f"cannot also be {entry.speaker}'s; nothing is changed"
                )
        matrix = np.concatenate([self.matrix, new.matrix]) if self.entries else new.matrix
        both = Contents(self.model, self.entries + new.entries, matrix)
        rows = {entry.key: row for row, entry in enumerate(both.entries)}
        return both.take([rows[key] for key in sorted(rows)])


def empty(model: str) -> Contents:
    return Contents(model, [], np.zeros((0, 0), np.float32))


def speaker_name(text: object) -> str:
    """A name in the one spelling that stores use: with composed letters, and single plain spaces."""
    # Persian and Indic spelling needs the zero-width joiners.
    name = _normalized(text) if isinstance(text, str) and len(text.splitlines()) == 1 else ""
    if not name or not name.replace("\u200c", "").replace("\u200d", "").isprintable():
        raise SubtoolsError(f"{text!r} cannot be a speaker's name, which must be a line of text")
    return name


def _normalized(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _kaldi_id(name: str) -> str:
    return quote(to_bytes(name), safe="")


def without_speaker(contents: Contents, speaker: str) -> Contents:
    return contents.without([known_name(contents, speaker)])


def known_name(contents: Contents, speaker: str) -> str:
    """The name as the store spells it. The refusal names nobody else, as a service may pass it on."""
    if (name := speaker_name(speaker)) not in contents.speakers:
        raise SubtoolsError(f"the store has no speaker {name}; `subtools list-store` lists them")
    return name


def version(path: Path) -> object:
    """A value that changes with every update of a store. None if there is no store."""
    try:
        with open(path / MANIFEST, "rb") as stream:
            status = os.fstat(stream.fileno())
            return status.st_mtime_ns, status.st_size, stream.read(512)  # the start has the archive's digest
    except (FileNotFoundError, NotADirectoryError):
        return None


@_collector_paused()
def read_store(path: Path, model: str | None = None) -> Contents:
    """Read a store. With `model`, an identity, refuse one that another model made."""
    if (before := version(path)) is None:
        raise SubtoolsError(f"{path} is not a speaker store: it has no {MANIFEST}. Make it with `subtools enroll`")
    record = read_json(path / MANIFEST, format_version=FORMAT_VERSION)
    if model and record.get("model") != model:
        raise SubtoolsError(
            f"{path} was enrolled with another model, whose embeddings cannot be compared with this one's. Use that "
            f"model, or enrol its recordings again: subtools enroll --corpus {path} MODEL NEW_STORE"
        )
    try:
        # Earlier releases kept names as they were typed, so two spellings of one name become one speaker here.
        entries = [Entry(_normalized(facts.pop("speaker")), **facts) for facts in record["recordings"]]
        return Contents(record["model"], entries, _read_vectors(path, record, entries))
    except PermissionError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OSError) as error:
        if version(path) != before:  # an update came between the two files
            return read_store(path, model)
        raise SubtoolsError(f"{path} is damaged ({error}); restore it from a copy") from error


def _read_vectors(path: Path, record: dict[str, Any], entries: list[Entry]) -> Array:
    """The archive as one matrix. Its digest vouches for its layout: float vectors of one size, one for each entry."""
    name = record["archive"]
    data = (path / name).read_bytes() if _ARCHIVE.fullmatch(name) else None
    if data is None or hashlib.sha256(data).hexdigest()[:32] != record["digest"]:
        raise ValueError(f"{name} has changed")
    first = data.find(b" ") + _VECTOR_HEADER
    size, starts, end = 4 * int.from_bytes(data[first - 4 : first], "little"), [], 0
    for entry in entries:
        space = data.index(b" ", end)
        if not data.endswith(entry.content[:12].encode(), end, space):
            raise ValueError(f"{MANIFEST} does not match {name}")
        starts.append(space + _VECTOR_HEADER)
        end = starts[-1] + size
    return sliding_window_view(np.frombuffer(data, np.uint8), size)[np.array(starts, int)].view("<f4")


def remove(path: Path, speaker: str) -> None:
    """Take a speaker out of a store, whatever its model."""
    update(path, read_store(path).model, lambda contents: without_speaker(contents, speaker))


def check_place(path: Path) -> None:
    """Refuse a path that holds something other than a store. An interrupted first enrolment leaves an archive alone."""
    check_directory(path, MANIFEST, names=[f.name for f in path.glob("[!.]*") if not _ARCHIVE.fullmatch(f.name)])


def update(path: Path, model: str, change: Callable[[Contents], Contents]) -> Contents:
    """Change a store, or make it, whole or not at all. Returns the new contents."""
    check_place(path)
    path.mkdir(0o700, parents=True, exist_ok=True)
    with locked(path):
        contents = change(read_store(path, model) if version(path) else empty(model))
        _close_to_others(path)
        remove_leftovers(path)
        staging = path / _STAGING  # closed to others, so that no file is open to them before it has its mode
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(0o700)
        try:
            archive = _write_files(staging, absolute(path), contents)
            _install(staging, path, archive)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return contents


def _write_files(folder: Path, home: Path, contents: Contents) -> str:
    """Write a store that will lie in `home`, and return the name of its archive."""
    rows = {entry.key: row for row, entry in enumerate(contents.entries)}
    entries = {key: contents.entries[row] for key, row in rows.items()}
    # Named by its content, so that the archive in use is never replaced by another.
    tag = hashlib.sha256("\n".join(rows).encode() + contents.matrix.tobytes()).hexdigest()
    archive = f"xvector.{tag[:16]}.ark"
    with atomic_write(folder / archive, binary=True, durable=True) as stream:
        writer = ArchiveWriter(stream, str(home / archive))
        for key, row in rows.items():
            writer.write(key, contents.matrix[row])
    recordings = [{name: x for name, x in entry._asdict().items() if x is not None} for entry in entries.values()]
    record = {"format_version": FORMAT_VERSION, "private": True, "model": contents.model, "archive": archive}
    with atomic_write(folder / MANIFEST, durable=True) as stream:  # not indented, which takes five times as long
        stream.write(json.dumps(record | {"digest": file_digest(folder / archive), "recordings": recordings}) + "\n")
    keys: dict[str, list[str]] = {}
    for key in entries:
        keys.setdefault(key.rpartition("-")[0], []).append(key)
    write_origin(folder, contents.model)
    write_table(folder / "spk2utt", {speaker: " ".join(own) for speaker, own in keys.items()})
    write_table(folder / "utt2speech", {key: str(entry.seconds) for key, entry in entries.items()})
    write_table(folder / CONDITIONS, {key: entry.measured for key, entry in entries.items()})
    write_table(folder / "xvector.scp", writer.index)
    return archive


def _install(staging: Path, path: Path, archive: str) -> None:
    """Rename the staged files into the store, each with the access of the file that it replaces."""
    old_archives = [file for file in path.iterdir() if _ARCHIVE.fullmatch(file.name)]
    tables = sorted({file.name for file in staging.iterdir()} - {archive, MANIFEST})
    for name in (archive, MANIFEST, *tables):
        _give_access(staging / name, [*(old_archives if name == archive else [path / name]), path / MANIFEST])
        (staging / name).replace(path / name)
    for old in old_archives:
        if old.name != archive:
            old.unlink()
    with suppress(OSError):  # in a store that a group shares, it may be someone else's
        _give_access(path / ".lock", [path / MANIFEST], at_least=0o600)


def _give_access(file: Path, patterns: Iterable[Path], at_least: int = 0) -> None:
    """Give a file the mode, group and owner of the first of `patterns` that exists. Without one, it is private."""
    mode = 0o600
    if status := next((other.stat() for other in patterns if other.exists()), None):
        mode = stat.S_IMODE(status.st_mode)
        with suppress(PermissionError):
            os.chown(file, -1, status.st_gid)
            os.chown(file, status.st_uid, -1)  # only root can, whose update must not lock the owner out
        if file.stat().st_gid != status.st_gid:  # the rights were meant for another group
            mode &= ~stat.S_IRWXG
    with suppress(PermissionError):  # some file systems have no modes
        file.chmod(mode | at_least)


def _close_to_others(path: Path) -> None:
    """Make a store private if the umask left it open to everyone: a new one, or one of an earlier release."""
    manifest = path / MANIFEST
    if not path.stat().st_mode & stat.S_IXOTH:
        return
    if manifest.exists():
        if not manifest.stat().st_mode & stat.S_IROTH or read_json(manifest).get("private"):
            return
        log.warning("everyone could read the voice prints in %s; now only its owner can. To share it, use chmod", path)
    for entry in (path, *path.iterdir()):
        if not entry.is_symlink():
            with suppress(PermissionError):
                entry.chmod(stat.S_IMODE(entry.stat().st_mode) & stat.S_IRWXU)
