"""Stages 0 to 2: each track's faces as one matrix, the filter, and the windows that cover the tracks."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, ClipTable
from subtools.egs.record import new_egs
from subtools.errors import DataError, counted
from subtools.files import absolute, digest, file_digest
from subtools.files.records import write_json
from subtools.jobs.named_files import named_files_digest
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import FEATURE_FILES, DataDir, install_tables, new_data_dir
from subtools.kaldi.dataops import copy_tables
from subtools.kaldi.tables import write_rows
from subtools.settings import recorded
from subtools.tasks.active_speaker.annotations import COMPOSED, TRUTH
from subtools.tasks.active_speaker.experiment import Experiment, FaceSettings

log = logging.getLogger(__name__)

FACES = "faces.json"  # in config/: the size of the pictures, and the part of a face that they show
_PREPARE = "make the directory with `subtools prepare-faces`"
_PACK = "run `subtools pack-faces` on the directory"


def grey_face(picture: Image.Image, settings: FaceSettings) -> Array:
    """The picture of a face as the model takes it: grey levels [size, size], stretched to that square."""
    grey, size = picture.convert("L"), (settings.size, settings.size)
    if settings.antialias:
        return np.asarray(grey.resize(size, Image.Resampling.BILINEAR))
    # OpenCV's resize. In floats, as Pillow would round down.
    sampled = grey.convert("F").transform(size, Image.Transform.EXTENT, (0, 0, *grey.size), Image.Resampling.BILINEAR)
    return np.rint(np.asarray(sampled)).astype(np.uint8)


class PackWorker(Worker):
    """One job of `pack_faces`. It reads a track's JPEG files, and checks that its sound can be read."""

    name = "pack-faces"
    compression = "CM3"  # a byte for each pixel, within half a grey level

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        whole, self._settings = DataDir(Path(params["data"])), FaceSettings(**params["faces"])
        self._folders, self._times = whole.table("utt2faces"), whole.table("utt2times")
        self._clips, self._reader = ClipTable(data), AudioReader()

    def __call__(self, key: str) -> Outputs:
        self._reader.verify(self._clips[key])
        faces = []
        for time in self._times[key].split():
            path = Path(self._folders[key], f"{time}.jpg")
            try:
                with Image.open(path) as picture:
                    faces.append(grey_face(picture, self._settings))
            except (OSError, Image.DecompressionBombError) as error:
                raise DataError(f"the face {path} is {'damaged' if path.exists() else 'missing'}") from error
        pixels = np.stack(faces).reshape(len(faces), -1).astype(np.float32)
        return {"feats.scp": pixels, "utt2num_frames": str(len(faces))}


def pack_faces(data: DataDir, settings: FaceSettings, jobs: JobOptions) -> int:
    """Write feats.scp, with a row of size * size grey pixels for each face. Returns the tracks done."""
    data.require("utt2faces", _PREPARE)
    marks = [file_digest(data.path / name) for name in ("utt2faces", "utt2times")]
    marks.append(named_files_digest([data.path / "utt2faces"]))  # so that no finished job is kept for a changed JPEG
    params = {"data": str(absolute(data.path)), "faces": recorded(settings), "content": marks}
    with map_utterances(PackWorker, params, data, data.path, jobs, from_audio=True) as result:
        install_tables(result.tables, data.path, remove=FEATURE_FILES)
    return len(result.done)


def filter_tracks(data: DataDir, out: Path, least: int) -> int:
    """Copy the tracks that were packed and have at least `least` frames. Returns their number."""
    data.require("feats.scp", _PACK)
    frames = data.numbers("utt2num_frames")
    kept = [key for key in data.utterances if frames.get(key, 0) >= least]
    if dropped := len(data.utterances) - len(kept):
        log.info("left out %s, unreadable or shorter than egs.min_frames", counted(dropped, "track"))
    _copy(data, out, kept)
    return len(kept)


def _copy(data: DataDir, out: Path, keys: list[str]) -> None:
    if not keys:
        raise DataError(f"no track of {data.path} is left")
    with new_data_dir(out, data.path) as target:
        copy_tables(data, {target: keys}, leave_out=[TRUTH])


def windows(frames: int, most: int) -> list[range]:
    """Cut a track's frames into equal stretches of at most `most`."""
    count = math.ceil(frames / most)
    return [range(part * frames // count, (part + 1) * frames // count) for part in range(count)]


def make_egs(train: DataDir, valid: DataDir | None, out: Path, experiment: Experiment) -> dict[str, int]:
    """Write each part's tables and its <part>.windows. Returns the number of windows in each part."""
    parts = {"train": train, "valid": valid} if valid else {"train": train}
    counts, marks = {}, []
    with new_egs(out, experiment.task) as record:
        for name, data in parts.items():
            data.require("feats.scp", _PACK)
            frames = data.numbers("utt2num_frames")
            keys = [key for key in data.utterances if key in frames]
            _copy(data, out / name, keys)
            spans = [(key, span) for key in keys for span in windows(int(frames[key]), experiment.egs.clip_length)]
            write_rows(out / f"{name}.windows", ((key, f"{span.start} {span.stop}") for key, span in spans))
            marks += [file_digest(path) for path in (out / f"{name}.windows", out / name / "utt2labels")]
            counts[name] = len(spans)
        part = {"part": "mouth"} if train.has(COMPOSED) else {}  # by default, the whole face
        write_json(out / "config" / FACES, {"format_version": 1, **recorded(experiment.faces), **part})
        record |= {"content": digest(marks), "examples": counts, "from_audio": True}
    return counts
