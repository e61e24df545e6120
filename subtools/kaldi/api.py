"""Whole archives, for the Python API and the tools: read, write and copy."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subtools.arrays import as_array
from subtools.errors import DataError, SubtoolsError
from subtools.kaldi.archives import Specifier, read_entries
from subtools.kaldi.matrices import parse_ranges, select
from subtools.kaldi.skips import report_skips
from subtools.kaldi.writer import COMPRESSION, open_writer

_FLOATS = {"float": np.float32, "double": np.float64}
FORMATS = (*_FLOATS, *COMPRESSION)


def read_archive(source: str | os.PathLike[str]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Each key and array of an ark or scp file, or of any of Kaldi's rspecifiers, in the file's order."""
    return read_entries(source if isinstance(source, str) else Path(source))


def write_archive(target: str | os.PathLike[str], arrays: Mapping[str, ArrayLike]) -> None:
    """Write vectors or matrices as float32, to an ark file or to a wspecifier such as `ark,scp:a.ark,a.scp`."""
    with open_writer(target if isinstance(target, str) else os.path.abspath(target)) as writer:
        for key, value in arrays.items():
            array = as_array(value).astype(np.float32)
            if array.ndim not in (1, 2):
                raise SubtoolsError(f"{key} has the shape {array.shape}; an archive holds vectors and matrices")
            writer.write(str(key), array)


def copy_archive(source: str, target: str, form: str, ranges: str | None, max_bad: float) -> int:
    """Copy between two specifiers, in one of FORMATS or else as the values are. Returns the number of arrays copied.

    With `scp,p:`, unreadable entries are skipped and listed in <target>.skipped.
    """
    rows, columns = parse_ranges(ranges)
    skipped: dict[str, str] = {}

    def skip(key: str, error: DataError) -> None:
        skipped[key] = str(error)

    with open_writer(target, compression=form if form in COMPRESSION else None) as writer:
        for key, array in read_entries(source, skip if "p" in Specifier.parse(source).flags else None):
            dtype = _FLOATS.get(form, array.dtype)
            try:
                writer.write(key, select(array, rows, columns).astype(dtype, copy=False))
            except DataError as error:
                raise DataError(f"{key}: {error}") from error
        if skipped:
            name = Specifier.parse(target).ark or "-"
            listing = Path(("copy-archive" if name == "-" or name.startswith("|") else name) + ".skipped")
            report_skips(listing, skipped, len(writer.index) + len(skipped), max_bad)
    return len(writer.index)
