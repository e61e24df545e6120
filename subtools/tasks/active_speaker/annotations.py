"""AVA's CSV files, as annotations and as predictions, and the indexes made of them."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError, excerpt, suggestion
from subtools.files.atomic import atomic_write, write_text
from subtools.files.sheets import parse_number, read_sheet
from subtools.files.text import read_lines

COLUMNS = ("video_id", "frame_timestamp", *(f"entity_box_{c}" for c in ("x1", "y1", "x2", "y2")), "label", "entity_id")
LABELS = ("NOT_SPEAKING", "SPEAKING_AUDIBLE", "SPEAKING_NOT_AUDIBLE")
SILENT, AUDIBLE, INAUDIBLE = range(3)
TRUTH, PREDICTIONS = "truth.csv", "predictions.csv"
COMPOSED = "composed"  # marks a data directory whose scenes were put together from GRID
_NUMBERS = {name: at for at, name in enumerate(LABELS)} | {"SPEAKING_AND_AUDIBLE": 1, "SPEAKING_BUT_NOT_AUDIBLE": 2}
_ID = re.compile(r"[\w+-][\w.:+-]{0,199}")  # it names files


@dataclass
class Track:
    """One face through time, with a row in each array for each frame. AVA calls it an entity."""

    video: str
    times: Array  # seconds
    boxes: Array  # [frames, 4]: left, top, right and bottom, from 0 to 1
    labels: Array
    scores: Array | None = None

    @property
    def audible(self) -> list[int]:
        """1 for each frame in which the face is audibly speaking, and 0 for the others."""
        return (self.labels == AUDIBLE).astype(int).tolist()

    @property
    def fps(self) -> float:
        return float((len(self.times) - 1) / np.ptp(self.times)) if len(self.times) > 1 else 25.0

    @property
    def end(self) -> float:
        """The second at which its last frame is over."""
        return float(self.times[-1] + 1 / self.fps)


def stamp(time: float) -> str:
    """A time as it names a frame, in file names and in utt2times."""
    return f"{time:.2f}"


def read_tracks(paths: Iterable[Path], *, scored: bool = False) -> dict[str, Track]:
    """Read CSV files into a track for each entity. `scored` files are predictions, with a column `score`."""
    rows: dict[str, list[float]] = {}
    videos: dict[str, str] = {}
    origins: dict[str, Path] = {}
    for path in paths:
        for number, cells in _rows(path, (*COLUMNS, "score") if scored else COLUMNS):
            try:
                video, entity, values = _parse(cells)
                if videos.setdefault(entity, video) != video:
                    raise ValueError(f"the entity {entity} is also in the video {videos[entity]}")
            except ValueError as error:
                raise SubtoolsError(f"{path}:{number}: {error}") from None
            rows.setdefault(entity, []).extend(values)  # one flat list, as AVA has millions of rows
            origins[entity] = path
    tracks = {}
    for entity in sorted(rows):
        table = np.reshape(rows.pop(entity), (-1, 7 if scored else 6))
        table = table[table[:, 0].argsort()]
        times, boxes, labels = table[:, 0], table[:, 1:5], table[:, 5].astype(np.int8)
        names = [stamp(time) for time in times]
        if twice := [name for name, following in pairwise(names) if name == following]:
            raise SubtoolsError(f"{origins[entity]}: the entity {entity} has two rows at {twice[0]} s")
        tracks[entity] = Track(videos[entity], times, boxes, labels, table[:, 6] if scored else None)
    return tracks


def _rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and its cells in the order of `columns`. A file without a header must be in that order."""
    rows, places = read_sheet(path), list(range(len(columns)))
    if (first := next(rows, None)) is None:
        raise SubtoolsError(f"{path} is empty")
    header = [cell.lower().replace(" ", "_") for cell in first[1]]
    if "video_id" in header:
        if absent := [name for name in columns if name not in header]:
            raise SubtoolsError(f"{path} has no column {absent[0]}")
        places = [header.index(name) for name in columns]
    else:
        rows = chain([first], rows)
    for number, cells in rows:
        if len(cells) <= max(places):
            raise SubtoolsError(f"{path}:{number}: expected {','.join(columns)}, and found {excerpt(','.join(cells))}")
        yield number, [cells[at] for at in places]


