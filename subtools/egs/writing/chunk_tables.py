"""Writing train.egs.csv and valid.egs.csv, which have a row for each chunk."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import Clip, ClipTable
from subtools.egs.table import quoted
from subtools.egs.writing import chunks
from subtools.egs.writing.filtering import Lengths
from subtools.errors import SubtoolsError
from subtools.features.frontend import Frontend
from subtools.files.atomic import atomic_write
from subtools.kaldi.archives import entry_shape
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.streams import absolute_location

# From an utterance's id and length: its quoted path, the position of its start, and the columns that end its rows.
RowCells = Callable[[str, int], tuple[str, int, str]]


def feature_cells(data: DataDir, frontend: Frontend, keys: list[str], frames: Array) -> tuple[RowCells, int]:
    """The table cells for chunks of stored features, and the features' width."""
    locations = data.table("feats.scp")
    # A sample is enough to catch a mixture of feature types, stale lengths, or an archive that has gone.
    dim = frontend.dim if frontend.takes_audio else entry_shape(locations[keys[0]])[-1]
    for at in range(0, len(keys), max(1, len(keys) // 100)):
        if (shape := entry_shape(locations[keys[at]])) != (frames[at], dim):
            raise SubtoolsError(
                f"{keys[at]} has features of the shape {shape}, where {data.path} promises ({frames[at]}, {dim}); "
                "run `subtools fix-data --read-archives true` on it"
            )
    return lambda key, _: (quoted(absolute_location(locations[key])), 0, ""), dim


def audio_cells(data: DataDir, frontend: Frontend, decoded: Mapping[str, str]) -> tuple[RowCells, int]:
    """The table cells for chunks of audio, and the width of the features that the loader will compute.

    `decoded` has the locations of utterances that are to be read from copies.
    """
    clips, rate = ClipTable(data, frontend.channel), frontend.rate

    def cells(key: str, length: int) -> tuple[str, int, str]:
        clip = clips[key]
        if clip.end is not None and length / rate > clip.end - clip.start + 0.05:
            raise SubtoolsError(
                f"{data.path / 'utt2dur'} is longer than the segment {key}; run compute-durations again"
            )
        if key in decoded:
            clip = Clip(decoded[key])
        first = round(clip.start * rate)
        return quoted(absolute_location(clip.location)), first, f" {clip.channel or 0} {first} {first + length - 1}"

    return cells, frontend.dim


def write_chunk_table(
    path: Path,
    header: tuple[str, ...],
    part: chunks.Chunks,
    keys: list[str],
    labels: Array,
    lengths: Lengths,
    cells: RowCells,
) -> None:
    last, seconds = lengths.chunk - 1, f"{lengths.chunk * lengths.unit_seconds:.2f}"
    utterances, firsts = np.unique(part.utterance, return_index=True)
    with atomic_write(path) as stream:
        stream.write(" ".join(header) + "\n")
        for at, first, stop in zip(utterances.tolist(), firsts.tolist(), [*firsts[1:].tolist(), None], strict=True):
            key = keys[at]
            location, origin, tail = cells(key, int(lengths.values[at]))
            tail = f"{labels[at]} {seconds}{tail}\n"
            for number, start in enumerate(part.start[first:stop].tolist()):
                stream.write(f"{quoted(f'{key}-{number}')} {location} {origin + start} {origin + start + last} {tail}")
