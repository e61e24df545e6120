"""Opening whatever a wav.scp line names: a file in any format, a command's output, or an archive entry."""

import io
import os
import re
import shlex
import shutil
import struct
from contextlib import ExitStack
from typing import IO

import soundfile

from subtools.audio import joins, riff
from subtools.audio.plain_wav import open_plain_wav
from subtools.audio.recording import (
    LibsndfileRecording,
    RawRecording,
    Recording,
    Spool,
    UnknownFormatError,
    check_size,
    cut_short,
)
from subtools.audio.timeline import Piece, assemble
from subtools.errors import DataError
from subtools.kaldi.matrices import read_exactly
from subtools.kaldi.pipes import copy_output
from subtools.kaldi.streams import Location, open_file, open_input

_IN_MEMORY = 2**25  # bytes of decoded audio; more goes to a temporary file
_UNKNOWN_LENGTH = 2**62  # libsndfile's frame count is above this for a streamed FLAC
# libsndfile notices a cut file, but says so only in its log.
_SIZE_NOTE = re.compile(r"(?im)^\s*(?:FORM|SSND|Data Size|riff|Riff size|data)\s*: (\d+) \(should be (\d+)\)")
_WIDTHS = {"ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4}  # bytes of a sample
_SIGNATURES = re.compile(rb"RIFF|RF64|riff|fLaC|OggS|FORM|caff|\.snd|#!AMR|\x1aE\xdf\xa3|0&\xb2u|(?s:....)ftyp")


def open_recording(text: str, stack: ExitStack) -> Recording:
    """Open what a line of wav.scp names, until `stack` is closed."""
    location = Location.parse(text)
    if location.ranges is not None:  # part of a file's name, as in `take[1]`
        location = Location(text)
    if not location.is_pipe:
        if plain := open_plain_wav(location):
            stack.callback(plain.close)
            return plain
        file = stack.enter_context(open_file(location.path))
        if file.seekable():
            return _open(file, location.offset or 0, stack, location.path)
    spool = _spool(stack)
    with open_input(text) if location.is_pipe else file as stream:
        copy_output(stream, spool)
    return _open(spool, 0, stack, "FILE")


def open_bytes(data: bytes, stack: ExitStack) -> Recording:
    return _open(io.BytesIO(data), 0, stack, "FILE")


def _spool(stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(Spool(_IN_MEMORY))


def _open(file: IO[bytes], start: int, stack: ExitStack, name: str) -> Recording:
    """`name` stands for the file in the commands that a message suggests."""
    file.seek(start)
    head = file.read(1024)
    if not head:
        raise DataError("it is empty")
    if riff.is_wav(head):
        layout = riff.read_layout(file, start)
        if start or not layout.bytes_after:
            return _open_wav(file, start, layout, stack)
        found = riff.split(file, layout)
        if len(found) == 1 and not found[0].warning:
            return _open_wav(file, start, layout, stack)
    elif start:
        return _open(_archived_file(file, start, head), 0, stack, name)
    elif head.startswith(b"NIST_1A") and b"shorten" in head:
        raise DataError(
            f"shorten-coded SPHERE needs sph2pipe; in wav.scp, write `sph2pipe -f wav -p -c 1 {shlex.quote(name)} |` "
            "(-c is the channel, from 1)"
        )
    elif head.startswith(b"fLaC") and joins.flac_ends_as_promised(file, head):
        return _open_other(file, head, stack, _spool(stack))
    elif (untagged := _without_id3(file, head)) is not None:
        return _open(untagged, 0, stack, name)
    else:
        found = joins.split(file, head)
    spool = _spool(stack)
    try:
        return assemble([[Piece(_open_part(file, part, stack, spool)) for part in found]], spool)
    except UnknownFormatError as error:
        is_text = head.isascii() and b"\0" not in head
        if is_text or head.startswith(b"ID3") or _SIGNATURES.match(head):
            raise
        raise DataError(
            f"{error}. If {name} is raw PCM, which has no header, give its rate, bits and channels in wav.scp: "
            f"`sox -t raw -r 16000 -e signed -b 16 -c 1 {shlex.quote(name)} -t wav - |`"
        ) from error


def _without_id3(file: IO[bytes], head: bytes) -> IO[bytes] | None:
    """The file behind an ID3 tag, if its format has no place for one. Tagging programs put one before anything."""
    start = file.seek(joins.id3_size(head))
    if start and _SIGNATURES.match(file.read(8)):
        return joins.window(file, start, file.seek(0, os.SEEK_END))
    return None


def _open_part(whole: IO[bytes], part: joins.Part, stack: ExitStack, spool: IO[bytes]) -> Recording:
    file = joins.window(whole, part.start, part.stop)
    file.seek(0)
    head = file.read(1024)
    if riff.is_wav(head):
        recording = _open_wav(file, 0, riff.read_layout(file, 0), stack)
    elif part.has_several_streams or (head.startswith(b"fLaC") and not joins.flac_ends_as_promised(file, head)):
        recording = _through_ffmpeg(file, spool)
    else:
        recording = _open_other(file, head, stack, spool)
    if part.warning:
        recording.warn(part.warning)
    return recording


def _open_wav(file: IO[bytes], start: int, layout: riff.WavLayout, stack: ExitStack) -> Recording:
    recording: Recording
    if layout.is_pcm16:
        frames = layout.data_size // (2 * layout.channels)
        recording = RawRecording(file, layout.data_offset, "<i2", layout.rate, layout.channels, frames)
    else:
        if start or layout.streamed:
            file = _with_true_sizes(file, start, layout, stack)
        recording = _open_other(file, b"RIFF", stack, _spool(stack))
    if layout.warning:
        recording.warn(layout.warning)
    return recording


def _open_other(file: IO[bytes], head: bytes, stack: ExitStack, spool: IO[bytes]) -> Recording:
    """Through libsndfile, which is the faster, where that reads the file whole; otherwise through FFmpeg."""
    sound = _try_libsndfile(file, head, stack)
    if sound is None:
        return _through_ffmpeg(file, spool)
    _check_whole(sound, head)
    unread = _has_unread_bytes(sound, file)
    if unread and sound.format == "AU":  # FFmpeg reads these to their end, whatever the header says
        return _through_ffmpeg(file, spool)
    recording: Recording
    if sound.format != "OGG" and sound.seekable():
        recording = LibsndfileRecording(sound)
    else:  # decoded once from the start: a seek is inexact in Ogg, and impossible in GSM and the like
        with sound:
            recording = _decode_whole(sound, spool) or _through_ffmpeg(file, spool)
    if unread:
        recording.warn(riff.UNREAD)
    return recording


def _through_ffmpeg(file: IO[bytes], spool: IO[bytes]) -> Recording:
    from subtools.audio import containers  # PyAV is slow to import

    return containers.decode(file, spool)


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
        return None
    return None if sound.frames >= _UNKNOWN_LENGTH or sound.subtype.startswith("MPEG") else sound


def _decode_whole(sound: soundfile.SoundFile, spool: IO[bytes]) -> Recording | None:
    """None if libsndfile fails, or passes over a gap, which it closes in silence."""
    offset, frames = spool.seek(0, os.SEEK_END), 0
    try:
        while len(block := sound.read(2**16, "float32")):
            frames += len(block)
            check_size(sound.samplerate, frames)
            spool.write(block.tobytes())
    except soundfile.LibsndfileError:
        return None
    if not frames or frames < sound.frames - 0.1 * sound.samplerate:
        return None
    return RawRecording(spool, offset, "=f4", sound.samplerate, sound.channels, frames)


def _check_whole(sound: soundfile.SoundFile, head: bytes) -> None:
    if sound.format in ("WAV", "WAVEX", "OGG") and not head.startswith(b"RIFX"):  # checked before libsndfile saw it
        return
    for promised, found in _SIZE_NOTE.findall(sound.extra_info):
        if int(found) + 8 < int(promised) < 0x7F000000:
            raise cut_short(int(promised), int(found), "bytes")
    if "truncated file" in sound.extra_info:
        raise DataError("the file is cut short")
    count = re.search(rb"sample_count -i (\d+)", head) if sound.format == "NIST" else None
    if count and sound.frames < int(count[1]):
        raise cut_short(int(count[1]), sound.frames)


def _has_unread_bytes(sound: soundfile.SoundFile, file: IO[bytes]) -> bool:
    """Whether an uncompressed file is much larger than the samples that its header counts."""
    if sound.format not in ("AU", "CAF", "NIST", "RF64", "W64") or sound.subtype not in _WIDTHS:
        return False
    position = file.tell()  # libsndfile may be reading through this object
    size = file.seek(0, os.SEEK_END)
    file.seek(position)
    counted = sound.frames * sound.channels * _WIDTHS[sound.subtype]
    return size > 1.05 * counted + 2**14  # room for headers and tags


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
