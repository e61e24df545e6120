"""Egs directories and their chunk tables. A table stays on disk; memory holds one offset a row."""

import csv
import mmap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from subtools.egs.shards import ShardList
from subtools.errors import SubtoolsError, excerpt
from subtools.features.frontend import Frontend
from subtools.files import digest
from subtools.files.records import read_json
from subtools.files.text import fields, from_bytes, read_lines
from subtools.kaldi.datadir import FRONTEND
from subtools.kaldi.streams import check_commands
from subtools.kaldi.tables import read_rows

FORMAT_VERSION = 1
TRAIN_LISTS = ("train.egs.csv", "train.shards")
FEATS_COLUMNS = ("eg-id", "ark-path", "start-position", "end-position", "class-label", "eg-dur")
# Positions count samples of the recording at the front end's rate. The last two bound the chunk's utterance.
WAV_COLUMNS = ("eg-id", "wav-path", *FEATS_COLUMNS[2:], "channel", "utt-start", "utt-end")


class Eg(NamedTuple):
    key: str
    location: str
    span: range | None  # frames or samples; None is everything
    label: int
    channel: int
    bounds: range | None


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if " " in text or '"' in text or "\t" in text else text


class EgsTable:
    """A table of chunks: space-separated, with a header and inclusive ends. Only path and label are required."""

    def __init__(self, path: Path, num_targets: int) -> None:
        self.path, self._num_targets = path, num_targets
        header = fields(next(read_lines(path), (0, "-"))[1])
        self._columns = {name: at for at, name in enumerate(header)}
        self.is_wav = "wav-path" in header
        if "class-label" not in header or not (self.is_wav or "ark-path" in header):
            raise SubtoolsError(f"{path}:1: expected a header with ark-path (or wav-path) and class-label, in UTF-8")
        self._map: mmap.mmap | None = None
        with open(path, "rb") as stream:
            ends, size = [], 0
            while block := stream.read(2**24):
                ends.append(np.flatnonzero(np.frombuffer(block, np.uint8) == 10) + size + 1)
                size += len(block)
        edges = np.concatenate([[0], *ends, [size]])
        self._starts = edges[:-1][np.diff(edges) > 2][1:]  # less blank lines and the header

    def __len__(self) -> int:
        return len(self._starts)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_map": None}  # for loader workers that are spawned, not forked

    def __getitem__(self, index: int) -> Eg:
        if self._map is None:
            with open(self.path, "rb") as stream:
                self._map = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        start = int(self._starts[index])
        end = self._map.find(b"\n", start)
        line = from_bytes(self._map[start : end if end >= 0 else None]).strip()
        try:
            cells = next(csv.reader([line], delimiter=" ", skipinitialspace=True)) if '"' in line else fields(line)
            row = dict(zip(self._columns, cells, strict=True))
            eg = Eg(
                row.get("eg-id", f"row-{index + 1}"),
                row["wav-path" if self.is_wav else "ark-path"],
                _span(row, "start-position", "end-position"),
                int(row["class-label"]),
                int(row.get("channel", 0)),
                _span(row, "utt-start", "utt-end"),
            )
        except (ValueError, csv.Error):
            raise SubtoolsError(
                f"{self._where(start)}: expected `{' '.join(self._columns)}`, found {excerpt(line)}"
            ) from None
        if not 0 <= eg.label < self._num_targets:
            raise SubtoolsError(
                f"{self._where(start)}: the label {eg.label} is not below num_targets, {self._num_targets}"
            )
        if "|" in eg.location:
            try:
                check_commands([eg.location])
            except SubtoolsError as error:  # only now is the line worth counting
                raise SubtoolsError(f"{self._where(start)}: {error}") from None
        return eg

    def _where(self, offset: int) -> str:
        assert self._map
        return f"{self.path}:{self._map[:offset].count(10) + 1}"

    def fingerprint(self) -> str:
        """A digest of the row count and a thousand rows. Paths are left out, so that egs may move."""
        rows = (self[index] for index in range(0, len(self), max(1, len(self) // 1000)))
        return digest([len(self), [(eg.key, str(eg.span), eg.label) for eg in rows]])


def _span(row: dict[str, str], first: str, last: str) -> range | None:
    if first not in row or last not in row:
        return None
    if not 0 <= int(row[first]) <= int(row[last]):
        raise ValueError(first)
    return range(int(row[first]), int(row[last]) + 1)


class EgsDir:
    """The speaker task's egs: `train` and `valid`, each a table or a list of shards, and their front end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not any((path / name).is_file() for name in TRAIN_LISTS):
            raise SubtoolsError(
                f"{path} is not an egs directory: it has no {' or '.join(TRAIN_LISTS)}. Run `subtools make-egs`"
            )
        if (path / "info" / "format_version").is_file() and self.number("format_version") > FORMAT_VERSION:
            raise SubtoolsError(
                f"{path} has a later format than this release reads ({FORMAT_VERSION}). Upgrade subtools"
            )
        self.feat_dim, self.num_targets = self.number("feat_dim"), self.number("num_targets")
        train, self.valid = self._part("train"), self._part("valid")
        assert train is not None
        self.train = train
        self.frontend = Frontend.load(path) if (path / FRONTEND).is_file() else Frontend()
        if len(self.train) < 2:
            raise SubtoolsError(f"{self.train.path} has fewer than two examples, which a batch needs")
        if self.train.is_wav and not self.frontend.takes_audio:
            raise SubtoolsError(f"{path} has wav egs and no {FRONTEND} to compute features by; run `subtools make-egs`")

    def _part(self, name: str) -> EgsTable | ShardList | None:
        table, shards = self.path / f"{name}.egs.csv", self.path / f"{name}.shards"
        if table.is_file():
            return EgsTable(table, self.num_targets)
        return ShardList(shards) if shards.is_file() else None

    def number(self, name: str) -> int:
        text = next(read_lines(self.path / "info" / name), (0, ""))[1]
        if not text.isdecimal() or not int(text):
            raise SubtoolsError(f"{self.path / 'info' / name} must hold one positive number, not {excerpt(text)}")
        return int(text)

    def class_names(self) -> list[str]:
        """The speakers' names, by label. Egs from other toolkits have only numbers."""
        listing = self.path / "info" / "classes"
        return (
            [key for _, key, _ in read_rows(listing)] if listing.is_file() else list(map(str, range(self.num_targets)))
        )

    def fingerprint(self) -> str:
        valid = self.valid.fingerprint() if self.valid else None
        facts: list[object] = [
            self.train.fingerprint(),
            valid,
            self.feat_dim,
            self.num_targets,
            self._frontend_record(),
        ]
        if isinstance(self.train, ShardList):  # their counts say little, and reading them may fail
            content = self.path / "info" / "content"
            facts += [self.number("chunk_size"), self.class_names(), content.is_file() and content.read_text()]
        return digest(facts)

    def _frontend_record(self) -> dict[str, object]:
        """frontend.json as it was saved, so that options of a later release do not change the fingerprint."""
        path = self.path / FRONTEND
        return read_json(path) if path.is_file() else Frontend().to_json()
