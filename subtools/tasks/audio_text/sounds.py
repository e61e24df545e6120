"""A clip's samples, mixed to one channel at one rate, from a data directory, an HDF5 file or a shard."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip, ClipTable
from subtools.egs.shards import Sample
from subtools.errors import DataError
from subtools.kaldi.datadir import DataDir

HDF5 = "utt2hdf5"  # `row path`, in place of wav.scp
_HDF5_RATE = 32000  # of AudioSet's packs, unless a file has the attribute sample_rate


class Sound(NamedTuple):
    name: str  # of its file
    samples: Array  # int16
    original_rate: int


def _read(reader: AudioReader, clip: Clip) -> Sound:
    samples = reader.read_mixed(clip)
    if not len(samples):
        raise DataError(f"{clip.location}: it has no samples")
    rounded = (np.clip(samples / np.float32(32768), -1, 1) * 32767).astype(np.int16)
    return Sound(clip.location, rounded, reader.recording(clip.location).rate)


def sound_of(sample: Sample, rate: int) -> Sound:
    """Decode the audio of a shard's sample."""
    name, data = sample.audio_file()
    with AudioReader(rate) as reader:
        reader.hold(name, data)
        return _read(reader, Clip(name))


def sound_in(path: Path, rate: int) -> Sound:
    """Decode a file, whatever its name looks like."""
    with AudioReader(rate) as reader:
        reader.hold_file(str(path))
        return _read(reader, Clip(str(path)))


@contextmanager
def open_hdf5(path: str) -> Iterator[Any]:
    """Open an HDF5 file. What goes wrong while it is read becomes a DataError that names it."""
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, IndexError, ValueError) as error:
        reason = str(error).strip("'")  # a KeyError quotes its message
        raise DataError(f"{path}: {reason[:200]}") from error


class Sounds:
    """Reads the clips of a data directory, as `sounds[key]`. With no `rate`, each keeps its own."""

    def __init__(self, data: DataDir, rate: int | None) -> None:
        self._rows, self._rate = data.table(HDF5), rate
        self._clips = None if self._rows else ClipTable(data)

    def __getitem__(self, key: str) -> Sound:
        with AudioReader(self._rate) as reader:
            if self._clips:
                return _read(reader, self._clips[key])
            row, _, path = self._rows.get(key, "").partition(" ")
            with open_hdf5(path) as file:
                samples, rate = file["waveform"][int(row)], int(file.attrs.get("sample_rate", _HDF5_RATE))
            if samples.dtype != np.int16 or samples.ndim != 1:
                raise DataError(f"{path}: `waveform` must have a row of int16 for each clip")
            name = f"{path}[{row}]"
            reader.hold_samples(name, samples[:, None] / np.float32(32767), rate)
            return _read(reader, Clip(name))
