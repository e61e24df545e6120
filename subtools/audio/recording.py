"""An open recording, read by position so that memory does not grow with its length."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
import soundfile

from subtools.arrays import Array
from subtools.errors import DataError

FULL_SCALE = 32768.0
MAX_SECONDS = 24 * 3600
RATES = range(1000, 768001)
_SAMPLES_A_SECOND = 2 * 48000  # over all channels, for each second of a `limited_length`
_length_limit: ContextVar[float | None] = ContextVar("length_limit", default=None)


class UnknownFormatError(DataError):
    """No decoder makes sense of the file."""


class TooLongError(DataError):
    """The recording has more sound than is allowed."""


class Recording(ABC):
    """Audio that is open for reading: `frames` samples in each of `channels` channels, at `rate` Hz."""

    tracks = 1  # over which the channels are spread
    starts_late = False  # whether silence was put first, because a video's sound starts well after its pictures
    warnings: tuple[str, ...] = ()  # what was odd about the file

    def __init__(self, rate: int, channels: int, frames: int) -> None:
        check_size(rate, frames)
        self.rate, self.channels, self.frames = rate, channels, frames

    def warn(self, *warnings: str) -> None:
        self.warnings = tuple(dict.fromkeys(self.warnings + warnings))

    def read(self, start: int, stop: int, channel: int) -> Array:
        """Samples [start, stop) of one channel, as float32 on the scale of +-32768."""
        return self.read_stored(start, stop, channel).astype(np.float32, copy=False)

    @abstractmethod
    def read_stored(self, start: int, stop: int, channel: int) -> Array:
        """The same values, but as int16 if the file has them so."""


def check_size(rate: int, frames: int) -> None:
    if rate not in RATES:
        raise DataError(f"its sample rate of {rate} Hz is outside {RATES[0]} to {RATES[-1]}; the header is damaged")
    if frames > (most := _length_limit.get() or MAX_SECONDS) * rate:
        limit = f"{most / 3600:g} hours" if most > 3600 else f"{most / 60:g} min"
        raise TooLongError(f"it is longer than the limit of {limit}; cut it into parts")


def check_samples(count: int) -> None:
    """Under a `limited_length`, refuse a recording that is short enough but has a huge rate or many channels."""
    if (most := _length_limit.get()) and count > (most + 1) * _SAMPLES_A_SECOND:
        raise TooLongError(f"it has more samples than the limit, {most / 60:g} min of stereo at 48 kHz")


@contextmanager
def limited_length(seconds: float) -> Iterator[None]:
    """In this block and thread, decoding stops with TooLongError as soon as a recording is longer."""
    token = _length_limit.set(min(seconds, MAX_SECONDS))
    try:
        yield
    finally:
        _length_limit.reset(token)


class Spool(SpooledTemporaryFile[bytes]):
    """A temporary file for decoded float32 samples."""

    def write(self, data: Any) -> int:
        check_samples(self.tell() // 4)
        return super().write(data)


def cut_short(expected: int, found: int, unit: str = "samples") -> DataError:
    return DataError(f"the file is cut short: its header promises {expected:,} {unit} and {found:,} are there")


class RawRecording(Recording):
    """Interleaved 16-bit or float samples that lie in a file from `offset` on."""

    def __init__(self, file: IO[bytes], offset: int, dtype: str, rate: int, channels: int, frames: int) -> None:
        super().__init__(rate, channels, frames)
        self._file, self._offset, self._dtype = file, offset, np.dtype(dtype)

    def read_stored(self, start: int, stop: int, channel: int) -> Array:
        width = self._dtype.itemsize * self.channels
        self._file.seek(self._offset + start * width)
        data = self._file.read((stop - start) * width)
        if len(data) < (stop - start) * width:
            raise cut_short(self.frames, start + len(data) // width)
        samples = np.frombuffer(data, self._dtype)[channel :: self.channels]
        return _scaled(samples) if self._dtype.kind == "f" else samples


class LibsndfileRecording(Recording):
    """A file in which libsndfile seeks exactly, such as FLAC, so that only the wanted part is decoded."""

    def __init__(self, sound: soundfile.SoundFile) -> None:
        super().__init__(sound.samplerate, sound.channels, sound.frames)
        self._sound = sound

    def read_stored(self, start: int, stop: int, channel: int) -> Array:
        is_pcm16 = self._sound.subtype == "PCM_16"
        try:
            self._sound.seek(start)
            samples = self._sound.read(stop - start, "int16" if is_pcm16 else "float32", always_2d=True)[:, channel]
        except soundfile.LibsndfileError as error:
            reason = error.error_string.strip() or "read error"
            raise DataError(f"the file is damaged or cut short ({reason})") from error
        if len(samples) < stop - start:
            raise cut_short(self.frames, start + len(samples))
        return samples if is_pcm16 else _scaled(samples)


def _scaled(samples: Array) -> Array:
    # Above this, the squares in a power spectrum would overflow float32.
    if not np.abs(samples).max(initial=0) < 1e9:
        raise DataError("it has NaN, infinite or absurdly large samples")
    return samples * np.float32(FULL_SCALE)
