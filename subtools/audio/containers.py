"""What libsndfile cannot read, or cannot seek in exactly (m4a, mp3, webm, video), decoded through PyAV."""

import os
import re
import struct
from typing import IO

import av
import numpy as np

from subtools.audio.recording import RawRecording, check_size, cut_short
from subtools.errors import DataError

# Playlists and other formats that make FFmpeg open further files or addresses are left out.
FORMATS = "mov,mp3,aac,matroska,ogg,flac,wav,amr,asf,avi,mpeg,mpegts,flv,ac3,wv,ape,caf,aiff"


def decode(file: IO[bytes], spool: IO[bytes]) -> RawRecording:
    """Decode the first audio stream into `spool`."""
    _check_boxes(file)
    file.seek(0)
    has_length = re.search(b"Xing|Info|VBRI", file.read(8192)) is not None  # the marks of an mp3 that counts its frames
    file.seek(0)
    frames, rate, channels = 0, 0, 0
    try:
        with av.open(file, "r", container_options={"format_whitelist": FORMATS}, metadata_errors="ignore") as source:
            if not source.streams.audio:
                raise DataError("it has no audio stream")
            stream = source.streams.audio[0]
            promised = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else 0.0
            if source.format.name.startswith("matroska") and len(source.streams) == 1:
                promised = (source.duration or 0) / av.time_base
            elif source.format.name not in ("flac", "mp3") or (source.format.name == "mp3" and not has_length):
                promised = 0.0  # only estimated from the bit rate, or checked already
            to_float = av.AudioResampler(format="flt")
            for decoded in source.decode(stream):
                for frame in to_float.resample(decoded):
                    rate, channels = frame.sample_rate, frame.layout.nb_channels
                    frames += frame.samples
                    check_size(rate, frames)
                    spool.write(frame.to_ndarray().astype(np.float32, copy=False).tobytes())
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        what = "the file is damaged or cut short" if frames else "not audio in a known format, or damaged"
        raise DataError(f"{what} ({reason})") from error
    if not frames:
        raise DataError("not audio in a known format, or empty")
    if frames < (promised - 0.25) * rate:  # the slack covers an encoder's delay and padding
        raise cut_short(round(promised * rate), frames)
    return RawRecording(spool, 0, "=f4", rate, channels, frames)


def _check_boxes(file: IO[bytes]) -> None:
    """An MP4 is a row of boxes with their sizes, so a cut shows before anything is decoded."""
    end, position = file.seek(0, os.SEEK_END), 0
    while position + 16 <= end:
        file.seek(position)
        size, name, long_size = struct.unpack(">I4sQ", file.read(16))
        size = long_size if size == 1 else size
        if size < 8 or (position == 0 and name != b"ftyp"):
            return
        position += size
        if position > end and name in (b"mdat", b"moov"):
            raise cut_short(position, end, "bytes")
