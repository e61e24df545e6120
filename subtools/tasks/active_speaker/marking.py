"""Who is speaking in a user's own video: its faces' tracks with their scores, and a copy that shows them."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tqdm import tqdm

from subtools.arrays import Array
from subtools.audio.containers import open_container
from subtools.corpora.corpus import safe_id
from subtools.errors import SubtoolsError
from subtools.files.atomic import atomic_write
from subtools.files.guard import check_directory, protect
from subtools.files.records import read_json
from subtools.inference.workers import ModelUse
from subtools.nnet.tf32 import exact_float32
from subtools.tasks.active_speaker.annotations import AUDIBLE, SILENT, Track, write_tracks
from subtools.tasks.active_speaker.detection import window_scores
from subtools.tasks.active_speaker.egs import FACES, grey_face, windows
from subtools.tasks.active_speaker.examples import BaseTracks, hundredths
from subtools.tasks.active_speaker.experiment import Experiment
from subtools.tasks.active_speaker.model import LoCoNet
from subtools.tasks.active_speaker.tracking import FPS, FaceFinder, find_tracks
from subtools.tasks.active_speaker.videos import RATE, Soundtrack, cropped, nearest_frames, sound_lag, start_of

log = logging.getLogger(__name__)

# Left, top, right and bottom, as shares of a found face. The mouth is where the fixed box of grid.py lies in it.
PARTS = {"face": (0, 0, 1, 1), "mouth": (0.24, 0.57, 0.83, 1.16)}
_SPEAKING, _SILENT = "#2ee65a", "#d0d0d0"


def mark_speakers(
    use: ModelUse, video: Path, out: Path, *, threshold: float, least_face: float, part: str | None
) -> dict[str, Track]:
    """Write out/<name>.speakers.csv and <name>.speakers.mp4. Returns the tracks, labelled by the `threshold`."""
    experiment, config = use.experiment(Experiment), use.model / "config"
    model = use.loaded(LoCoNet(experiment.model))
    check_directory(out, names=())
    part = part or read_json(config / FACES, format_version=1).get("part", "face")
    name, find = safe_id(video.stem).lstrip(".")[:100] or "video", FaceFinder(least_face)
    with _opened(video) as film, Soundtrack(str(video), sound_lag(film)) as sound:
        tracks = find_tracks(_pictures(film, "finding faces", sound.end), name, find)  # later ones cannot be scored
        if not tracks:
            raise SubtoolsError(
                f"found no face in {video}. A face must look at the camera; for small ones, lower --min-face"
            )
        with _opened(video) as again, exact_float32():
            found = _FoundTracks(tracks, np.array(PARTS[part]), sound, experiment)
            scores = found.scores(model, _pictures(again, "scoring", sound.end), use.batch_size)
        for warning in sound.warnings():
            log.warning("%s", warning.removeprefix("warning: "))
    for key, track in tracks.items():
        track.scores, track.labels = scores[key], np.where(scores[key] >= threshold, AUDIBLE, SILENT)
    protect(table := out / f"{name}.speakers.csv")
    write_tracks(table, tracks)
    _write_video(video, tracks, out / f"{name}.speakers.mp4")
    return tracks


@contextmanager
def _opened(video: Path) -> Iterator[Any]:
    if not video.is_file():
        raise SubtoolsError(f"{video} is not a file; give one video")
    try:
        with open(video, "rb") as file, open_container(file) as film:
            if not (film.streams.video and film.streams.audio):
                raise SubtoolsError(f"{video} must have both pictures and sound")
            yield film
    except av.FFmpegError as error:
        raise SubtoolsError(f"{video} is damaged, or is no video ({error.strerror})") from error


def _pictures(film: Any, work: str, end: float = np.inf) -> Iterator[Image.Image]:
    """The film at FPS, whatever its own rate, up to the second `end`."""
    times = takewhile(lambda time: time < end, (frame / FPS for frame in count()))
    total = film.duration and round(film.duration / av.time_base * FPS)
    pictures = nearest_frames(film, times, overshoot=0.5 / FPS)
    return iter(tqdm(pictures, work, total, leave=False, unit="frame", disable=None))


def _by_frame(tracks: Mapping[str, Track]) -> dict[int, list[tuple[str, int]]]:
    """For each frame of the film, the tracks that it shows, each with its row."""
    shown: dict[int, list[tuple[str, int]]] = {}
    for key, track in tracks.items():
        for row, time in enumerate(track.times.tolist()):
            shown.setdefault(round(time * FPS), []).append((key, row))
    return shown


class _FoundTracks(BaseTracks):
    """The tracks of a film that is being read. Only the latest window's faces are kept, however long it is."""

    def __init__(self, tracks: Mapping[str, Track], part: Array, sound: Soundtrack, experiment: Experiment) -> None:
        videos = {key: track.video for key, track in tracks.items()}
        times = {key: hundredths(track.times) for key, track in tracks.items()}
        super().__init__(experiment, videos, times, dict.fromkeys(tracks, FPS))
        self._tracks, self._part, self._soundtrack = tracks, part, sound
        self._latest: deque[dict[tuple[str, int], Array]] = deque(maxlen=experiment.egs.clip_length)

    def scores(self, model: LoCoNet, pictures: Iterable[Image.Image], batch_size: int) -> dict[str, Array]:
        """Each track's scores. A window is scored when its last picture has come."""
        shown, length = _by_frame(self._tracks), self._experiment.egs.clip_length
        endings = {(key, span[-1]): span for key in self.times for span in windows(len(self.times[key]), length)}
        scores = {key: np.zeros(len(times), np.float32) for key, times in self.times.items()}
        for frame, picture in enumerate(pictures):
            self._latest.append({(key, row): self._cut(picture, key, row) for key, row in shown.get(frame, ())})
            ended = [(key, endings[key, row]) for key, row in self._latest[-1] if (key, row) in endings]
            for first in range(0, len(ended), batch_size):
                batch = ended[first : first + batch_size]
                results = window_scores(model, [self.window(key, span) for key, span in batch])
                for (key, span), heads in zip(batch, results, strict=True):
                    scores[key][span] = heads[:, 0]
        return scores

    def _cut(self, picture: Image.Image, key: str, row: int) -> Array:
        corner, opposite = self._tracks[key].boxes[row].reshape(2, 2)
        box = corner + self._part.reshape(2, 2) * (opposite - corner)
        return grey_face(cropped(picture, box.ravel()), self._experiment.faces)

    def _faces(self, key: str, rows: Array) -> tuple[Array, Array]:
        kept = {place: face for faces in self._latest for place, face in faces.items()}
        return np.stack([kept[key, row] for row in rows]), self._tracks[key].labels[rows]

    def _sound(self, key: str, start: float, length: int) -> Array:
        track = self._tracks[key]
        start += track.times[0]
        end = min(start + length / RATE + 1 / FPS, track.end)  # with a frame to spare, as resampling rounds the length
        return self._soundtrack.between(start, end)[:length].astype(np.float32)


