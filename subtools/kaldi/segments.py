"""The lines of `segments`, and channel names."""

import math
from typing import NamedTuple

from subtools.errors import DataError, excerpt
from subtools.files.text import fields

_CHANNELS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}


class Segment(NamedTuple):
    """The stretch of a recording that an utterance is: the value of one line of `segments`."""

    recording: str
    start: float  # seconds
    end: float | None  # None: to the end of the recording
    channel: int | None

    @classmethod
    def parse(cls, value: str) -> "Segment":
        """Parse `recording start end [channel]`, where an end of -1 is the recording's end."""
        parts = fields(value)
        try:
            start, end = float(parts[1]), float(parts[2])
            if len(parts) > 4 or not math.isfinite(start + end):
                raise ValueError(value)
        except (IndexError, ValueError):
            raise DataError(f"the segment {excerpt(value)} is not `recording start end [channel]`") from None
        if start < 0 or (end <= start and end != -1):
            raise DataError(f"the segment from {parts[1]} to {parts[2]} s is empty or starts before 0")
        return cls(parts[0], start, None if end == -1 else end, parse_channel(parts[3]) if len(parts) == 4 else None)


def parse_channel(text: str) -> int:
    if text.isascii() and text.isdigit() and len(text) < 5:
        return int(text)
    if text.lower() in _CHANNELS:
        return _CHANNELS[text.lower()]
    raise DataError(f"{excerpt(text)} is not a channel; write 0, 1, ... (counting from 0), A or B, or left or right")
