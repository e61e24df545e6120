"""Writing scenes of faces side by side, as films with annotations in AVA's format."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from subtools.arrays import Array
from subtools.files.atomic import atomic_write
from subtools.tasks.active_speaker.annotations import AUDIBLE, INAUDIBLE, SILENT, Track, write_tracks
from subtools.tasks.active_speaker.videos import RATE

FPS, FRAMES, PLACES = 25, 50, 4
STEP = RATE // FPS  # samples of a frame
_SCENES_A_FILM = 10


class Talker(NamedTuple):
    """One face with its own voice, for the length of a scene."""

    pictures: Array  # [FRAMES, size, size], grey
    sound: Array  # [FRAMES * STEP]
    talks: Array  # [FRAMES], bool


Cast = Callable[[np.random.Generator, int], Sequence[Talker]]  # draws that many different talkers


def write_scenes(folder: Path, split: str, count: int, cast: Cast, seed: int) -> None:
    """Write `count` scenes as films, and <split>.csv. Every face talks, but only one voice is heard."""
    tracks: dict[str, Track] = {}
    for film, first in enumerate(range(0, count, _SCENES_A_FILM)):
        video, pictures, sounds = f"{split}{film:0{11 - len(split)}d}", [], []
        for scene in range(min(_SCENES_A_FILM, count - first)):
            rng = np.random.default_rng([seed, first + scene, *split.encode()])
            seen = int(rng.integers(2, PLACES, endpoint=True))
            talkers = cast(rng, seen + 1)  # the last one is out of the picture, and now and then the one heard
            heard = seen if rng.random() < 0.1 else int(rng.integers(seen))
            size = talkers[0].pictures.shape[1]
            pictures.append(np.full((FRAMES, size, PLACES * size), 60, np.uint8))
            sounds.append(talkers[heard].sound)
            for number, place in enumerate(rng.permutation(PLACES)[:seen].tolist()):
                frames = np.arange(FRAMES)
                if rng.random() < 0.2:  # the face comes late and leaves early
                    frames = frames[rng.integers(10) : FRAMES - rng.integers(10)]
                pictures[-1][frames, :, place * size : (place + 1) * size] = talkers[number].pictures[frames]
                labels = np.where(talkers[number].talks[frames], AUDIBLE if number == heard else INAUDIBLE, SILENT)
                boxes = np.tile([place / PLACES, 0, (place + 1) / PLACES, 1], (len(frames), 1))
                tracks[f"{video}_{scene:02d}:{place}"] = Track(video, (scene * FRAMES + frames) / FPS, boxes, labels)
        _write_film(folder / "videos" / f"{video}.mkv", np.concatenate(pictures), np.concatenate(sounds))
    write_tracks(folder / f"{split}.csv", tracks)


def _write_film(path: Path, pictures: Array, sound: Array) -> None:
    with atomic_write(path, binary=True) as stream, av.open(stream, "w", "matroska") as film:
        video = film.add_stream("mpeg4", FPS, {"qmin": "2", "qmax": "3", "threads": "1"})
        audio = film.add_stream("flac", RATE, layout="mono")
        assert isinstance(video, av.VideoStream)
        assert isinstance(audio, av.AudioStream)
        video.height, video.width = pictures.shape[1:]
        for picture in pictures:
            film.mux(video.encode(av.VideoFrame.from_ndarray(picture, "gray")))
        frame = av.AudioFrame.from_ndarray(sound.clip(-32768, 32767).astype(np.int16)[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        film.mux([*video.encode(None), *audio.encode(frame), *audio.encode(None)])
