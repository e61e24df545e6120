"""The usual WAV, mono and 16-bit, opened with a few system calls. A loader opens several for each example."""

import os
import re
import stat
import struct
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from subtools.arrays import Array
from subtools.audio.recording import Recording, cut_short
from subtools.errors import DataError
from subtools.files.guard import note_input
from subtools.kaldi.streams import Location

# PCM, one channel, the rate, and 16 bits; then perhaps the list in which FFmpeg names itself.
_HEADER = re.compile(rb"RIFF.{4}WAVEfmt \x10\0\0\0\x01\0\x01\0(.{4}).{4}\x02\0\x10\0(?:LIST(.)\0\0\0)?", re.DOTALL)
_HEAD = 320  # bytes, which hold any such header
_DATA = struct.Struct("<4sI")


class PlainWav(Recording):
    def __init__(self, handle: int, offset: int, rate: int, frames: int) -> None:
        super().__init__(rate, 1, frames)
        self._handle, self._offset = handle, offset

    def read_stored(self, start: int, stop: int, channel: int) -> Array:
        data = os.pread(self._handle, 2 * (stop - start), self._offset + 2 * start)
        if len(data) < 2 * (stop - start):
            raise cut_short(self.frames, start + len(data) // 2)
        return np.frombuffer(data, "<i2")

    def close(self) -> None:
        os.close(self._handle)


def open_plain_wav(location: Location) -> PlainWav | None:
    """The caller must `close` it. None leaves other files, and every fault, to the decoders."""
    path, start = location.path, location.offset or 0
    if location.ranges is not None or not (start or path.endswith(".wav")):
        return None
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a named pipe twice would lose its data
            return None
        handle = os.open(path, os.O_RDONLY)
    except (OSError, ValueError):
        return None
    with suppress(OSError, DataError):
        head = os.pread(handle, _HEAD, start).ljust(_HEAD)
        if header := _HEADER.match(head):
            position = header.end() + (ord(header[2]) if header[2] else 0)
            name, size = _DATA.unpack_from(head, position)
            offset = start + position + _DATA.size
            bytes_after = status.st_size - offset - size
            if name == b"data" and size and (bytes_after == 0 or (start and bytes_after > 0)):
                note_input(path)
                return PlainWav(handle, offset, int.from_bytes(header[1], "little"), size // 2)
    os.close(handle)
    return None


def read_plain_wav(location: str, rate: int, part: Callable[[int], tuple[int, int] | None]) -> Array | None:
    """A loader's short cut past `AudioReader`, which costs more than the reading. None if that is needed.

    `part` is given the number of samples in the file, and returns the first and the end of those to read, or None.
    """
    if not (wav := open_plain_wav(Location.parse(location))):
        return None
    try:
        if wav.rate != rate or not (span := part(wav.frames)):
            return None
        return wav.read_stored(min(span[0], wav.frames), min(span[1], wav.frames), 0)
    except (OSError, DataError):
        return None
    finally:
        wav.close()