def _parse(cells: list[str]) -> tuple[str, str, list[float]]:
    """A row's video, its entity, and its numbers: the time, four corners, the label and perhaps a score."""
    video, label, entity = cells[0], cells[6], cells[7]
    for name in (video, entity):
        if not _ID.fullmatch(name):
            raise ValueError(f"{excerpt(name)} cannot be an id, which has letters, digits and _ . : + -")
    if label.upper() not in _NUMBERS:
        raise ValueError(f"unknown label {excerpt(label)}; {suggestion(label.upper(), LABELS)}")
    try:
        time, left, top, right, bottom, *score = numbers = [parse_number(cell) for cell in (*cells[1:6], *cells[8:])]
    except ValueError:
        raise ValueError(f"a time, corner or score is no number, in {excerpt(','.join(cells), 120)}") from None
    if not math.isfinite(sum(numbers)) or time < 0:
        raise ValueError("a time is negative, or a number is not finite")
    if not (-0.1 <= left <= right <= 1.1 and -0.1 <= top <= bottom <= 1.1):
        raise ValueError("the box must be left, top, right and bottom, as shares of the frame from 0 to 1")
    return video, entity, [time, left, top, right, bottom, _NUMBERS[label.upper()], *score]


def write_tracks(path: Path, tracks: Mapping[str, Track], *, prepared: bool = False) -> None:
    """Write a CSV in the official format, with any scores, or with `prepared` as that layout's <split>_orig.csv."""
    with atomic_write(path) as stream:
        writer = csv.writer(stream, lineterminator="\n")
        if prepared:
            writer.writerow([*COLUMNS, "label_id", "instance_id"])
        for entity, track in tracks.items():
            columns = track.times.tolist(), track.boxes.tolist(), track.labels.tolist()
            for at, (time, box, label) in enumerate(zip(*columns, strict=True)):
                row = [track.video, time, *box, LABELS[label], entity]
                if prepared:
                    row += [label, entity]
                elif track.scores is not None:
                    row.append(f"{track.scores[at]:.9g}")
                writer.writerow(row)


def write_loader(path: Path, tracks: Mapping[str, Track]) -> None:
    """Write the prepared layout's <split>_loader.csv: entity, frames, frame rate, labels and a running number."""
    with atomic_write(path) as stream:
        for at, (entity, track) in enumerate(tracks.items()):
            stream.write(f"{entity}\t{len(track.labels)}\t{track.fps:.6g}\t{track.audible}\t{at}\n")


def read_loader(path: Path, tracks: Mapping[str, Track]) -> dict[str, float]:
    """Read each entity's frame rate from <split>_loader.csv. The rest of its line must agree with `tracks`."""
    rates = {}
    for number, line in read_lines(path):
        match = re.match(r'(\S+)\t(\d+)\t(\d+\.?\d*)\t"?\[([\d., ]*)\]', line)
        if not match or not float(match[3]):
            raise SubtoolsError(f"{path}:{number}: expected entity, frames, fps and [labels], with tabs between")
        entity, frames, fps, labels = match.groups()
        if entity not in tracks or not int(frames) == len(labels.split(",")) == len(tracks[entity].times):
            raise SubtoolsError(f"{path}:{number}: {entity} has other frames here than in the annotations")
        rates[entity] = float(fps)
    return rates


def write_indexes(folder: Path, split: str, tracks: Mapping[str, Track]) -> None:
    """Write <split>_entity.json, as {video: {entity: {time: 0 or 1}}}, and _ts.json, as {video: {time: entities}}."""
    by_entity: dict[str, dict[str, dict[str, int]]] = {}
    by_time: dict[str, dict[str, list[str]]] = {}
    for entity, track in tracks.items():
        labels = dict(zip(map(str, track.times.tolist()), track.audible, strict=True))
        by_entity.setdefault(track.video, {})[entity] = labels
        for time in labels:
            by_time.setdefault(track.video, {}).setdefault(time, []).append(entity)
    write_text(folder / f"{split}_entity.json", json.dumps(by_entity))
    write_text(folder / f"{split}_ts.json", json.dumps(by_time))
