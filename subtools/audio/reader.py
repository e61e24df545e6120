"""The one audio reader: from an utterance's table lines to the mono samples that a front end wants."""

import io
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Self

import numpy as np
import soxr

from subtools.arrays import Array
from subtools.audio.decoding import open_bytes, open_recording
from subtools.audio.recording import RATES, RawRecording, Recording
from subtools.errors import DataError
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.segments import Segment, parse_channel
from subtools.kaldi.streams import file_location

# Kaldi's rules for segments, in seconds.
MIN_SEGMENT = 0.1
MAX_OVERSHOOT = 0.5
_BLOCK = 2**20  # samples


class Clip(NamedTuple):
    """A recording, or a part of one. Times are seconds; an `end` of None is the recording's end."""

    location: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    is_segment: bool = False


class ClipTable:
    """The clip of each utterance of a data directory, from wav.scp, segments and utt2channel."""

    def __init__(
        self, data: DataDir, default_channel: int = -1, read: Callable[[str], dict[str, str]] | None = None
    ) -> None:
        read = read or data.table
        data.require("wav.scp", "this needs the audio")
        self._locations = read("wav.scp")
        self._segments = read("segments") if data.has("segments") else None
        self._channels = read("utt2channel")
        self._default = default_channel if default_channel >= 0 else None

    def __getitem__(self, key: str) -> Clip:
        channel = parse_channel(self._channels[key]) if key in self._channels else self._default
        if self._segments is None:
            return Clip(self._location(key), channel=channel)
        if key not in self._segments:
            raise DataError("it is not in segments")
        segment = Segment.parse(self._segments[key])
        channel = channel if segment.channel is None else segment.channel
        return Clip(self._location(segment.recording), segment.start, segment.end, channel, is_segment=True)

    def _location(self, recording: str) -> str:
        if recording not in self._locations:
            raise DataError(f"{recording} is not in wav.scp")
        return self._locations[recording]


class AudioReader:
    """Reads clips at one sample rate. The last recording stays open, so its segments share one decoding.

    Use it in a `with` block, and call `read(clip)`, or `blocks(clip)` if the clip may be long.
    `notes` counts what the user should be told once. Those that start with "warning: " are warnings.
    """

    def __init__(self, rate: int | None = None) -> None:
        self.rate = rate
        self.warns_of_upsampling = True  # for those who can still choose the rate
        self.notes: Counter[str] = Counter()
        self._warnings: dict[str, str] = {}  # the note for each kind of odd file, which names one example
        self._stack = ExitStack()
        self._open: tuple[str, Recording | DataError] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._open = None
        self._stack.close()

    def recording(self, location: str) -> Recording:
        """The open recording at a location of wav.scp. Opening one closes the one before."""
        if self._open is None or self._open[0] != location:
            self.close()
            try:
                with _naming(location):
                    self._open = location, open_recording(location, self._stack)
            except DataError as error:  # kept, or a failing command would run again for each of its segments
                self._open = location, error
        if isinstance(self._open[1], DataError):
            raise DataError(str(self._open[1]))
        return self._open[1]

    def hold(self, name: str, data: bytes) -> None:
        """Make a file's bytes the recording at the location `name`, until another is opened."""
        self.close()
        self._open = name, open_bytes(data, self._stack)

    def hold_file(self, path: str) -> None:
        """Open a file by its plain name, even if that looks like a command or an archive entry."""
        self.close()
        with _naming(path):
            self._open = path, open_recording(file_location(path), self._stack)

    def hold_samples(self, name: str, samples: Array, rate: int) -> None:
        """Make float32 [samples, channels], from -1 to 1, the recording at `name`, until another is opened."""
        self.close()
        if rate not in RATES:
            raise DataError(f"a sample rate is from {RATES[0]} to {RATES[-1]} Hz, not {rate}")
        self._open = name, RawRecording(io.BytesIO(samples.tobytes()), 0, "=f4", rate, samples.shape[1], len(samples))

    def span(self, clip: Clip) -> range:
        """The clip's samples, at the recording's own rate."""
        recording = self.recording(clip.location)
        rate, length = recording.rate, recording.frames / recording.rate
        end = length if clip.end is None else clip.end
        if clip.is_segment:
            if clip.end is not None and end - clip.start < MIN_SEGMENT - 1e-9:
                raise DataError(f"the segment lasts {end - clip.start:.3f} s, less than {MIN_SEGMENT} s")
            if clip.start >= length or end > length + MAX_OVERSHOOT:
                raise DataError(f"the segment {clip.start:g} to {end:g} s lies past the recording's end, {length:g} s")
        stop = min(int(end * rate + 0.5), recording.frames)
        return range(min(int(clip.start * rate + 0.5), stop), stop)

    def seconds(self, clip: Clip) -> float:
        return len(self.span(clip)) / self.recording(clip.location).rate

    def blocks(self, clip: Clip, *, as_stored: bool = False) -> Iterator[Array]:
        """The clip's samples, about a minute at a time. With `as_stored`, 16-bit ones at the right rate stay int16."""
        recording, span = self.recording(clip.location), self.span(clip)
        for warning in recording.warnings:
            self.notes[self._warnings.setdefault(warning, f"warning: {warning} (first in {clip.location})")] += 1
        if clip.channel is None and recording.channels > 1:
            among = "several" if recording.tracks == 1 else "several audio tracks, whose channels are counted in a row"
            self.notes[f"warning: used channel 0 of {among}; choose with --channel, utt2channel or segments"] += 1
        elif clip.channel and clip.channel >= recording.channels:
            raise DataError(f"{clip.location}: no channel {clip.channel}: it has {recording.channels}, counted from 0")
        resampler, own_rate = None, recording.rate
        if self.rate and own_rate != self.rate:
            resampler = soxr.ResampleStream(own_rate, self.rate, 1, dtype="float32")
            note = f"resampled from {own_rate} to {self.rate} Hz"
            if own_rate < self.rate and self.warns_of_upsampling:
                note = f"warning: {note}, which leaves the upper band empty; settings for {own_rate} Hz would suit"
            self.notes[note] += 1
        read = recording.read_stored if as_stored and not resampler else recording.read
        for start in span[::_BLOCK]:
            stop = min(start + _BLOCK, span.stop)
            with _naming(clip.location):
                samples = read(start, stop, clip.channel or 0)
            yield resampler.resample_chunk(samples, last=stop == span.stop) if resampler else samples

    def verify(self, clip: Clip) -> None:
        """Decode the whole clip, since only that shows a damaged file."""
        if not sum(len(block) for block in self.blocks(clip)):
            raise DataError(f"{clip.location}: it has no samples")

    def read(self, clip: Clip, *, as_stored: bool = False) -> Array:
        blocks = list(self.blocks(clip, as_stored=as_stored))
        return blocks[0] if len(blocks) == 1 else np.concatenate([np.zeros(0, np.float32), *blocks])

    def read_mixed(self, clip: Clip) -> Array:
        """The mean of all channels, unless the clip names one."""
        if clip.channel is not None:
            return self.read(clip)
        channels = range(self.recording(clip.location).channels)
        return np.mean([self.read(clip._replace(channel=channel)) for channel in channels], 0)


@contextmanager
def _naming(location: str) -> Iterator[None]:
    """Put the location into the message of an error that lacks it."""
    try:
        yield
    except (DataError, OSError) as error:
        named = location.rstrip("| ") in str(error)
        raise DataError(str(error) if named else f"{location}: {error}") from error
