"""Kaldi's archives in the Python API."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subtools.arrays import as_array
from subtools.errors import SubtoolsError
from subtools.kaldi.archives import read_entries
from subtools.kaldi.writer import open_writer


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
