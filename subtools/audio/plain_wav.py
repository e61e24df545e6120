"""The usual WAV, mono and 16-bit, opened with a few system calls. A loader opens several for each example."""

import os
import re
import stat
import struct
from contextlib import ExitStack

import numpy as np

from subtools.arrays import Array
from subtools.audio.recording import Recording, cut_short
from subtools.files.guard import note_input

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


def open_plain_wav(path: str, start: int, stack: ExitStack) -> PlainWav | None:
    """The WAV at byte `start`, until `stack` is closed. None leaves other files, and every fault, to the decoders."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a named pipe twice would lose its data
            return None
        stack.callback(os.close, handle := os.open(path, os.O_RDONLY))
        head = os.pread(handle, _HEAD, start).ljust(_HEAD)
    except (OSError, ValueError):
        return None
    if not (header := _HEADER.match(head)):
        return None
    position = header.end() + (ord(header[2]) if header[2] else 0)
    name, size = _DATA.unpack_from(head, position)
    offset = start + position + _DATA.size
    bytes_after = status.st_size - offset - size
    if name != b"data" or not size or bytes_after < 0 or (bytes_after and not start):
        return None
    note_input(path)
    return PlainWav(handle, offset, int.from_bytes(header[1], "little"), size // 2)
