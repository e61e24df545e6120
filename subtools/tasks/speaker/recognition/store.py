"""A speaker store: the embeddings of enrolled recordings, tied to the model that made them.

store.json and the archive that it names are the store. Renaming store.json is the one step that changes it. The
Kaldi tables beside it are written from those, for other tools.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from subtools.arrays import Array
from subtools.backend.scatter import class_means
from subtools.backend.vectors import Vectors, write_origin
from subtools.errors import DataError, SubtoolsError, suggestion
from subtools.features.conditions import CONDITIONS, Conditions
from subtools.files import absolute, digest, file_digest
from subtools.files.atomic import atomic_write, remove_leftovers
from subtools.files.guard import check_directory
from subtools.files.locks import locked
from subtools.files.records import read_json, write_json
from subtools.files.text import to_bytes
from subtools.kaldi.archives import read_entries
from subtools.kaldi.tables import write_table
from subtools.kaldi.writer import ArchiveWriter

FORMAT_VERSION = 1
MANIFEST = "store.json"
_ARCHIVE = re.compile(r"xvector\.[0-9a-f]{16}\.ark")


@dataclass(frozen=True)
class Entry:
    """One enrolled recording."""

    speaker: str
    source: str  # the file that it came from; empty if it was given as data
    content: str  # a digest of that file, so that enrolling it twice counts once
    seconds: float  # that were embedded
    conditions: str = ""  # a row of utt2conditions; unknown in the first release's stores

    @property
    def key(self) -> str:
        return f"{_kaldi_id(self.speaker)}-{self.content[:12]}"

    def measured(self) -> Conditions:
        return Conditions(*map(float, (self.conditions or f"{self.seconds} nan nan").split()))


Entries = dict[Entry, Array]


def _kaldi_id(name: str) -> str:
    return quote(to_bytes(name), safe="")


def _read_manifest(path: Path) -> dict[str, Any]:
    if not (path / MANIFEST).is_file():
        raise SubtoolsError(f"{path} is not a speaker store: it has no {MANIFEST}. Make it with `subtools enroll`")
    return read_json(path / MANIFEST, format_version=FORMAT_VERSION)


def list_speakers(path: Path) -> dict[str, list[Entry]]:
    """Each speaker's recordings, whatever model they were enrolled with."""
    speakers: dict[str, list[Entry]] = {}
    for entry in read_store(path, _read_manifest(path).get("model", "")):
        speakers.setdefault(entry.speaker, []).append(entry)
    return speakers


def read_store(path: Path, model: str) -> Entries:
    record = _read_manifest(path)
    if record.get("model") != model:
        raise SubtoolsError(
            f"{path} was enrolled with another model, whose embeddings cannot be compared with this one's. Use that "
            f"model, or enrol again in a new store; {MANIFEST} lists the recordings"
        )
    try:
        archive = path / record["archive"]
        if not _ARCHIVE.fullmatch(record["archive"]) or file_digest(archive) != record["digest"]:
            raise ValueError(f"{archive.name} has changed")
        vectors = dict(read_entries(f"ark:{absolute(archive)}"))
        return {entry: vectors[entry.key] for entry in (Entry(**facts) for facts in record["recordings"])}
    except (KeyError, TypeError, ValueError, OSError, DataError) as error:
        if read_json(path / MANIFEST) != record:  # an update came between the two files
            return read_store(path, model)
        raise SubtoolsError(f"{path} is damaged ({error}); restore it from a copy") from error


def speaker_means(entries: Entries, name: str, model: str) -> Vectors:
    if not entries:
        raise SubtoolsError(f"{name} has no speakers; add some with `subtools enroll`")
    numbers: dict[str, int] = {}
    labels = np.array([numbers.setdefault(entry.speaker, len(numbers)) for entry in entries])
    means, counts = class_means(np.stack(list(entries.values())), labels)
    speech = np.bincount(labels, [entry.seconds for entry in entries])
    measured = np.array([entry.measured() for entry in entries])
    conditions = np.array([Conditions.pooled(measured[labels == number]) for number in numbers.values()])
    matrix = means.astype(np.float32)
    return Vectors(name, list(numbers), matrix, model, counts=counts, speech=speech, conditions=conditions)


def enroll(path: Path, speaker: str, found: Vectors, channel: int | None, *, anew: bool) -> Entries:
    """`add` for one speaker. Returns all the entries."""
    return add(path, [speaker] * len(found), found, [channel] * len(found), anew=anew)[0]


