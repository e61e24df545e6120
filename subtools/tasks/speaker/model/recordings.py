"""What the Python API takes as a recording: a file, by its name or its content, or samples."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from subtools.arrays import as_array as as_array
from subtools.audio.reader import AudioReader, Clip
from subtools.errors import DataError


class Samples(Protocol):
    """An array or a tensor of any library."""

    def __array__(self) -> Any: ...


Audio: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Samples


_MOST_CHANNELS = 8
_LOUDEST = 16  # of floats on the scale of 1; anything louder is on the scale of integers


def is_path(audio: object) -> bool:
    return isinstance(audio, str | os.PathLike)


def is_list(audio: object) -> bool:
    return isinstance(audio, Sequence) and not isinstance(audio, str | bytes | bytearray | memoryview)


def listed(audio: Any) -> Sequence[Audio]:
    return audio if is_list(audio) else [audio]


def name_of(audio: Audio | Clip, place: int) -> str:
    """What messages call a recording. That of a whole file is its path."""
    if isinstance(audio, Clip):
        return f"{audio.location} from {audio.start:g} s" if audio.is_segment else audio.location
    return os.fspath(audio) if isinstance(audio, str | os.PathLike) else f"recording {place}"


def file_of(audio: Audio | Clip) -> Path | None:
    """The file that a recording lies in, if it is one."""
    name = audio.location.removesuffix(":0") if isinstance(audio, Clip) else audio  # see `file_location`
    return Path(name) if isinstance(name, str | os.PathLike) and os.path.isfile(name) else None


def key_of(audio: Audio) -> str | int:
    """A key that is equal for two mentions of one path, or of one object."""
    return os.path.realpath(audio) if isinstance(audio, str | os.PathLike) else id(audio)


def open_clip(reader: AudioReader, audio: Audio | Clip, sample_rate: int | None, label: str) -> Clip:
    """A recording as a clip that `reader` can read."""
    return audio if isinstance(audio, Clip) else Clip(hold(reader, audio, sample_rate, label))


def hold(reader: AudioReader, audio: Audio, sample_rate: int | None, label: str) -> str:
    """Open `audio` in the reader, and return its location there. A name is a file's, never a command."""
    if isinstance(audio, str | os.PathLike):
        reader.hold_file(os.fspath(audio))
        return os.fspath(audio)
    if isinstance(audio, bytes | bytearray | memoryview) or hasattr(audio, "read"):
        reader.hold(label, _content(audio))
        return label
    samples = _samples(audio)
    if sample_rate is None:
        raise DataError("samples need their sample_rate, as in embed(samples, sample_rate=16000)")
    reader.hold_samples(label, samples, int(sample_rate))
    return label


def _content(audio: Any) -> bytes:
    """The bytes of an audio file. An open file that can seek is read from its start, so that it can be given twice."""
    if not hasattr(audio, "read"):
        return bytes(audio)
    try:
        if hasattr(audio, "seekable") and audio.seekable():
            audio.seek(0)
        content = audio.read()
    except (OSError, ValueError) as error:
        raise DataError(f"the file cannot be read ({error}); it must be open, in binary mode") from error
    if not isinstance(content, bytes):
        raise DataError(f"its read() gives {type(content).__name__}, not bytes; open it in binary mode")
    return content


def _samples(audio: object) -> NDArray[np.float32]:
    """The array or tensor as float32 [samples, channels], from -1 to 1."""
    try:
        array = as_array(audio)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"the {type(audio).__name__} cannot be read as an array of samples ({error})") from error
    if not (array.dtype.kind == "f" or array.dtype in (np.int16, np.int32)) or array.ndim not in (1, 2):
        found = f"{type(audio).__name__} of {array.dtype} with the shape {array.shape}"
        raise DataError(f"expected a file's name or bytes, or an array of float, int16 or int32 samples; found {found}")
    if array.ndim == 1 or len(array) == 1:
        array = array.reshape(-1, 1)
    elif not 0 < array.shape[1] <= _MOST_CHANNELS:
        raise DataError(
            f"an array of the shape {array.shape} is not [samples, channels]. Give several recordings as a list, and "
            "transpose one whose channels come first"
        )
    if array.dtype.kind == "i":
        return (array / (np.iinfo(array.dtype).max + 1)).astype(np.float32)
    peak = float(np.abs(array).max(initial=0))
    if _LOUDEST < peak < np.inf:
        raise DataError(f"float samples lie between -1 and 1, and these reach {peak:g}; divide them by 32768")
    return array.astype(np.float32)
