"""Finding the joins in audio files that were put together by `cat`. Decoders stop at a join, or misread the rest."""

import io
import os
import re
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, cast

from subtools.audio.recording import cut_short

FLAC_START = b"fLaC\0\0\0\x22"
_OGG_START = b"OggS\0\2"
_OTHER_STARTS = (FLAC_START, b"#!AMR\n", b"#!AMR-WB\n", bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c"))  # and ASF
_BLOCK = 2**20  # bytes
_LARGEST_PAGE = 2**16
_NO_END_MARK = "the Ogg stream has no end mark. Some recorders write none, but the file may also be cut short"


class Part(NamedTuple):
    """The bytes of one whole file."""

    start: int
    stop: int
    warning: str | None = None
    has_several_streams: bool = False


def split(file: IO[bytes], head: bytes) -> list[Part]:
    """The parts of a file, other than a WAV, whose first bytes are `head`."""
    end = file.seek(0, os.SEEK_END)
    if head.startswith(_OGG_START):
        return _ogg_parts(file, end)
    if head[4:8] == b"ftyp":
        starts = list(_mp4_starts(file, end))
    elif head.startswith(b"FORM"):
        starts = list(_aiff_starts(file))
    else:
        starts = next((list(_find_all(file, mark)) for mark in _OTHER_STARTS if head.startswith(mark)), [0])
    return [Part(start, stop) for start, stop in zip(starts, [*starts[1:], end], strict=True)]


def window(file: IO[bytes], start: int, stop: int) -> IO[bytes]:
    """The bytes [start, stop) as a file of their own."""
    if (start, stop) == (0, file.seek(0, os.SEEK_END)):
        return file
    return cast(IO[bytes], _Window(file, start, stop))


def id3_size(head: bytes) -> int:
    """The size of the ID3 tag at the start, or 0."""
    if not head.startswith(b"ID3") or len(head) < 10:
        return 0
    footer = 10 if head[5] & 16 else 0
    return 10 + footer + sum(byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True))


def flac_ends_as_promised(file: IO[bytes], head: bytes) -> bool:
    """Whether the last frame has the number that the header implies. Only the end is read, so this is cheap."""
    block, samples = int.from_bytes(head[10:12], "big"), int.from_bytes(head[21:26], "big") % 2**36
    if not (block and 0 < samples < block * 0x10FFFF):
        return False
    file.seek(max(file.seek(0, os.SEEK_END) - _BLOCK, 1))
    tail = file.read()
    largest_frame = int.from_bytes(head[15:18], "big") or _BLOCK
    # A frame starts with a mark, two bytes of settings, and its number, which is coded as in UTF-8.
    starts = re.findall(rb"\xff\xf8(?=..(.{4}))", tail[-largest_frame - 1024 :], re.DOTALL)
    last, extra = (chr((samples - 1) // block + step).encode("utf-8", "surrogatepass") for step in (0, 1))
    has_last, has_extra = (any(start.startswith(number) for start in starts) for number in (last, extra))
    return has_last and not has_extra and FLAC_START not in tail


def _find_all(file: IO[bytes], mark: bytes) -> Iterator[int]:
    for offset in range(0, file.seek(0, os.SEEK_END), _BLOCK):
        file.seek(offset)
        for found in re.finditer(re.escape(mark), file.read(_BLOCK + len(mark) - 1)):
            yield offset + found.start()


def _mp4_starts(file: IO[bytes], end: int) -> Iterator[int]:
    """An MP4 is a row of boxes with their sizes, so a cut shows before anything is decoded."""
    yield 0
    position = 0
    while position + 16 <= end:
        file.seek(position)
        size, name, long_size = struct.unpack(">I4sQ", file.read(16))
        size = long_size if size == 1 else size
        if size < 8:
            return
        if position and name == b"ftyp":
            yield position
        position += size
        if position > end and name in (b"mdat", b"moov"):
            raise cut_short(position, end, "bytes")


def _aiff_starts(file: IO[bytes]) -> Iterator[int]:
    position = file.seek(0)
    while file.read(4) == b"FORM":
        yield position
        position = file.seek(position + 8 + int.from_bytes(file.read(4), "big"))


def _ogg_parts(file: IO[bytes], end: int) -> list[Part]:
    """Streams whose first pages touch play together, as tracks. Any other first page begins a link of a chain."""
    firsts = list(_find_all(file, _OGG_START))
    touching = {_page_end(file, start) for start in firsts}.intersection(firsts)
    starts = [start for start in firsts if start not in touching]
    parts = []
    for start, stop in zip(starts, [*starts[1:], end], strict=True):
        offset = file.seek(max(start, stop - 2 * _LARGEST_PAGE))
        tail, warning = file.read(stop - offset), None
        if (last := tail.rfind(b"OggS\0")) >= 0:
            if (last_end := _page_end(file, offset + last)) > stop:
                raise cut_short(last_end, stop, "bytes")
            stop = last_end  # without a tag or padding
            if not tail[last + 5] & 4:
                warning = _NO_END_MARK
        parts.append(Part(start, stop, warning, _page_end(file, start) in touching))
    return parts


def _page_end(file: IO[bytes], start: int) -> int:
    file.seek(start + 26)
    count = int.from_bytes(file.read(1), "big")
    return start + 27 + count + sum(file.read(count))


class _Window(io.RawIOBase):
    def __init__(self, file: IO[bytes], start: int, stop: int) -> None:
        self._file, self._start, self._size, self._position = file, start, stop - start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        self._file.seek(self._start + self._position)
        data = self._file.read(min(len(buffer), self._size - self._position))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
