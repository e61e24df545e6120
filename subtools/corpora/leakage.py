"""Checks that keep a score honest, for every task: no test data leaks into training, and every test can be failed."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from subtools.audio.reader import Clip, ClipTable
from subtools.errors import DataError, SubtoolsError, counted, first_few
from subtools.files import file_digest
from subtools.kaldi.datadir import DataDir

log = logging.getLogger(__name__)

Overlap = Literal["none", "speakers", "all"]  # what a test set may share with the training set

_SAMPLE = 1024  # bytes from the middle of a file, which tell most files of one size apart
_MOST_COPIES = 3  # of one recording, in all parts together
_HEADER = 128  # bytes; a file that is no larger holds no audio


def keep_apart(parts: Mapping[str, Iterable[str]], noun: str, allow: Overlap = "none") -> None:
    """Refuse ids, such as of speakers or videos, that `parts["train"]` shares with a test set.

    Any part but train and dev is a test set. What dev shares with another part draws a warning.
    """
    ids = {name: set(items) for name, items in parts.items()}
    for name, other in _pairs(parts):
        _judge(name, other, sorted(ids[name] & ids[other]), noun, allow)


def keep_data_apart(parts: Mapping[str, DataDir], allow: Overlap = "none", *, speakers: bool = False) -> None:
    """The same for the audio of data directories, and with `speakers` for their speakers too.

    Audio is shared if both parts have one stretch of one file, under any name, or of copies of it.
    """
    if speakers and allow != "speakers":
        keep_apart({name: data.utt2spk.values() for name, data in parts.items()}, "speaker", allow)
    clips = {name: _clips(data) for name, data in parts.items() if data.has("wav.scp")}
    contents = _contents({name: {clip.location for clip in own.values()} for name, own in clips.items()})
    sounds: dict[str, dict[Hashable, list[str]]] = {name: defaultdict(list) for name in clips}
    for name, own in clips.items():
        for key, clip in own.items():
            if clip.location in contents:
                sounds[name][contents[clip.location], clip.channel or 0].append(key)
    for name, other in _pairs(clips):
        shared = [
            key if key == twin else f"{key} = {twin}"
            for sound, keys in sounds[name].items()
            for key in keys
            for twin in sounds[other].get(sound, ())
            if _coincide(clips[name][key], clips[other][twin])
        ]
        _judge(name, other, shared, "recording", allow)


def require_rivals(rivals: int, what: object, reason: str) -> None:
    """Refuse to score `what` if no question in it has a wrong answer to give. `reason` says how that came about."""
    if rivals < 1:
        raise SubtoolsError(f"{what} is not scored, because no model could fail it: {reason}")


def require_classes(labels: Iterable[object], what: object, noun: str) -> None:
    """Refuse to score `what` unless its labels, classes or candidates are of at least two kinds."""
    kinds = set(labels)
    found = f"only the {noun} {first_few(kinds)}" if kinds else f"no {noun}"
    require_rivals(len(kinds) - 1, what, f"it has {found}, and needs two or more")


def _pairs(names: Collection[str]) -> list[tuple[str, str]]:
    tests = [name for name in names if name not in ("train", "dev")]
    pairs = [*((name, other) for other in ("train", "dev") for name in tests), ("dev", "train")]
    return [(name, other) for name, other in pairs if name in names and other in names]


def _judge(name: str, other: str, shared: Collection[str], noun: str, allow: Overlap) -> None:
    if not shared:
        return
    fault = f"{name} and {other} share {counted(len(shared), noun)} ({first_few(shared)}), so scores would be too good"
    if allow == "all" or "dev" in (name, other):
        log.warning("%s", fault)
    elif noun == "speaker":
        raise SubtoolsError(
            f"{fault}. Keep each speaker in one part, and rename any who only share a name. For a closed set of "
            "speakers or languages, give --set allow_overlap=speakers"
        )
    else:
        raise SubtoolsError(f"{fault}. Take them out of one part, or give --set allow_overlap=all")


def _clips(data: DataDir) -> dict[str, Clip]:
    table, clips = ClipTable(data), {}
    for key in data.utterances:
        with suppress(DataError):  # the stage that reads the audio names it
            clips[key] = table[key]
    return clips


def _contents(locations: Mapping[str, set[str]]) -> dict[str, Hashable]:
    """For the locations that may be in two parts, a value that is equal where the audio is.

    Files are compared by size, then by a sample, and only then whole, so few are read.
    """
    suspects: dict[Hashable, list[tuple[str, str]]] = {
        (): [(name, one) for name in locations for one in locations[name]]
    }
    for mark in (_size, _sample, lambda location: file_digest(Path(location))):
        groups: dict[Hashable, list[tuple[str, str]]] = defaultdict(list)
        for marks, members in suspects.items():
            for name, location in members:
                try:
                    groups[marks, mark(location)].append((name, location))
                except (OSError, ValueError):  # a command or an archive's entry, which only its text identifies
                    groups[location].append((name, location))
        suspects = {marks: members for marks, members in groups.items() if len({name for name, _ in members}) > 1}
    contents: dict[str, Hashable] = {}
    for marks, members in suspects.items():
        # What is in file after file, such as digital silence, says nothing of where one of them came from.
        is_filler = len(members) > max(len(locations), _MOST_COPIES)
        contents |= {location: os.path.realpath(location) if is_filler else marks for _, location in members}
    return contents


def _size(location: str) -> Hashable:
    """Files without audio are all alike, though they are no copies of one another."""
    size = os.path.getsize(location)
    return size if size > _HEADER else location


def _sample(location: str) -> int:
    with open(location, "rb", buffering=0) as stream:
        stream.seek(stream.seek(0, os.SEEK_END) // 2)
        return hash(stream.read(_SAMPLE))


def _coincide(first: Clip, second: Clip) -> bool:
    """Whether two clips of one recording are mostly the same stretch. Turns that only cross each other are not."""
    if first.end is None or second.end is None:
        return all(one.end is None or one.end > other.start for one, other in ((first, second), (second, first)))
    common = min(first.end, second.end) - max(first.start, second.start)
    return common > 0.8 * max(first.end - first.start, second.end - second.start)
