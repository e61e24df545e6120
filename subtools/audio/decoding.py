"""Opening whatever a wav.scp line names: a file in any format, a command's output, or an archive entry."""

import io
import os
import re
import shutil
import struct
import tempfile
from contextlib import ExitStack
from typing import IO

import soundfile

from subtools.audio import riff
from subtools.audio.recording import LibsndfileRecording, RawRecording, Recording, check_size, cut_short
from subtools.errors import DataError
from subtools.kaldi.matrices import read_exactly
from subtools.kaldi.streams import Location, open_file, open_input

MAX_PIPE_BYTES = 2**34
_IN_MEMORY = 2**25  # bytes of decoded audio; more goes to a temporary file
_UNKNOWN_LENGTH = 2**62  # libsndfile's frame count is above this for a streamed FLAC
# libsndfile notices a cut file, but says so only in its log.
_SIZE_NOTE = re.compile(r"(?im)^\s*(?:FORM|SSND|Data Size|riff|Riff size|data)\s*: (\d+) \(should be (\d+)\)")
_CUT_NOTE = re.compile(r"lacks an end-of-stream bit|truncated file")


def open_recording(text: str, stack: ExitStack, *, literal: bool = False) -> Recording:
    """The recording stays readable until `stack` is closed. A `literal` name is no command and has no offset."""
    location = Location.parse(text)
    if literal or location.ranges is not None:  # part of a file's name, as in `take[1]`
        location = Location(text)
    if not (is_pipe := location.is_pipe and not literal):
        file = stack.enter_context(open_file(location.path))
        if file.seekable():
            return _open(file, location.offset or 0, stack, location.path)
    spool = _spool(stack)
    with open_input(location) if is_pipe else file as stream:
        while block := stream.read(2**20):
            if spool.write(block) + spool.tell() > MAX_PIPE_BYTES:
                raise DataError(f"the command wrote more than the limit of {MAX_PIPE_BYTES >> 30} GiB")
    return _open(spool, 0, stack, "FILE")


def open_bytes(data: bytes, stack: ExitStack) -> Recording:
    return _open(io.BytesIO(data), 0, stack, "FILE")


def _spool(stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))


def _open(file: IO[bytes], start: int, stack: ExitStack, name: str) -> Recording:
    file.seek(start)
    head = file.read(1024)
    if not head:
        raise DataError("it is empty")
    if head.startswith(b"RIFF") and head[8:12] == b"WAVE":
        layout = riff.read_layout(file, start)
        if layout.is_pcm16:
            frames = layout.data_size // (2 * layout.channels)
            return RawRecording(file, layout.data_offset, "<i2", layout.rate, layout.channels, frames)
        if start or layout.streamed:
            file = _with_true_sizes(file, start, layout, stack)
    elif start:
        return _open(_archived_file(file, start, head), 0, stack, name)
    elif head.startswith(b"NIST_1A") and b"shorten" in head:
        raise DataError(
            f"shorten-coded SPHERE needs sph2pipe; in wav.scp, write `sph2pipe -f wav -p -c 1 {name} |` (-c is the "
            "channel, from 1)"
        )
    sound = _try_libsndfile(file, head, stack)
    if sound is None:
        from subtools.audio import containers  # PyAV is slow to import

        return containers.decode(file, _spool(stack))
    _check_whole(sound, head)
    if sound.format != "OGG" and sound.seekable():
        return LibsndfileRecording(sound)
    # Decoded once from the start: a seek is inexact in Ogg, and impossible in GSM and the like.
    spool, frames = _spool(stack), 0
    try:
        while len(block := sound.read(2**16, "float32")):
            frames += len(block)
            check_size(sound.samplerate, frames)
            spool.write(block.tobytes())
    except soundfile.LibsndfileError as error:
        raise DataError(f"the file is damaged ({error.error_string})") from error
    return RawRecording(spool, 0, "=f4", sound.samplerate, sound.channels, frames)


def _try_libsndfile(file: IO[bytes], head: bytes, stack: ExitStack) -> soundfile.SoundFile | None:
    # For an mp3 without a frame count, libsndfile guesses the length and stops there.
    if head.startswith((b"ID3", b"\xff")) or head[4:8] == b"ftyp":
        return None
    file.seek(0)
    # By name where there is one: reading through Python's file object is slower.
    source = os.fsencode(file.name) if isinstance(file, io.BufferedReader) else file
    try:
        sound = stack.enter_context(soundfile.SoundFile(source))
    except (soundfile.LibsndfileError, TypeError):  # TypeError: a name that ends in .raw
        if head.startswith((b"caff", b"FORM", b"OggS")) and not re.search(rb"alac|aac |FLAC|Speex|theora", head):
            raise DataError("the file is damaged or cut short") from None
        return None
    return sound if sound.frames < _UNKNOWN_LENGTH else None


def _check_whole(sound: soundfile.SoundFile, head: bytes) -> None:
    for promised, found in _SIZE_NOTE.findall(sound.extra_info) if sound.format not in ("WAV", "WAVEX") else ():
        if int(found) + 8 < int(promised) < 0x7F000000:
            raise cut_short(int(promised), int(found), "bytes")
    if _CUT_NOTE.search(sound.extra_info):
        raise DataError("the file is cut short")
    count = re.search(rb"sample_count -i (\d+)", head) if sound.format == "NIST" else None
    if count and sound.frames < int(count[1]):
        raise cut_short(int(count[1]), sound.frames)


def _with_true_sizes(file: IO[bytes], start: int, layout: riff.WavLayout, stack: ExitStack) -> IO[bytes]:
    """A copy of a streamed or archived WAV, as a file of its own that libsndfile reads whole."""
    header_size = layout.data_offset - start
    if header_size + layout.data_size >= 2**32:
        raise DataError("a streamed WAV of 4 GiB or more must have 16-bit samples")
    copy = _spool(stack)
    file.seek(start)
    if layout.streamed:
        shutil.copyfileobj(file, copy)
    else:
        copy.write(file.read(header_size + layout.data_size))
    for position, size in ((4, header_size + layout.data_size - 8), (header_size - 4, layout.data_size)):
        copy.seek(position)
        copy.write(struct.pack("<I", size))
    return copy


def _archived_file(file: IO[bytes], start: int, head: bytes) -> IO[bytes]:
    """kaldiio and ESPnet store a whole audio file as AUDIO, the size of its size, its size, and its bytes."""
    if not head.startswith(b"AUDIO") or len(head) < 16 or not isinstance(file, io.BufferedReader):
        raise DataError("the archive has no audio at this offset; the scp is stale, or belongs to features")
    file.seek(start + 6 + head[5])
    return io.BytesIO(read_exactly(file, int.from_bytes(head[6 : 6 + head[5]], "little")))
