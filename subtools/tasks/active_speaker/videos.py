"""Cutting the faces and the sound of each annotated track out of its film."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import av
import numpy as np
import soundfile
from PIL import Image

from subtools.arrays import Array
from subtools.audio.containers import open_container
from subtools.audio.reader import AudioReader, Clip
from subtools.errors import DataError
from subtools.files.atomic import atomic_write
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import DataDir
from subtools.tasks.active_speaker.annotations import Track, read_tracks, stamp

RATE = 16000
VIDEO_SUFFIXES = (".mp4", ".mkv", ".webm", ".avi", ".mov", ".mpg", ".mpeg", ".m4v", ".ts", ".mts", ".wmv", ".flv")
_OVERSHOOT = 0.2  # seconds that an annotation may lie past the last frame


class CutWorker(Worker):
    """The job that cuts one film at a time into a JPEG for each face and a WAV for each track.

    Its parameters name folders: `annotations`, with a CSV file for each film, and the outputs `faces` and `sounds`.
    """

    name = "prepare-faces"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        self._files, self._params = data.table("wav.scp"), params

    def __call__(self, key: str) -> Outputs:
        params, path = self._params, self._files[key]
        if not Path(path).is_file():
            raise DataError(f"its video is missing: there is no {path} with an ending such as .mp4 or .mkv")
        tracks = read_tracks([Path(params["annotations"], f"{key}.csv")])
        try:
            with open(path, "rb") as file, open_container(file) as film:
                if not (film.streams.video and film.streams.audio):
                    raise DataError(f"{path} must have both pictures and sound")
                lag = sound_lag(film)
                _cut_faces(film, tracks, Path(params["faces"], key))
        except av.FFmpegError as error:
            raise DataError(f"{path} is damaged, or is no video ({error.strerror})") from error
        with Soundtrack(path, lag) as sound:
            _cut_sounds(sound, tracks, Path(params["sounds"], key))
            self.notes.update(sound.warnings())
        return {"cut": str(len(tracks))}


def _cut_faces(film: Any, tracks: dict[str, Track], folder: Path) -> None:
    wanted: dict[float, list[tuple[str, Any]]] = {}
    for entity, track in tracks.items():
        (folder / entity).mkdir(parents=True, exist_ok=True)
        for time, box in zip(track.times.tolist(), track.boxes, strict=True):
            wanted.setdefault(time, []).append((entity, box))
    times = sorted(wanted)
    if times[0] > 10:  # AVA's annotations start at the 15th minute
        film.seek(int((start_of(film) + times[0] - 5) * av.time_base))
    for time, picture in zip_longest(times, nearest_frames(film, times, _OVERSHOOT)):
        if picture is None:
            raise DataError(f"the video ends before the annotation at {time:g} s; it may be cut short")
        for entity, box in wanted[time]:
            cropped(picture, box).save(folder / entity / f"{stamp(time)}.jpg", quality=95)


def cropped(picture: Image.Image, box: Array) -> Image.Image:
    """What the picture has inside a box, whose corners are shares of its sides. That is a pixel at least."""
    left, top, right, bottom = np.rint(box.clip(0, 1) * (picture.size * 2)).astype(int).tolist()
    return picture.crop((left, top, max(right, left + 1), max(bottom, top + 1)))


def start_of(source: Any) -> float:
    """The first time stamp of a film or of one of its streams, in seconds."""
    return float((source.start_time or 0) * (getattr(source, "time_base", 1 / av.time_base) or 0))


def nearest_frames(film: Any, times: Iterable[float], overshoot: float) -> Iterator[Image.Image]:
    """The picture nearest to each of the rising times, until one lies `overshoot` seconds past the last frame."""
    frames, origin = (frame for frame in film.decode(video=0) if frame.time is not None), start_of(film)
    current, following = next(frames, None), next(frames, None)
    for time in times:
        while following is not None and current is not None and origin + time > (current.time + following.time) / 2:
            current, following = following, next(frames, None)
        if current is None or (following is None and origin + time > current.time + overshoot):
            return
        yield current.to_image().rotate(current.rotation, expand=True)  # a phone stores its pictures on their side


def sound_lag(film: Any) -> float:
    """The seconds by which a film's sound starts after the film."""
    return start_of(film.streams.audio[0]) - start_of(film)


class Soundtrack(AudioReader):
    """A film's sound by the film's own clock, mixed to one channel of 16 bits. `lag` is its `sound_lag`."""

    def __init__(self, path: str, lag: float) -> None:
        super().__init__(RATE)
        self.hold_file(path)
        self._path, self._lag = path, 0 if self.recording(path).starts_late else lag  # then silence fills the lag
        self.end = self._lag + self.seconds(Clip(path))

    def between(self, start: float, end: float) -> Array:
        start, end = start - self._lag, end - self._lag
        samples = self.read_mixed(Clip(self._path, max(start, 0), max(end, 0)))
        samples = np.pad(samples, (round(max(-start, 0) * RATE), 0))  # a face may show before the sound starts
        return samples.round().clip(-32768, 32767).astype(np.int16)

    def warnings(self) -> list[str]:
        return [note for note in self.notes if note.startswith("warning: ")]


def _cut_sounds(sound: Soundtrack, tracks: dict[str, Track], folder: Path) -> None:
    for entity, track in tracks.items():
        with atomic_write(folder / f"{entity}.wav", binary=True) as stream:
            soundfile.write(stream, sound.between(track.times[0], track.end), RATE, format="WAV")
