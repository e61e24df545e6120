"""The one writer of archives, and the only module that uses kaldiio: for text, compression, integers and audio."""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.errors import DataError, SubtoolsError
from subtools.files import absolute
from subtools.files.guard import refuse_input
from subtools.files.text import fields, to_bytes
from subtools.kaldi.archives import Specifier
from subtools.kaldi.streams import open_output

# Kaldi's numbers for its compression methods. `auto` is CM, or CM2 for 8 rows or fewer.
COMPRESSION = {"auto": 1, "CM": 2, "CM2": 3, "CM3": 5}
_FLOAT_TOKENS = {("<f4", 1): b"FV ", ("<f4", 2): b"FM ", ("<f8", 1): b"DV ", ("<f8", 2): b"DM "}  # by type and rank


class Wave(NamedTuple):
    """Audio for an archive, stored as 16-bit WAV."""

    rate: int
    samples: Array


def encode(value: Array | Wave, *, text: bool = False, compression: str | None = None) -> bytes:
    """One entry's bytes, without its key. Only matrices are compressed."""
    method = None
    if isinstance(value, Wave):
        value = Wave(value.rate, np.clip(np.rint(value.samples), -32768, 32767).astype(np.int16))
    elif text and value.dtype == np.int32:  # kaldiio would add brackets, which Kaldi does not read for integers
        return " ".join(map(str, value.tolist())).encode() + b"\n"
    elif value.ndim == 2 and not value.size:
        value = value.reshape(0, 0)  # the only empty matrix that Kaldi accepts
    elif value.ndim == 2 and compression and not text:
        value = value.astype(np.float32, copy=False)
        if not np.isfinite(float(value.max()) - float(value.min())):
            raise DataError("a matrix with NaN or infinite values cannot be compressed")
        method = COMPRESSION[compression]
    if not (text or method or isinstance(value, Wave)) and (token := _FLOAT_TOKENS.get((value.dtype.str, value.ndim))):
        sizes = (struct.pack("<bi", 4, size) for size in value.shape)
        return b"".join([b"\0B", token, *sizes, np.ascontiguousarray(value).data])
    import kaldiio  # only here, since using a model must not need it

    buffer = io.BytesIO()
    with np.errstate(all="ignore"):  # a constant column divides by zero, in a branch whose result is unused
        kaldiio.save_ark(buffer, {"": value}, text=text, compression_method=method)
    return buffer.getvalue()[1:]  # without the space after the key


class ArchiveWriter:
    """Appends entries to a stream, and tells where each will be found once the archive is at `name`."""

    def __init__(self, stream: IO[bytes], name: str, *, text: bool = False, compression: str | None = None) -> None:
        self.index: dict[str, str] = {}
        self._stream, self._name, self._text, self._compression = stream, name, text, compression
        self._position = 0
        self.checksum = 0  # a CRC, since a cryptographic hash would take as long as some tools' work

    def write(self, key: str, value: Array | Wave | bytes) -> None:
        """Bytes are an entry that `encode` has made."""
        if not key or fields(key) != [key]:
            raise SubtoolsError(f"{key!r} cannot be the key of an archive entry: it must be one word")
        if key in self.index:
            raise SubtoolsError(f"the key {key} occurs twice; keys must be unique")
        head = to_bytes(key + " ")
        body = value if isinstance(value, bytes) else encode(value, text=self._text, compression=self._compression)
        self._stream.write(head)
        self._stream.write(body)
        self.checksum = zlib.crc32(body, zlib.crc32(head, self.checksum))
        self.index[key] = f"{self._name}:{self._position + len(head)}"
        self._position += len(head) + len(body)


@contextmanager
def open_writer(wspecifier: str, *, compression: str | None = None) -> Iterator[ArchiveWriter]:
    """Write to `ark:`, `ark,t:` or `ark,scp:`. Files appear only when the block ends without an error."""
    ark, scp, flags = Specifier.parse(wspecifier)
    if ark is None:
        raise SubtoolsError(f"{wspecifier}: an scp only points into an archive; write ark,scp:ARCHIVE,SCP")
    if scp and (ark == "-" or ark.startswith("|")):
        raise SubtoolsError(f"{wspecifier}: an scp cannot point into a pipe; write the archive to a file")
    if scp and os.path.realpath(scp) == os.path.realpath(ark):
        raise SubtoolsError(f"{wspecifier}: the archive and its scp need two names")
    with ExitStack() as stack:
        index = stack.enter_context(open_output(scp)) if scp else None
        with open_output(ark) as stream:
            writer = ArchiveWriter(stream, str(absolute(ark)), text="t" in flags, compression=compression)
            yield writer
            if scp:  # before the archive is in place, so that a refusal changes nothing
                refuse_input(Path(scp))
        if index:
            index.writelines(to_bytes(f"{key} {location}\n") for key, location in writer.index.items())
