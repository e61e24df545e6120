"""One recording out of several pieces: joined files, audio tracks, and the stretches between pauses."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np
import soxr

from subtools.arrays import Array
from subtools.audio.recording import FULL_SCALE, RawRecording, Recording, check_size

_BLOCK = 2**16  # samples
_MIXED_RATES = "parts of the audio have another sample rate, and were resampled to that of the longest part"


class Piece(NamedTuple):
    recording: Recording
    pause: float = 0.0  # seconds of silence before it


def assemble(tracks: Sequence[Sequence[Piece]], spool: IO[bytes]) -> Recording:
    """Play each track's pieces in a row, and the tracks side by side. Resampled pieces are added to `spool`."""
    recordings = [piece.recording for track in tracks for piece in track]
    if len(recordings) == 1 and not tracks[0][0].pause:
        return recordings[0]
    rate = max((piece.recording for piece in tracks[0]), key=lambda part: part.frames / part.rate).rate
    check_size(rate, round(rate * max(sum(p.recording.frames / p.recording.rate for p in track) for track in tracks)))
    whole = TimeLine([[Piece(_at_rate(part, rate, spool), pause) for part, pause in track] for track in tracks], rate)
    for recording in recordings:
        whole.warn(*recording.warnings)
        if recording.rate != rate:
            whole.warn(_MIXED_RATES)
    return whole


class TimeLine(Recording):
    """Tracks of pieces at one rate, read as a single recording. Pauses are not stored, so they take no room.

    The channels of the first track come first, then those of the second, and so on.
    """

    def __init__(self, tracks: Sequence[Sequence[Piece]], rate: int) -> None:
        # For each channel: where its track's pieces start, those pieces, and its number within the track.
        self._channels: list[tuple[list[int], list[Recording], int]] = []
        frames = 0
        for track in tracks:
            starts, parts, end = [], [piece.recording for piece in track], 0
            for part, pause in track:
                starts.append(end + round(pause * rate))
                end = starts[-1] + part.frames
            self._channels += [(starts, parts, channel) for channel in range(max(part.channels for part in parts))]
            frames = max(frames, end)
        super().__init__(rate, len(self._channels), frames)
        self.tracks, self.starts_late = len(tracks), tracks[0][0].pause > 0

    def read_stored(self, start: int, stop: int, channel: int) -> Array:
        starts, parts, channel = self._channels[channel]
        samples = np.zeros(stop - start, np.float32)
        for index in range(max(bisect_right(starts, start) - 1, 0), bisect_right(starts, stop)):
            part, offset = parts[index], starts[index]
            first, last = max(start, offset), min(stop, offset + part.frames)
            own = 0 if part.channels == 1 else channel  # a mono piece sounds in every channel
            if first < last and own < part.channels:
                samples[first - start : last - start] = part.read(first - offset, last - offset, own)
        return samples


def _at_rate(recording: Recording, rate: int, spool: IO[bytes]) -> Recording:
    if recording.rate == rate:
        return recording
    resampler = soxr.ResampleStream(recording.rate, rate, recording.channels, dtype="float32")
    offset, frames = spool.seek(0, os.SEEK_END), 0
    for start in range(0, recording.frames, _BLOCK):
        stop = min(start + _BLOCK, recording.frames)
        block = np.stack([recording.read(start, stop, channel) for channel in range(recording.channels)], axis=1)
        block = resampler.resample_chunk(block / np.float32(FULL_SCALE), last=stop == recording.frames)
        spool.seek(0, os.SEEK_END)  # the recording may lie in the spool too
        spool.write(block.tobytes())
        frames += len(block)
    return RawRecording(spool, offset, "=f4", rate, recording.channels, frames)
