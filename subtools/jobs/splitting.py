"""Sharing a data directory's utterances among jobs."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from subtools.errors import DataError
from subtools.kaldi.datadir import DataDir, parse_length
from subtools.kaldi.dataops import balanced_parts
from subtools.kaldi.segments import Segment


def split_keys(
    data: DataDir, keys: list[str], count: int, *, from_audio: bool, use_durations: bool = False
) -> list[Sequence[str]]:
    """Parts of equal length in time, as far as that is known. A recording's segments stay next to each other."""
    lengths: dict[str, float] = {}
    if from_audio and data.has("segments"):
        order = {}
        for key, value in data.table("segments").items():
            with suppress(DataError):  # the job will list it
                segment = Segment.parse(value)
                order[key] = segment.recording, segment.start
                lengths[key] = (segment.end or segment.start + 60) - segment.start
        keys = sorted(keys, key=lambda key: order.get(key, ("", 0.0)))
    elif from_audio and use_durations and data.has("utt2dur"):
        lengths = data.numbers("utt2dur")
    elif count > 1 and from_audio:
        # Jobs go by file size, since they write utt2dur: a second run would split differently from the first.
        for key, location in data.table("wav.scp").items():
            with suppress(OSError, ValueError):
                lengths[key] = os.path.getsize(location)
    elif count > 1:
        lengths = {key: parse_length(value) or 0 for key, value in data.table("utt2num_frames").items()}
    usual = sum(lengths.values()) / len(lengths) if lengths else 1.0
    return balanced_parts(keys, (lengths.get(key, usual) for key in keys), count)


def split_groups(groups: Mapping[str, str], count: int) -> list[Sequence[str]]:
    """Parts of about equal size. Keys whose values start with the same word stay together."""
    members: dict[str, list[str]] = {}
    for key, value in groups.items():
        members.setdefault(value.partition(" ")[0], []).append(key)
    parts = balanced_parts(list(members), map(len, members.values()), count)
    return [[key for name in part for key in members[name]] for part in parts]
