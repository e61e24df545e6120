"""An image's regions as one matrix: four pixel corners, then the feature. Row 0 is the whole image and the mean."""

import base64
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from subtools.arrays import Array
from subtools.corpora.corpus import safe_id
from subtools.corpora.pickles import unpickle
from subtools.errors import DataError, SubtoolsError
from subtools.files import digest
from subtools.files.locks import locked
from subtools.files.records import read_json, write_json
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.archives import read_entry
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.skips import known_skips, skip_list, write_skips
from subtools.kaldi.tables import read_table, write_table


def _open(path: Path) -> Any:
    try:
        return lmdb.open(str(path), subdir=path.is_dir(), readonly=True, lock=False, readahead=False)
    except lmdb.Error as error:
        raise SubtoolsError(f"cannot open the feature store {path} as LMDB ({error})") from error


def _value(store: Any, key: bytes) -> Any:
    """Unpickle one record of an LMDB store."""
    try:
        with store.begin() as transaction:
            data = transaction.get(key)
    except lmdb.Error as error:
        raise DataError(f"{store.path()} is damaged ({error})") from error
    if data is None:
        raise DataError(f"{store.path()} has no record {key.decode('latin-1')}")
    return unpickle(data, f"the record {key.decode('latin-1')} of {store.path()}")


def _floats(value: Any) -> Array:
    if isinstance(value, str | bytes):  # the first stores held base64
        return np.frombuffer(base64.b64decode(value), np.float32)
    return np.asarray(value, np.float32)


def _matrix(record: Any) -> Array:
    """Turn a store's record of an image into its matrix of regions."""
    try:
        count, size = int(record["num_boxes"]), [float(record["image_w"]), float(record["image_h"])]
        boxes, features = _floats(record["boxes"]), _floats(record["features"])
        rows = np.hstack([boxes.reshape(count, 4), features.reshape(count, -1)])
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise DataError(f"its record lacks image_h, image_w, or num_boxes of boxes and features ({error})") from error
    if not (np.isfinite(rows).all() and np.isfinite(size).all() and min(size) > 0):
        raise DataError("its record has NaN or infinite values, or an image of no size")
    return np.vstack([[0, 0, *size, *rows[:, 4:].mean(0)], rows], dtype=np.float32)


class ConvertWorker(Worker):
    """One job of `convert`. The feats.scp of its input has each image's key in the store, in hexadecimal."""

    name = "prepare-regions"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        self._store, self._keys = _open(Path(params["store"])), data.table("feats.scp")

    def __call__(self, key: str) -> Outputs:
        return {"feats.scp": _matrix(_value(self._store, bytes.fromhex(self._keys[key])))}

    def finish(self) -> None:
        self._store.close()


def convert(store: Path, out: Path, jobs: JobOptions, images: Collection[str] | None = None) -> dict[str, str]:
    """Convert these `images` of an LMDB store, or all, into out/feats.scp. Returns each converted image's location.

    Only those that an earlier call left out are read. They get archives of their own, so no location changes.
    """
    file = store / "data.mdb" if store.is_dir() else store
    if not file.is_file():
        raise SubtoolsError(f"the feature store {file} does not exist; see features_h5path1 and 2 in the task file")
    params = {"store": str(store), "size": file.stat().st_size, "time": file.stat().st_mtime_ns}
    source, table = out / "source.json", out / "feats.scp"
    with locked(out):
        if not source.is_file() or read_json(source) != params:
            table.unlink(missing_ok=True)
            for stale in (out / "parts", out / "log"):
                shutil.rmtree(stale, ignore_errors=True)
            write_json(source, params)
        locations = read_table(table) if table.is_file() else {}
        tried = locations.keys() | known_skips(out).keys()
        keys = _keys(store, file)
        if wanted := {name: keys[name] for name in keys if name not in tried and (images is None or name in images)}:
            part = out / "parts" / digest(list(wanted))
            write_table(part / "keys" / "feats.scp", wanted)
            with map_utterances(ConvertWorker, params, DataDir(part / "keys"), part, jobs, flat=True) as result:
                locations |= read_table(result.tables / "feats.scp")
                write_table(table, locations)
                write_skips(skip_list(out, ConvertWorker.name), known_skips(out) | result.skipped)
    return locations


def _keys(store: Path, file: Path) -> dict[str, str]:
    """Each image's key in the store, in hexadecimal."""
    with _open(store) as opened:
        if opened.stat()["psize"] * (opened.info()["last_pgno"] + 1) > file.stat().st_size:
            raise SubtoolsError(f"{file} is cut short; fetch it again")  # reading on would kill the process
        keys = _value(opened, b"keys")
    if not (isinstance(keys, list) and keys and all(isinstance(key, str | bytes) for key in keys)):
        raise SubtoolsError(f"the record `keys` of {store} must be a list of the images' ids")
    keys = [key if isinstance(key, bytes) else key.encode() for key in keys]
    return {safe_id(key.decode("latin-1")): key.hex() for key in keys}


class RegionReader:
    """Reads an image's regions, as `read(location)`. All tasks share one, so that its cache holds each image once."""

    def __init__(self, width: int, *, cache: bool = False) -> None:
        self._width, self._caching, self._cache = width, cache, dict[str, Array]()

    def __call__(self, location: str) -> Array:
        if location in self._cache:
            return self._cache[location]
        matrix = read_entry(location).astype(np.float32, copy=False)
        if matrix.shape[1:] != (4 + self._width,) or len(matrix) < 2:
            raise DataError(f"{location} has the shape {list(matrix.shape)}, not regions with {self._width} features")
        if self._caching:
            self._cache[location] = matrix
        return matrix


def overlaps(boxes: Array, box: Array) -> Array:
    """Intersection over union. Corners are pixels that belong to the box, so a side is x2 - x1 + 1 long."""
    shared = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2]) + 1).clip(0).prod(1)
    return shared / ((boxes[:, 2:] - boxes[:, :2] + 1).prod(1) + (box[2:] - box[:2] + 1).prod() - shared)
