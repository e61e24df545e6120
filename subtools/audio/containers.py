"""What libsndfile cannot read, or cannot seek in exactly (m4a, mp3, webm, video), decoded through PyAV."""

import os
import re
from collections.abc import Iterator
from typing import IO, Any

import av

from subtools.audio.joins import id3_size
from subtools.audio.recording import Recording, UnknownFormatError, cut_short
from subtools.audio.timeline import assemble
from subtools.audio.tracks import BAD_END, JITTER, Track
from subtools.errors import DataError
from subtools.kaldi.decoders import FFMPEG_FORMATS

MAX_TRACKS = 32

_SLACK = 0.25  # seconds that an encoder's delay and padding may shift the start or the end
_COUNTS_SAMPLES = ("flac", "aiff", "au", "wv", "ape", "tta", "tak")
_GIVES_DURATION = ("matroska", "flv", "mxf", "rm")  # that of other formats is often a guess from the bit rate
# Where the header of an mp3 or of Matroska gives the size of what follows.
_SIZE_FIELDS = {
    "mp3": re.compile(rb"(?:(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}|VBRI.{6})(.{4})", re.DOTALL),
    "matroska": re.compile(rb"\x18\x53\x80\x67\x01(\0.{6})", re.DOTALL),
}
_ENDS_EARLY = "the sound ends earlier than the header says; the file may be damaged or cut short"
_TRACK_LEFT = "an audio track cannot be decoded, and was left out"


def open_container(file: IO[bytes]) -> Any:
    """PyAV's reader of the file, for the formats that we allow."""
    # Before version 19, PyAV fails on a title that is not UTF-8 unless told otherwise; from then on it cannot be told.
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    file.seek(0)
    return av.open(file, "r", container_options={"format_whitelist": FFMPEG_FORMATS}, **lenient)


def decode(file: IO[bytes], spool: IO[bytes]) -> Recording:
    """Decode every audio track to the end of `spool`."""
    tracks: list[Track] = []
    warnings: list[str] = []
    index, count = 0, 1  # the count of tracks is known once the file is open
    while index < min(count, MAX_TRACKS):
        try:
            source = open_container(file)  # once for each track, so that its samples lie together in the spool
        except (av.FFmpegError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UnknownFormatError(f"not audio in a known format, or damaged ({reason})") from error
        with source:
            if not (count := len(source.streams.audio)):
                raise DataError("it has no audio stream")
            if track := _decode_track(source, index, file, spool, tracks[0].origin if tracks else None, warnings):
                tracks.append(track)
        index += 1
    if not tracks:
        raise UnknownFormatError("not audio in a known format, or damaged (little or nothing in it decodes)")
    if len(tracks) < count:
        warnings.append(_TRACK_LEFT)
    recording = assemble([track.pieces() for track in tracks], spool)
    recording.warn(*warnings)
    return recording


def _decode_track(
    source: Any, index: int, file: IO[bytes], spool: IO[bytes], origin: float | None, warnings: list[str]
) -> Track | None:
    """None if the track is not usable. `origin` is the time stamp at which an earlier track starts the recording."""
    stream, kind = source.streams.audio[index], source.format.name.split(",")[0]
    if stream.codec_context is None:  # FFmpeg has no decoder for it
        return None
    if origin is None:
        slack = _SLACK if len(source.streams) > 1 else float("inf")
        track = Track(stream, kind, spool, (source.start_time or 0) / av.time_base, slack)
    else:
        track = Track(stream, kind, spool, origin, JITTER)
    ticks = [float(each.time_base or 0) for each in source.streams]
    reached, broken = 0.0, False  # the last time stamp of any stream, and whether the last packet is incomplete
    try:
        for packet in _packets(source):
            if packet.stream_index == stream.index:
                track.decode(packet)
            reached = max(reached, ((packet.pts or 0) + (packet.duration or 0)) * ticks[packet.stream_index])
            broken = packet.is_corrupt
    except (av.FFmpegError, ValueError):
        broken = True
    track.decode(None)
    if not track.seconds or track.bad_bytes > track.good_bytes:
        return None
    warnings += track.warnings()
    if kind == "mp3" or kind in _COUNTS_SAMPLES:
        reached = sum(pause + part.frames / part.rate for part, pause in track.pieces())
    promised = (source.duration or 0) / av.time_base
    warnings += _check_end(file, kind, promised, reached, broken, stream.codec_context.sample_rate)
    return track


def _packets(source: Any) -> Iterator[Any]:
    for _ in range(1000):
        try:
            yield from (packet for packet in source.demux() if packet.size)
        except BlockingIOError:  # after a run of junk, the MPEG demuxers ask to be called again
            continue
        except IndexError:  # older PyAV, at the end of a file in which a further stream has appeared
            pass
        return


def _check_end(file: IO[bytes], kind: str, promised: float, reached: float, broken: bool, rate: int) -> list[str]:
    """Refuse a file that is certainly cut, and return the warnings for one that may be. Times are seconds."""
    file.seek(0)
    tag = file.seek(id3_size(file.read(10)))
    head, size = file.read(8192), file.seek(0, os.SEEK_END) - tag
    if reached < promised - _SLACK:
        field = _SIZE_FIELDS[kind].search(head) if kind in _SIZE_FIELDS else None
        if kind in _COUNTS_SAMPLES or (field and int.from_bytes(field[1], "big") > size):
            raise cut_short(round(promised * rate), round(reached * rate))
        if kind in _GIVES_DURATION:
            return [_ENDS_EARLY]
    # FFmpeg marks the last packet of a streamed WAV or CAF as incomplete too.
    if not broken or kind == "wav" or (kind == "caf" and b"data" + b"\xff" * 8 in head):
        return []
    if kind in ("caf", "w64"):
        raise DataError("the file is cut short")
    return [BAD_END]
