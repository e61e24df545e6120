"""Fingerprints of what a recipe's stage reads, and of its commands.

Records hold them from one release to the next, so an existing one never changes: a new kind goes into `Watch`.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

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

COMMANDS = "its block in the recipe"
_SOURCE_TABLES = re.compile(r"a file that .*/(wav\.scp|utt2faces|utt2hdf5|shards) names")
# Blocks of the bundled recipes that were rewritten and make the same results keep the fingerprints that they had.
_REWRITTEN = {
    "07d7e6180a246509": "ef349d67da313e60",  # stage 0 of quickstart and librispeech, by `stage_commands`
    "617b52bcb1861b62": "186180ab9c983e58",  # the same, by `Watch`
    "75f287688616782b": "6472e742e200841d",  # stage 0 of voxceleb
    "71cdee4477cef259": "5e95a50a4fded729",
}


def describe_inputs(paths: Sequence[Path], ignore: Sequence[Path] = ()) -> dict[str, str]:
    """Fingerprints: of a file's content, a data directory's tables, or a folder's names, sizes and times."""
    inputs = {}
    for path in paths:
        if path.is_file():
            inputs[str(path)] = file_digest(path)
        elif is_data_dir(path):
            inputs |= {str(path / name): file_digest(path / name) for name in table_names(path)}
        elif path.is_dir():
            inputs[str(path)] = _listing_digest(name for name in files_in_folder(path, ignore) if not _is_jpg(name))
    return inputs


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


def stage_commands(script: Path, line: int) -> str:
    """A fingerprint of a recipe's lines after `line`, up to a bare `fi`. It judges the records that lack `Watch`'s."""
    block = []
    for text in script.read_text(errors="replace").splitlines()[line:]:
        if text.rstrip() == "fi":
            break
        if not text.lstrip().startswith("#"):
            block += text.split()
    return _block_digest(block)


def _block_digest(words: list[str]) -> str:
    return _REWRITTEN.get(digest(words), digest(words))


def source_digests(digests: Mapping[str, str]) -> dict[str, str]:
    """Of a stage's fingerprints, those of audio and pictures, as against tables and what tools computed."""
    return {name: value for name, value in digests.items() if _SOURCE_TABLES.fullmatch(name) or os.path.isdir(name)}


@dataclass
class Watch:
    """The files behind a stage's inputs, and its commands at `line` of `script`, each under a name for messages."""

    reads: Sequence[Path]
    ignore: Sequence[Path] = ()
    script: Path | None = None
    line: int | None = None
    reads_corpus: bool = False  # then any file may be a manifest
    _taken: dict[str, dict[str, Snapshot]] = field(default_factory=dict)

    def snapshots(self, directory: str) -> dict[str, Snapshot]:
        """Relative names in tables start in `directory`, where the stage ran."""
        if directory not in self._taken:
            groups = {name: files for path in self.reads for name, files in self._behind(path)}
            self._taken[directory] = {name: snapshot(files, directory) for name, files in groups.items()}
            if self.script and self.line:
                self._taken[directory][COMMANDS] = _commands(self.script, self.line)
        return self._taken[directory]

    def digests(self, directory: str) -> dict[str, str]:
        return {name: state.digest for name, state in self.snapshots(directory).items()}

    def _behind(self, path: Path) -> Iterator[tuple[str, Iterable[str]]]:
        if path.name == "wav.scp" and not path.exists():  # features that came without their audio
            path = path.with_name("feats.scp")
        if path.is_dir() and not is_data_dir(path):
            yield f"a picture in {path}", filter(_is_jpg, files_in_folder(path, self.ignore))
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            if names_files(file):
                yield f"a file that {file} names", files_in_table(file)
            elif self.reads_corpus and (file == path or file.match("*tasks.y*ml")) and file.is_file():
                yield f"a file that {file} names", files_in_manifest(file, self.ignore)


def _commands(script: Path, line: int) -> Snapshot:
    """The commands of the stage at `line`, less its title and options, comments and layout."""
    lines, first = script.read_text(errors="replace").splitlines(), line - 1
    while 0 < first <= len(lines) and lines[first - 1].endswith("\\"):  # bash may name any line of a long command
        first -= 1
    block = []
    for text in "\n".join(lines[first:]).replace("\\\n", " ").split("\n"):
        if not text.lstrip().startswith("#"):
            block.append(text)
            may_end = re.search(r"\bfi\b", text) or block[0].split()[:1] != ["if"]
            if may_end and _is_whole("\n".join(block)):
                break
    body = re.split(r"[;\n]\s*then\s", "\n".join(block), maxsplit=1)[-1]
    # `stage_commands` cannot see a stage of one line, so only the script's time tells whether that was edited.
    return Snapshot(_block_digest(body.split()), script.stat().st_mtime_ns if len(block) == 1 else 0)


def _is_whole(commands: str) -> bool:
    """Whether bash, which only reads them, finds nothing left open."""
    return subprocess.run(["bash", "-n"], input=commands.encode(), capture_output=True).returncode == 0
