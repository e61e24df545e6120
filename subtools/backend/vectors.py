"""Sets of vectors, and the record of the model that made them."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from subtools.arrays import Array
from subtools.errors import SubtoolsError, counted, first_few
from subtools.features.conditions import CONDITIONS
from subtools.files.guard import file_id, note_input
from subtools.files.records import read_json, write_json
from subtools.files.text import to_bytes
from subtools.kaldi.archives import Specifier, read_entries, read_locations
from subtools.kaldi.datadir import parse_length
from subtools.kaldi.streams import Location
from subtools.kaldi.tables import read_table

log = logging.getLogger(__name__)

ORIGIN = "xvector.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Vectors:
    """Embeddings by key, with what is known of their origin. `read_vectors` reads them from any archive or scp."""

    name: str  # for messages
    keys: list[str]
    matrix: Array  # [vectors, dim]
    model: str | None = None  # None: no record, as with Kaldi's
    folders: tuple[Path, ...] = ()  # where the tables of `extract` may lie
    counts: Array | None = None  # the utterances behind each vector, for enrolled speakers
    speech: Array | None = None  # the seconds behind each vector, if they do not come from those tables
    conditions: Array | None = None  # [vectors, 3], as in features.conditions; likewise

    def __len__(self) -> int:
        return len(self.keys)

    def labels(self, utt2spk: Mapping[str, str], source: str) -> tuple[Array, Array]:
        """The rows that have a speaker, and their speakers as numbers from 0."""
        rows = [at for at, key in enumerate(self.keys) if key in utt2spk]
        if not rows:
            raise SubtoolsError(f"{source} has none of the keys of {self.name}, such as {self.keys[0]}")
        if len(rows) < len(self):
            missing = [key for key in self.keys if key not in utt2spk]
            log.warning("left out %s that %s lacks: %s", counted(len(missing), "vector"), source, first_few(missing))
        numbers: dict[str, int] = {}
        return np.array(rows), np.array([numbers.setdefault(utt2spk[self.keys[at]], len(numbers)) for at in rows])

    def take(self, rows: Array) -> "Vectors":
        speech = None if self.speech is None else self.speech[rows]
        conditions = None if self.conditions is None else self.conditions[rows]
        keys = [self.keys[at] for at in rows.tolist()]
        return replace(self, keys=keys, matrix=self.matrix[rows], speech=speech, conditions=conditions)

    def table(self, name: str, *, one_word: bool = True) -> dict[str, str]:
        """A table that `extract` left beside the vectors, such as utt2speech."""
        paths = [folder / name for folder in self.folders if (folder / name).is_file()]
        return {key: value for path in paths for key, value in read_table(path, one_word=one_word).items()}

    def measured(self) -> Array | None:
        """The conditions as [vectors, 3], with NaN for what is unknown. None if nothing measured them."""
        if self.conditions is not None:
            return self.conditions
        if not (table := self.table(CONDITIONS, one_word=False)):
            return None
        try:
            return np.array([table.get(key, "nan nan nan").split() for key in self.keys], np.float64).reshape(
                len(self), 3
            )
        except ValueError:
            raise SubtoolsError(
                f"{CONDITIONS} beside {self.name} is damaged: a line is `key speech bandwidth snr`. Extract again"
            ) from None

    def seconds(self) -> Array:
        if self.speech is not None:
            return self.speech
        table = self.table("utt2speech")
        seconds = np.array([parse_length(table.get(key, "")) or 0 for key in self.keys], np.float64)
        if not seconds.all():
            raise SubtoolsError(
                f"the quality measure duration needs a table utt2speech (`key seconds`) beside {self.name}, "
                f"and finds no length for {self.keys[int(seconds.argmin())]}"
            )
        return seconds


def write_origin(folder: Path, model: str, **sources: str) -> None:
    """`model` ties back ends to the vectors. `sources` only say where the model and the data were."""
    write_json(folder / ORIGIN, {"format_version": FORMAT_VERSION, "model": model, **sources})


def check_same_model(*owners: tuple[str, str | None]) -> None:
    """Refuse (name, model) pairs whose models differ. Vectors of different models cannot be compared."""
    known = [(name, model) for name, model in owners if model]
    for name, model in known:
        if model != known[0][1]:
            raise SubtoolsError(
                f"{known[0][0]} belongs to the model {_short(known[0][1])} and {name} to {_short(model)} "
                "(weights:position). Use one model for all: extract again, or train a back end on its vectors"
            )


def _short(model: str) -> str:
    weights, _, position = model.partition(":")
    return f"{weights[:8]}:{position}"


def read_vectors(name: str) -> Vectors:
    """Read an scp, an archive, any rspecifier, or a directory that `extract` wrote."""
    specifier = Specifier.parse(str(Path(name, "xvector.scp")) if os.path.isdir(name) else name)
    file = Path(specifier.scp or specifier.ark or "-")
    folders, matrix = [file.parent] if file.is_file() and not specifier.scp else [], None
    if specifier.scp and not specifier.ark and file.is_file():
        table = read_table(file)
        archives = _by_archive(table.values())
        for path in (str(file), *archives):
            note_input(path)
        _refuse_stale_subset(file, table, archives)
        # A subset of an scp may lie anywhere, but the records lie beside the archives.
        folders = [*dict.fromkeys(Path(path).parent for path in archives)]
        keys, matrix = list(table), _gather(archives, len(table))
        entries = read_locations(table)
    else:
        entries = read_entries(name)
    if matrix is None:
        keys, matrix = _stack(name, [*entries])
    if not (finite := np.isfinite(matrix).all(1)).all():
        bad = [keys[at] for at in np.flatnonzero(~finite)]
        raise SubtoolsError(f"{name} has {counted(len(bad), 'vector')} with NaN or infinite values: {first_few(bad)}")
    recorded = [folder for folder in folders if (folder / ORIGIN).is_file()]
    models = [
        (str(folder), read_json(folder / ORIGIN, format_version=FORMAT_VERSION).get("model")) for folder in recorded
    ]
    check_same_model(*models)
    return Vectors(name, keys, matrix, models[0][1] if models else None, tuple(dict.fromkeys([*folders, file.parent])))


def _refuse_stale_subset(scp: Path, table: dict[str, str], archives: Iterable[str]) -> None:
    """`extract` keeps Kaldi's names for its archives, so an older copy of its scp may point at other keys' vectors."""
    for name in archives:
        archive = Path(name)
        is_copy = (archive.parent / ORIGIN).is_file() and file_id(scp) != file_id(archive.parent / "xvector.scp")
        if not (is_copy and archive.is_file() and archive.stat().st_mtime > scp.stat().st_mtime):
            continue
        data = archive.read_bytes()
        for key, location in zip(table, map(Location.parse, table.values()), strict=True):
            if location.path == name and not data.endswith(to_bytes(key + " "), 0, location.offset):
                raise SubtoolsError(
                    f"{scp} is older than {archive}, which no longer has {key} at that place; "
                    f"make it again from {archive.parent / 'xvector.scp'}"
                )


def _by_archive(locations: Iterable[str]) -> dict[str, tuple[list[int], list[str]]]:
    """For each archive, the rows that point into it and their offsets."""
    archives: defaultdict[str, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
    for row, location in enumerate(locations):
        path, _, offset = location.rpartition(":")
        rows, offsets = archives[path]
        rows.append(row)
        offsets.append(offset)
    return archives


def _gather(by_archive: dict[str, tuple[list[int], list[str]]], count: int) -> Array | None:
    """Float vectors of one size, taken from each archive at once. None for anything else, or for any fault."""
    with suppress(OSError, ValueError, IndexError, OverflowError):
        matrix = None
        for path, (rows, offsets) in by_archive.items():
            data, starts = np.memmap(path, np.uint8, "r").view(np.ndarray), np.fromiter(map(int, offsets), np.int64)
            headers = sliding_window_view(data, 10)[starts]
            dim = int.from_bytes(headers[0, 6:].tobytes(), "little")
            if starts.min() < 0 or not dim or headers[0, :6].tobytes() != b"\0BFV \4" or (headers != headers[0]).any():
                return None
            values = sliding_window_view(data, 4 * dim)[starts + 10].view("<f4")
            if len(by_archive) == 1:
                return values
            matrix = np.empty((count, dim), np.float32) if matrix is None else matrix
            if matrix.shape[1] != dim:
                return None
            matrix[rows] = values
        return matrix
    return None


def _stack(name: str, entries: list[tuple[str, Array]]) -> tuple[list[str], Array]:
    if not entries:
        raise SubtoolsError(f"{name} has no vectors")
    seen: set[str] = set()
    for key, array in entries:
        if array.shape not in ((entries[0][1].size,), (1, entries[0][1].size)) or not array.size:
            raise SubtoolsError(f"{name}: {key} has the shape {array.shape}; expected vectors, all of one size")
        if key in seen:
            raise SubtoolsError(f"{name}: the key {key} occurs twice")
        seen.add(key)
    return [key for key, _ in entries], np.stack([array.ravel() for _, array in entries], dtype=np.float32)
