"""Fingerprints of what a stage depends on: its settings, its inputs, the files that those name, and its commands.

Stored records hold these values, so the way in which one is computed never changes. Add a new kind to
`Dependencies.snapshots`, which a record may lack without going stale.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from subtools.files import digest, file_digest
from subtools.jobs.named_files import (
    Snapshot,
    files_in_folder,
    files_in_manifest,
    files_in_table,
    names_files,
    snapshot,
)
from subtools.kaldi.datadir import is_data_dir, table_names

# Records use these words as keys, and messages use them as names.
COMMANDS = "its block in the recipe"
EARLIER_STAGE = "an earlier stage"

_SOURCE_TABLES = re.compile(r"a file that .*/(wav\.scp|utt2faces|utt2hdf5|shards) names")
# Blocks of the bundled recipes that were rewritten and make the same results keep the fingerprints that they had.
_REWRITTEN = {
    "617b52bcb1861b62": "186180ab9c983e58",  # stage 0 of quickstart and librispeech
    "07d7e6180a246509": "ef349d67da313e60",  # the same, by `lines_before_fi`
    "896790cda5fdff08": "29e9e75eaa7081cf",  # stage -1 of voxceleb
    "0ef4509d87f4d8e2": "cc3cef7dffa3379a",  # the same, by `lines_before_fi`
    "71cdee4477cef259": "5e95a50a4fded729",  # stage 0 of voxceleb
    "75f287688616782b": "6472e742e200841d",  # the same, by `lines_before_fi`
}


@dataclass
class Dependencies:
    """All that a stage's result depends on, as it is now."""

    settings: dict[str, Any]  # by dotted name
    reads: Sequence[Path]  # files, data directories and other folders
    ignore: Sequence[Path] = ()  # folders inside those that do not count
    block: tuple[Path, int] | None = None  # the recipe, and the line at which the stage's commands begin
    earlier_run: str | None = None  # identifies the last run of the stage before
    reads_corpus: bool = False  # then any file that it reads may be a manifest
    _snapshots: dict[str, dict[str, Snapshot]] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> dict[str, str]:
        return input_digests(self.reads, self.ignore)

    def snapshots(self, directory: str) -> dict[str, Snapshot]:
        """The files that the inputs name, and the commands. Relative names in tables start in `directory`."""
        if directory not in self._snapshots:
            groups = {name: files for path in self.reads for name, files in self._named_by(path)}
            self._snapshots[directory] = {name: snapshot(files, directory) for name, files in groups.items()}
            if self.block:
                self._snapshots[directory][COMMANDS] = _commands(*self.block)
        return self._snapshots[directory]

    def watched(self, directory: str) -> dict[str, str]:
        """The digests of `snapshots`, as a record holds them."""
        return {name: state.digest for name, state in self.snapshots(directory).items()}

    def _named_by(self, path: Path) -> Iterator[tuple[str, Iterable[str]]]:
        if path.name == "wav.scp" and not path.exists():  # features that came without their audio
            path = path.with_name("feats.scp")
        if path.is_dir() and not is_data_dir(path):
            yield f"a picture in {path}", filter(_is_jpg, files_in_folder(path, self.ignore))
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if names_files(file):
                yield f"a file that {file} names", files_in_table(file)
            elif self.reads_corpus and (file == path or file.match("*tasks.y*ml")) and file.is_file():
                yield f"a file that {file} names", files_in_manifest(file, self.ignore)
                if (clips := file.with_name("clips")).is_dir():  # Common Voice's lists name files in there
                    yield f"a clip that {file} names", files_in_manifest(file, self.ignore, clips)


def input_digests(paths: Sequence[Path], ignore: Sequence[Path] = ()) -> dict[str, str]:
    """By path, a digest of a file's content, of a data directory's tables, or of a folder's names, sizes and times."""
    inputs = {}
    for path in paths:
        if path.is_file():
            inputs[str(path)] = file_digest(path)
        elif is_data_dir(path):
            inputs |= {str(path / name): file_digest(path / name) for name in table_names(path)}
        elif path.is_dir():
            inputs[str(path)] = _listing_digest(name for name in files_in_folder(path, ignore) if not _is_jpg(name))
    return inputs


def source_digests(digests: Mapping[str, str]) -> dict[str, str]:
    """Pick the digests of audio and pictures, leaving out those of tables and of what tools computed."""
    return {name: value for name, value in digests.items() if _SOURCE_TABLES.fullmatch(name) or os.path.isdir(name)}


def _listing_digest(names: Iterable[str]) -> str:
    listing = hashlib.sha256()
    for name in names:
        try:
            status = os.stat(name)
            listing.update(os.fsencode(f"{name} {(status.st_size, status.st_mtime_ns)}\n"))
        except OSError:  # a broken link
            listing.update(os.fsencode(f"{name} None\n"))
    return listing.hexdigest()[:32]


def _is_jpg(name: str) -> bool:
    return name.lower().endswith(".jpg")


def _commands(script: Path, line: int) -> Snapshot:
    """The commands of the stage at `line`, without its title, options, comments and layout."""
    lines, first = script.read_text(errors="replace").splitlines(), line - 1
    while 0 < first <= len(lines) and lines[first - 1].endswith("\\"):  # bash may name any line of a long command
        first -= 1
    block = []
    for text in "\n".join(lines[first:]).replace("\\\n", " ").split("\n"):
        if not text.lstrip().startswith("#"):
            block.append(text)
            may_end = re.search(r"\bfi\b", text) or block[0].split()[:1] != ["if"]
            if may_end and _is_complete("\n".join(block)):
                break
    body = re.split(r"[;\n]\s*then\s", "\n".join(block), maxsplit=1)[-1]
    # `lines_before_fi` is blind to a stage of one line, so its records can only go by the script's time.
    return Snapshot(_block_digest(body.split()), script.stat().st_mtime_ns if len(block) == 1 else 0)


def _is_complete(commands: str) -> bool:
    """Whether bash finds nothing left open. It reads the commands and does not run them."""
    return subprocess.run(["bash", "-n"], input=commands.encode(), capture_output=True).returncode == 0


def lines_before_fi(script: Path, line: int) -> str:
    """The cruder digest of a stage's commands that the oldest records hold: the lines up to the next bare `fi`."""
    words = []
    for text in script.read_text(errors="replace").splitlines()[line:]:
        if text.rstrip() == "fi":
            break
        if not text.lstrip().startswith("#"):
            words += text.split()
    return _block_digest(words)


def _block_digest(words: list[str]) -> str:
    return _REWRITTEN.get(digest(words), digest(words))
