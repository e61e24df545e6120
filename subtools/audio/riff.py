"""WAV headers. Parsed here because libsndfile reads a cut file short, and a streamed one as empty, in silence."""

import os
import re
import struct
from typing import IO, NamedTuple

from subtools.audio.joins import Part
from subtools.audio.recording import cut_short
from subtools.errors import DataError

UNREAD = "the file goes on after the end that its header gives, and the rest was left unread"
_OVERSTATED = "the WAV header promises more than the file holds, so it was read to its end; it may be cut short"
_TAGS = (b"ID3", b"TAG", b"APETAGEX")


class WavLayout(NamedTuple):
    rate: int
    channels: int
    is_pcm16: bool
    data_offset: int  # from the start of the file that holds the WAV
    data_size: int
    streamed: bool  # the header does not give the size
    bytes_after: int = 0  # from the samples to the end of the file
    warning: str | None = None


def is_wav(head: bytes) -> bool:
    return head.startswith(b"RIFF") and head[8:12] == b"WAVE"


def read_layout(file: IO[bytes], start: int) -> WavLayout:
    """Parse the WAV that begins at byte `start`."""
    end = file.seek(0, os.SEEK_END)
    file.seek(start + 4)
    riff_size = int.from_bytes(file.read(4), "little")
    position, form, data = start + 12, b"", None
    for _ in range(1000):
        file.seek(position)
        if len(header := file.read(8)) < 8:
            break
        name, size = struct.unpack("<4sI", header)
        position += 8
        if name == b"fmt ":
            form = file.read(min(size, 26))
        elif name == b"data":
            data = position, size
        if data and len(form) >= 16:
            break
        position += size + size % 2
    if not data or len(form) < 16:
        raise DataError("its WAV header is damaged or cut short")
    code, channels, rate, _, _, bits = struct.unpack("<HHIIHH", form[:16])
    if not 0 < channels <= 1024:
        raise DataError("its WAV header is damaged or cut short")
    position, size = data
    left, warning = end - position, None
    if size == 0:  # truly empty only if the header accounts for what follows, or an archive goes on
        streamed = start == 0 and (riff_size + 8 != end or file.read(4) not in (b"LIST", b"id3 "))
    else:  # writers that cannot seek back put the largest signed or unsigned size, less some rounding
        streamed = size > left and (0x7FFF0000 <= size <= 0x80000000 or size >= 0xFFFF0000)
    if size > left and not streamed:
        # A sloppy writer counts the header as samples, or gets only the size of the whole file right.
        if start or (size > end and riff_size + 8 != end):
            raise cut_short(size, left, "bytes")
        streamed, warning = True, _OVERSTATED
    size = left if streamed else size
    is_pcm = code == 1 or (code == 0xFFFE and form[24:] == b"\1\0")
    return WavLayout(rate, channels, is_pcm and bits == 16, position, size, streamed, left - size, warning)


def split(file: IO[bytes], layout: WavLayout) -> list[Part]:
    """The WAVs that were joined to make the file; usually there is one. `layout` is that of the first."""
    end = file.seek(0, os.SEEK_END)
    parts, start = [], 0
    while True:
        stop, rest = _skip_chunks(file, layout, end)
        if not is_wav(rest):
            break
        parts.append(Part(start, stop))
        start, layout = stop, read_layout(file, stop)
    file.seek(max(stop, end - 4096))
    is_padding = not (rest + file.read()).strip(b"\0")
    is_harmless = end - stop < 128 or is_padding or rest.startswith(_TAGS)
    return [*parts, Part(start, end, None if is_harmless else UNREAD)]


def _skip_chunks(file: IO[bytes], layout: WavLayout, end: int) -> tuple[int, bytes]:
    """The first position after the samples that holds no chunk (a title, cue points), and the bytes there."""
    position, is_odd = layout.data_offset + layout.data_size, layout.data_size % 2 == 1
    while True:
        file.seek(position)
        rest = file.read(4096)
        if is_odd and rest.startswith(b"\0"):  # the byte that makes a chunk's size even
            position, rest = position + 1, rest[1:]
        size = int.from_bytes(rest[4:8], "little")
        if not re.match(rb"(?!RIFF)[\w ]{4}", rest) or position + 8 + size > end:
            return position, rest
        position, is_odd = position + 8 + size, size % 2 == 1