def add(
    path: Path, speakers: list[str], found: Vectors, channels: list[int | None], *, anew: bool
) -> tuple[Entries, list[Entry]]:
    """Add embeddings, whose keys are the names of their files, each to its speaker. Returns all entries, and the new.

    `anew` drops those speakers' earlier ones.
    """
    added = {}
    for at, (speaker, name, channel) in enumerate(zip(speakers, found.keys, channels, strict=True)):
        _check_name(speaker)
        vector = found.matrix[at]
        is_file = Path(name).is_file()
        content = digest([file_digest(Path(name)) if is_file else hashlib.sha256(vector).hexdigest(), channel or 0])
        conditions = "" if found.conditions is None else str(Conditions(*found.conditions[at]))
        seconds = round(float(found.seconds()[at]), 3)
        entry = Entry(speaker, str(absolute(name)) if is_file else "", content, seconds, conditions)
        added[entry.key] = entry, vector
    new, replaced = [entry for entry, _ in added.values()], set(speakers if anew else ())

    def change(entries: Entries) -> Entries:
        kept = {old: x for old, x in entries.items() if old.key not in added and old.speaker not in replaced}
        owners = {entry.content: entry for entry in kept}
        for entry in new:
            if (owner := owners.setdefault(entry.content, entry)).speaker != entry.speaker:
                copy = f" (from {owner.source})" if owner.source not in ("", entry.source) else ""
                raise SubtoolsError(
                    f"the recording {entry.source or 'given'} is enrolled already, as {owner.speaker}{copy}, so it "
                    f"cannot also be {entry.speaker}'s; nothing is changed"
                )
        return kept | dict(added.values())

    return _update(path, found.model or "", change), new


def _check_name(speaker: object) -> None:
    # Spreadsheets leave no-break spaces in names, and Persian and Indic spelling needs the zero-width joiners.
    text = speaker if isinstance(speaker, str) else ""
    is_plain = all(c.isprintable() or unicodedata.category(c) == "Zs" or c in "\u200c\u200d" for c in text)
    if not text.strip() or not is_plain:
        raise SubtoolsError(f"{speaker!r} cannot be a speaker's name, which must be a line of text")


def remove(path: Path, speaker: str, model: str) -> Entries:
    def change(entries: Entries) -> Entries:
        if speaker not in (names := sorted({entry.speaker for entry in entries})):
            hint = f"; {suggestion(speaker, names)}" if 0 < len(names) < 50 else ""
            raise SubtoolsError(f"{path} has no speaker {speaker}{hint}")
        return {entry: vector for entry, vector in entries.items() if entry.speaker != speaker}

    read_store(path, model)
    return _update(path, model, change)


def _update(path: Path, model: str, change: Callable[[Entries], Entries]) -> Entries:
    if path.is_dir():  # an archive alone is left by a first enrolment that was interrupted
        check_directory(path, MANIFEST, names=[f.name for f in path.glob("[!.]*") if not _ARCHIVE.fullmatch(f.name)])
    with locked(path):
        remove_leftovers(path)
        entries = change(read_store(path, model) if (path / MANIFEST).exists() else {})
        entries = dict(sorted(entries.items(), key=lambda pair: pair[0].key))
        facts = [asdict(entry) for entry in entries]
        # Named by its content, so that the archive in use is never replaced by another.
        tag = hashlib.sha256(b"".join(entry.key.encode() + x.tobytes() for entry, x in entries.items())).hexdigest()
        archive = absolute(path) / f"xvector.{tag[:16]}.ark"
        with atomic_write(archive, binary=True, durable=True) as stream:
            writer = ArchiveWriter(stream, str(archive))
            for entry, vector in entries.items():
                writer.write(entry.key, vector)
        record = {"model": model, "archive": archive.name, "digest": file_digest(archive), "recordings": facts}
        write_json(path / MANIFEST, {"format_version": FORMAT_VERSION} | record, durable=True)
        _write_tables(path, model, entries, writer.index)
        for old in path.iterdir():
            if _ARCHIVE.fullmatch(old.name) and old.name != archive.name:
                old.unlink()
    return entries


def _write_tables(path: Path, model: str, entries: Entries, index: dict[str, str]) -> None:
    keys: dict[str, list[str]] = {}
    for entry in entries:
        keys.setdefault(_kaldi_id(entry.speaker), []).append(entry.key)
    write_origin(path, model)
    write_table(path / "spk2utt", {speaker: " ".join(own) for speaker, own in keys.items()})
    write_table(path / "utt2speech", {entry.key: str(entry.seconds) for entry in entries})
    write_table(path / CONDITIONS, {entry.key: str(entry.measured()) for entry in entries})
    write_table(path / "xvector.scp", index)