def _write_video(video: Path, tracks: Mapping[str, Track], path: Path) -> None:
    """Write the film at FPS with its sound, and with each face's box, number and score."""
    shown = _by_frame(tracks)
    protect(path)
    with atomic_write(path, binary=True) as stream, av.open(stream, "w", format="mp4") as copy:
        pictures = copy.add_stream("libx264", rate=FPS, options={"preset": "veryfast"})
        sound = copy.add_stream("aac", rate=48000)
        with _opened(video) as film:
            for frame, picture in enumerate(_pictures(film, "drawing")):
                if not frame:  # H.264 needs even sides
                    pictures.width, pictures.height = picture.width // 2 * 2, picture.height // 2 * 2
                for key, row in shown.get(frame, ()):
                    _draw(picture, key.rpartition(":")[2], tracks[key], row)
                copy.mux(pictures.encode(av.VideoFrame.from_image(picture)))
            copy.mux(pictures.encode(None))
        with _opened(video) as film:
            for samples in film.decode(audio=0):
                if samples.pts is not None:
                    samples.pts -= round(start_of(film) / samples.time_base)
                copy.mux(sound.encode(samples))
            copy.mux(sound.encode(None))


def _draw(picture: Image.Image, number: str, track: Track, row: int) -> None:
    assert track.scores is not None
    pen, unit = ImageDraw.Draw(picture), max(1, min(picture.size) // 240)
    left, top, right, bottom = (track.boxes[row] * (picture.size * 2)).tolist()
    colour, width = (_SPEAKING, 3 * unit) if track.labels[row] == AUDIBLE else (_SILENT, unit)
    pen.rectangle((left, top, right, bottom), outline=colour, width=width)
    text, font = f"{number}: {track.scores[row]:.2f}", ImageFont.load_default(14 * unit)
    pen.text((left, max(top - 18 * unit, 0)), text, colour, font, stroke_width=unit, stroke_fill="black")
