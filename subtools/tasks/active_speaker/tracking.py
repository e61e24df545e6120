"""Finding the faces of a video with OpenCV's cascade, and joining them into tracks."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.optimize import linear_sum_assignment

from subtools.arrays import Array
from subtools.system.installation import require
from subtools.tasks.active_speaker.annotations import Track

FPS = 25
_STEP = 3  # frames from one search for faces to the next
_LONGEST_GAP = 15  # frames in which a track's face may go unseen
_LEAST_SIGHTINGS = 3  # fewer are mostly false
_LEAST_OVERLAP = 0.3  # of a face with its last box
_LEAST_PIXELS = 28  # the side to which the smallest face is scaled
_CUT = 30  # grey levels by which a new shot's thumbnail differs, on average


class FaceFinder:
    """Gives the boxes [faces, 4] of a picture's frontal faces, from 0 to 1. `least` is a share of its shorter side."""

    def __init__(self, least: float) -> None:
        require("finding faces", "cv2")
        import cv2.data

        file = Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")
        self._cascade, self._least = cv2.CascadeClassifier(str(file)), least

    def __call__(self, picture: Image.Image) -> Array:
        scale = min(1, _LEAST_PIXELS / (self._least * min(picture.size)))
        size = round(picture.width * scale), round(picture.height * scale)
        side = round(self._least * min(size))
        grey = np.asarray(picture.convert("L").resize(size, Image.Resampling.BILINEAR))
        found = np.reshape(self._cascade.detectMultiScale(grey, 1.1, 4, minSize=(side, side)), (-1, 4))
        return np.hstack([found[:, :2], found[:, :2] + found[:, 2:]]) / (size * 2)


@dataclass
class _Sightings:
    frames: list[int] = field(default_factory=list)
    boxes: list[Array] = field(default_factory=list)


def find_tracks(pictures: Iterable[Image.Image], video: str, find: FaceFinder) -> dict[str, Track]:
    """The tracks `<video>:1`, `<video>:2`, ... in pictures at FPS, in the order in which they appear from the left."""
    faces: list[_Sightings] = []
    active: list[_Sightings] = []
    before, count = None, 0
    for frame, picture in enumerate(pictures):
        count = frame + 1
        if frame % _STEP:
            continue
        thumbnail = np.asarray(picture.resize((16, 16), Image.Resampling.BOX), float)
        is_cut = before is not None and np.abs(thumbnail - before).mean() > _CUT
        before, active = thumbnail, [] if is_cut else [one for one in active if frame - one.frames[-1] <= _LONGEST_GAP]
        boxes = find(picture)
        boxes = boxes[boxes[:, 0].argsort()]
        shares = _overlaps(boxes, np.reshape([one.boxes[-1] for one in active], (-1, 4)))
        pairs = zip(*linear_sum_assignment(shares, maximize=True), strict=True)
        owners = {row: active[column] for row, column in pairs if shares[row, column] >= _LEAST_OVERLAP}
        for row, box in enumerate(boxes):
            if row not in owners:
                owners[row] = _Sightings()
                faces.append(owners[row])
                active.append(owners[row])
            owners[row].frames.append(frame)
            owners[row].boxes.append(box)
    kept = (one for one in faces if len(one.frames) >= _LEAST_SIGHTINGS)
    return {f"{video}:{number}": _track(one, video, count) for number, one in enumerate(kept, 1)}


def _overlaps(first: Array, second: Array) -> Array:
    """Intersection over union, for each pair of boxes."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = sides.clip(0).prod(2)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (first, second)]
    return shared / (areas[0][:, None] + areas[1] - shared)


def _track(sightings: _Sightings, video: str, count: int) -> Track:
    """A box for every frame. They are smoothed, or the detector's jitter would look like a moving mouth."""
    frames = np.arange(sightings.frames[0], min(sightings.frames[-1] + _STEP, count))
    seen = median_filter(np.array(sightings.boxes), (5, 1), mode="reflect")
    boxes = np.stack([np.interp(frames, sightings.frames, corner) for corner in seen.T], 1)
    boxes = gaussian_filter1d(boxes, FPS / 4, axis=0, mode="nearest").round(4)
    return Track(video, frames / FPS, boxes, np.zeros(len(frames), np.int8))
