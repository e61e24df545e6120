"""Kaldi's files of one object: a vector (mean.vec), a matrix (transform.mat) or a PLDA model."""

import re
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.errors import DataError, SubtoolsError
from subtools.files.atomic import atomic_write
from subtools.files.guard import note_input
from subtools.kaldi.archives import read_entry
from subtools.kaldi.nnet3 import Cursor
from subtools.kaldi.streams import file_location
from subtools.kaldi.writer import encode

_BINARY = b"\0B"


def read_object(path: Path, ndim: int) -> Array:
    """A vector or a matrix, binary or text, in float64."""
    array = read_entry(file_location(path)).astype(np.float64)
    if array.ndim != ndim or not array.size or not np.isfinite(array).all():
        raise SubtoolsError(f"{path} should hold one finite {'vector' if ndim == 1 else 'matrix'}")
    return array


def write_object(path: Path, array: Array) -> None:
    with atomic_write(path, binary=True) as stream:
        stream.write(encode(np.ascontiguousarray(array)))


def read_plda(path: Path) -> tuple[Array, Array, Array]:
    """(mean, transform, psi), from the binary or the text form."""
    note_input(path)
    data = path.read_bytes()
    if not (header := re.match(rb"(\0B|\xef\xbb\xbf)?\s*<Plda> ", data)):
        raise SubtoolsError(f"{path} is not a Kaldi PLDA model: it does not start with <Plda>")
    cursor = Cursor(data, header.end())
    try:
        mean, transform, psi = parts = [cursor.array().astype(np.float64) for _ in range(3)]
        end = cursor.tag()
    except DataError as error:
        raise SubtoolsError(f"{path} is damaged: {error}") from error
    fits = mean.ndim == 1 and psi.shape == mean.shape and transform.shape == 2 * mean.shape and (psi >= 0).all()
    if not fits or end != "/Plda" or not all(np.isfinite(part).all() for part in parts):
        raise SubtoolsError(f"{path} is damaged: its mean, transform and psi do not make a PLDA model")
    return mean, transform, psi


def write_plda(path: Path, mean: Array, transform: Array, psi: Array) -> None:
    parts = (encode(np.ascontiguousarray(part, np.float64)).removeprefix(_BINARY) for part in (mean, transform, psi))
    with atomic_write(path, binary=True) as stream:
        stream.write(b"".join([_BINARY, b"<Plda> ", *parts, b"</Plda> "]))
