"""Who is speaking in a user's own video: its faces' tracks with their scores, and a copy that shows them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tqdm import tqdm

from subtools.arrays import Array
from subtools.audio.containers import open_container
from subtools.audio.reader import AudioReader, Clip
from subtools.corpora.corpus import safe_id
from subtools.errors import SubtoolsError
from subtools.files import absolute
from subtools.files.atomic import atomic_write, scratch_directory
from subtools.files.guard import check_directory, protect
from subtools.files.records import read_json
from subtools.inference.workers import ModelUse
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.archives import read_entries
from subtools.kaldi.datadir import DataDir
from subtools.tasks.active_speaker.annotations import AUDIBLE, SILENT, Track, write_tracks
from subtools.tasks.active_speaker.detection import detect
from subtools.tasks.active_speaker.egs import FACES, pack_faces, windows
from subtools.tasks.active_speaker.experiment import Experiment
from subtools.tasks.active_speaker.preparation import prepare_tracks
from subtools.tasks.active_speaker.tracking import FPS, FaceFinder, find_tracks
from subtools.tasks.active_speaker.videos import nearest_frames, start_of

# Left, top, right and bottom, as shares of a found face. The mouth is where the fixed box of grid.py lies in it.
PARTS = {"face": (0, 0, 1, 1), "mouth": (0.24, 0.57, 0.83, 1.16)}
_PIECE = 1000  # frames of a track that are held in memory together
_SPEAKING, _SILENT = "#2ee65a", "#d0d0d0"


def mark_speakers(
    use: ModelUse, video: Path, out: Path, *, threshold: float, least_face: float, part: str | None
) -> dict[str, Track]:
    """Write out/<name>.speakers.csv and <name>.speakers.mp4. Returns the tracks, labelled by the `threshold`."""
    size, config = use.experiment(Experiment).faces.size, use.model / "config"
    use.params()  # a missing file is told before the search for faces
    check_directory(out, names=())
    part = part or read_json(config / FACES, format_version=1).get("part", "face")
    name, find = safe_id(video.stem).lstrip(".")[:100] or "video", FaceFinder(least_face)
    with _opened(video) as film:
        tracks = find_tracks(_pictures(film, "finding faces", _sound_end(video, film)), name, find)
    if not tracks:
        raise SubtoolsError(
            f"found no face in {video}. A face must look at the camera; for small ones, lower --min-face"
        )
    with scratch_directory(out / name) as scratch:
        scores = _scores(use, video, tracks, np.array(PARTS[part]), size, scratch)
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


def _sound_end(video: Path, film: Any) -> float:
    """The second of the film at which its sound ends. No later picture can be scored."""
    with AudioReader() as reader:
        reader.hold_file(str(video))
        lag = 0 if reader.recording(str(video)).starts_late else start_of(film.streams.audio[0]) - start_of(film)
        return lag + reader.seconds(Clip(str(video)))


def _pictures(film: Any, work: str, end: float = np.inf) -> Iterator[Image.Image]:
    """The film at FPS, whatever its own rate, up to the second `end`."""
    times = takewhile(lambda time: time < end, (frame / FPS for frame in count()))
    total = film.duration and round(film.duration / av.time_base * FPS)
    pictures = nearest_frames(film, times, overshoot=0.5 / FPS)
    return iter(tqdm(pictures, work, total, leave=False, unit="frame", disable=None))


def _scores(
    use: ModelUse, video: Path, tracks: Mapping[str, Track], part: Array, size: int, scratch: Path
) -> dict[str, Array]:
    """Each track's scores. The faces go through the stages of the recipe, so that they look as they did in training."""
    pieces: dict[str, dict[str, Track]] = {key: {} for key in tracks}
    for key, track in tracks.items():
        corner, sides = track.boxes[:, :2], track.boxes[:, 2:] - track.boxes[:, :2]
        boxes = np.hstack([corner + part[:2] * sides, corner + part[2:] * sides]).clip(0, 1)
        for span in windows(len(boxes), _PIECE):
            piece = replace(track, times=track.times[span], boxes=boxes[span], labels=track.labels[span])
            pieces[key][f"{key}.{span.start}"] = piece
    every = {name: piece for own in pieces.values() for name, piece in own.items()}
    jobs, videos = JobOptions(nj=1, max_bad=0), {track.video: absolute(video) for track in tracks.values()}
    data = prepare_tracks(every, videos, scratch, jobs)
    pack_faces(data, size, jobs)
    detect(use, DataDir(data.path), scratch / "found", jobs)
    found = dict(read_entries(f"scp:{scratch / 'found' / 'scores.scp'}"))
    return {key: np.concatenate([found[name][:, 0] for name in own]) for key, own in pieces.items()}


def _write_video(video: Path, tracks: Mapping[str, Track], path: Path) -> None:
    """Write the film at FPS with its sound, and with each face's box, number and score."""
    shown: dict[int, list[tuple[str, int]]] = {}  # by frame: a track, and its row
    for key, track in tracks.items():
        for row, time in enumerate(track.times.tolist()):
            shown.setdefault(round(time * FPS), []).append((key, row))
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
