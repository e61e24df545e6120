"""WAV headers. Parsed here because libsndfile reads a cut file short, and a streamed one as empty, in silence."""

import os
import struct
from typing import IO, NamedTuple

from subtools.audio.recording import cut_short
from subtools.errors import DataError


class WavLayout(NamedTuple):
    rate: int
    channels: int
    is_pcm16: bool
    data_offset: int  # from the start of the file that holds the WAV
    data_size: int
    streamed: bool  # the header does not give the size


def read_layout(file: IO[bytes], start: int) -> WavLayout:
    """Parse the WAV that begins at byte `start`."""
    end = file.seek(0, os.SEEK_END)
    file.seek(start + 4)
    riff_size = int.from_bytes(file.read(4), "little")
    position, form = start + 12, b""
    for _ in range(1000):
        file.seek(position)
        if len(header := file.read(8)) < 8:
            break
        name, size = struct.unpack("<4sI", header)
        position += 8
        if name == b"fmt ":
            form = file.read(min(size, 26))
        elif name == b"data" and len(form) >= 16:
            code, channels, rate, _, _, bits = struct.unpack("<HHIIHH", form[:16])
            if not 0 < channels <= 1024:
                break
            left = end - position
            if size == 0:  # truly empty only if the header accounts for what follows, or an archive goes on
                streamed = start == 0 and (riff_size + 8 != end or file.read(4) not in (b"LIST", b"id3 "))
            else:  # writers that cannot seek back put the largest signed or unsigned size, less some rounding
                streamed = size > left and (0x7FFF0000 <= size <= 0x80000000 or size >= 0xFFFF0000)
            if size > left and not streamed:
                raise cut_short(size, left, "bytes")
            is_pcm = code == 1 or (code == 0xFFFE and form[24:] == b"\1\0")
            return WavLayout(rate, channels, is_pcm and bits == 16, position, left if streamed else size, streamed)
        position += size + size % 2
    raise DataError("its WAV header is damaged or cut short")
