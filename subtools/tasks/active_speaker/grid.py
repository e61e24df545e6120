"""Real talking heads from the GRID corpus, as the cast of scenes."""

from functools import partial
from pathlib import Path

import av
import numpy as np

from subtools.audio.reader import AudioReader, Clip
from subtools.errors import SubtoolsError, excerpt
from subtools.files.text import read_lines
from subtools.tasks.active_speaker.scenes import FPS, FRAMES, PLACES, STEP, Cast, Talker
from subtools.tasks.active_speaker.videos import RATE, VIDEO_SUFFIXES

# GRID has no face boxes. This is where the first talker's face moves, from the nose to the chin, in 360 x 288.
_FACE, _SIZE = (122, 176, 202, 256), 64
_SHARES = {"test": 0.2, "val": 0.1}


def find_clips(root: Path) -> list[tuple[Path, Path]]:
    """The videos that have an .align file of word times beside them, each with that file."""
    pairs = ((times.with_suffix(end), times) for times in sorted(root.rglob("[!.]*.align")) for end in VIDEO_SUFFIXES)
    return [(video, times) for video, times in pairs if video.is_file()]


def casts(clips: list[tuple[Path, Path]], seed: int) -> dict[str, Cast]:
    """Share the clips out among the splits, and give each split a `Cast` that draws from its own."""
    rest = [_read(*clips[at]) for at in np.random.default_rng(seed).permutation(len(clips))]
    sizes = {split: max(PLACES + 1, round(share * len(clips))) for split, share in _SHARES.items()}
    if len(clips) < (least := sum(sizes.values()) + PLACES + 1):
        raise SubtoolsError(f"scenes need at least {least} clips with .align files, and there are {len(clips)}")
    parts = {split: [rest.pop() for _ in range(size)] for split, size in sizes.items()} | {"train": rest}
    return {split: partial(_cast, talkers) for split, talkers in parts.items()}


def _cast(talkers: list[Talker], rng: np.random.Generator, count: int) -> list[Talker]:
    chosen = [talkers[at] for at in rng.choice(len(talkers), count, replace=False)]
    starts = [int(rng.integers(len(talker.talks) - FRAMES, endpoint=True)) for talker in chosen]
    return [_excerpt(talker, start) for talker, start in zip(chosen, starts, strict=True)]


def _excerpt(talker: Talker, start: int) -> Talker:
    end = start + FRAMES
    return Talker(talker.pictures[start:end], talker.sound[start * STEP : end * STEP], talker.talks[start:end])


def _read(video: Path, times: Path) -> Talker:
    with AudioReader(RATE) as reader:
        reader.hold_file(str(video))
        sound = reader.read_mixed(Clip(str(video)))
    try:
        with av.open(str(video)) as film:
            frames = [frame.reformat(360, 288).to_image().convert("L") for frame in film.decode(video=0)]
    except (av.FFmpegError, IndexError) as error:
        raise SubtoolsError(f"{video} is damaged, or is no video") from error
    if len(frames) < FRAMES:
        raise SubtoolsError(f"{video} has {len(frames)} frames, and a scene needs {FRAMES}")
    talks = np.zeros(len(frames), bool)
    for number, line in read_lines(times):
        if len(parts := line.split()) != 3 or not (parts[0] + parts[1]).isdecimal():
            raise SubtoolsError(f"{times}:{number}: expected `start end word`, and found {excerpt(line)}")
        start, end = (round(int(part) * FPS / 25000) for part in parts[:2])  # GRID counts 25,000 to a second
        talks[start:end] = parts[2] not in ("sil", "sp")
    pictures = np.stack([frame.resize((_SIZE, _SIZE), box=_FACE) for frame in frames])
    return Talker(pictures, np.pad(sound, (0, len(frames) * STEP)), talks)
