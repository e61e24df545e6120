"""Utterance lengths in the unit of an egs type, and the filter that drops what is too short or too rare."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.errors import DataError, SubtoolsError, counted
from subtools.features.frontend import Frontend
from subtools.kaldi.archives import entry_shape
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.dataops import subset
from subtools.kaldi.skips import known_skips, write_skips


@dataclass(frozen=True)
class Lengths:
    """The lengths of utterances and of a chunk: in frames for feature egs, and in samples for wav egs."""

    values: Array  # in the order of the directory's utterances; -1 where the features or the audio are missing
    chunk: int
    unit_seconds: float

    def hours(self, which: Array) -> float:
        return float(self.values[which].clip(0).sum() * self.unit_seconds / 3600)

    def require_chunk(self, data: DataDir, frames: int) -> None:
        if self.values.max() < self.chunk:
            longest = max(self.values.max(), 0) * self.unit_seconds
            raise SubtoolsError(
                f"every utterance of {data.path} is shorter than a chunk of {frames} frames "
                f"({self.chunk * self.unit_seconds:.2f} s); the longest has {longest:.2f} s. Lower egs.chunk_size"
            )


def read_lengths(data: DataDir, frontend: Frontend, chunk_frames: int, *, wav: bool) -> Lengths:
    keys = data.utt2spk
    if wav:
        data.require("utt2dur", f"run `subtools compute-durations {data.path}`")
        seconds, rate = data.numbers("utt2dur"), frontend.rate
        samples = np.array([int(seconds[key] * rate + 0.01) if key in seconds else -1 for key in keys])
        return Lengths(samples, frontend.num_samples(chunk_frames), 1 / rate)
    data.require("feats.scp", f"run `subtools make-features {data.path}`")
    frames, locations = data.numbers("utt2num_frames"), data.table("feats.scp")

    def count(key: str) -> int:
        try:
            return int(frames[key]) if key in frames else entry_shape(locations[key])[0]
        except DataError as error:
            raise DataError(f"{key}: {error}") from error

    return Lengths(
        np.array([count(key) if key in locations else -1 for key in keys]), chunk_frames, frontend.frame_seconds
    )


def filter_data(data: DataDir, out: Path, lengths: Lengths, chunk_frames: int, limit_utts: int) -> str:
    """Make `out` without short utterances, then without small speakers. Returns a report of what was lost."""
    lengths.require_chunk(data, chunk_frames)
    keys, speakers = data.utterances, list(data.utt2spk.values())
    long_enough = lengths.values >= lengths.chunk
    counts = Counter(speaker for speaker, kept in zip(speakers, long_enough.tolist(), strict=True) if kept)
    kept = long_enough & np.array([counts[speaker] >= limit_utts for speaker in speakers])
    if not kept.any():
        raise SubtoolsError(
            f"the filter leaves nothing: no speaker of {data.path} has {limit_utts} utterances of "
            f"{chunk_frames} frames or more (the most is {max(counts.values())}). "
            "Lower egs.limit_utts or egs.chunk_size"
        )
    subset(data, out, [keys[at] for at in np.flatnonzero(kept)])
    earlier = known_skips(data.path)

    def reason(at: int) -> str:
        if lengths.values[at] < 0:
            return earlier.get(keys[at], "it has no features or duration")
        if long_enough[at]:
            return f"its speaker has fewer than {limit_utts} utterances left"
        return f"it is shorter than {chunk_frames} frames"

    listing = out / "log" / "filter-data.dropped"
    write_skips(listing, {keys[at]: reason(at) for at in np.flatnonzero(~kept).tolist()})

    def amount(which: Array, speaker_count: int) -> str:
        utterances = counted(int(which.sum()), "utterance")
        return f"{utterances}, {lengths.hours(which):.2f} h, {counted(speaker_count, 'speaker')}"

    left = sum(count >= limit_utts for count in counts.values())
    lines = [
        f"lost as shorter than {chunk_frames} frames: {amount(~long_enough, len(set(speakers)) - len(counts))}",
        f"lost with speakers of fewer than {counted(max(limit_utts, 1), 'utterance')}: "
        + amount(long_enough & ~kept, len(counts) - left),
        f"kept in {out}: {amount(kept, left)}",
    ]
    return "\n".join(lines + ([] if kept.all() else [f"what was lost is listed in {listing}"]))
