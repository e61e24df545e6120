"""Segments as subtitles and as plain text."""

import html
import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise

from subtools.transcripts.segments import Segment
from subtools.transcripts.words import joined

# SRT has no escapes. This invisible character keeps a player from taking text for a tag or a time.
WORD_JOINER = "\u2060"
_SRT_MARKUP = re.compile(r"(?<=<)(?=[/A-Za-z])|(?<=\{)(?=\\)|(?<=--)(?=>)")
_CUE_CHARACTERS = 84  # two lines of a subtitle


def srt_text(segments: Sequence[Segment]) -> str:
    blocks = []
    for number, cue in enumerate(_cues(segments), 1):
        times = f"{_clock(cue.start)} --> {_clock(cue.end)}".replace(".", ",")
        blocks.append(f"{number}\n{times}\n{_SRT_MARKUP.sub(WORD_JOINER, _line(cue.speaker, cue.text))}\n\n")
    return "".join(blocks)


def vtt_text(segments: Sequence[Segment]) -> str:
    """The speaker is the cue's voice. Without words it is also the cue's text."""
    from webvtt import Caption, WebVTT  # here, as a small installation may be without it

    captions = [
        Caption(_clock(cue.start), _clock(cue.end), f"<v {_escaped(cue.speaker)}>{_escaped(cue.text or cue.speaker)}")
        for cue in _cues(segments)
    ]
    return WebVTT(captions=captions).content


def plain_text(segments: Sequence[Segment]) -> str:
    """A line each time that the speaker changes."""
    lines = []
    for speaker, group in groupby(segments, lambda segment: segment.speaker):
        own = list(group)
        text = joined([segment.text for segment in own])
        lines.append(f"[{_clock(own[0].start)[:-4]} - {_clock(own[-1].end)[:-4]}] {_line(speaker, text)}\n")
    return "".join(lines)


WRITERS: dict[str, Callable[[Sequence[Segment]], str]] = {".srt": srt_text, ".vtt": vtt_text, ".txt": plain_text}


def _cues(segments: Sequence[Segment]) -> list[Segment]:
    """The segments in the order of time, with the long ones cut to fit a screen."""
    cues = sorted((cue for segment in segments for cue in _cut(segment)), key=lambda cue: cue.start)
    return [cue._replace(end=max(cue.end, cue.start + 0.01)) for cue in cues]  # players skip a cue of no length


def _cut(segment: Segment) -> Iterator[Segment]:
    """Parts of about equal length, cut between words."""
    text, parts = segment.text, math.ceil(len(segment.text) / _CUE_CHARACTERS)
    start, first, at = segment.start, 0, 0
    for word, following in pairwise(segment.words):
        at = text.index(word.word, at) + len(word.word)
        if parts > 1 and at - first >= (len(text) - first) / parts:
            yield Segment(start, word.end, segment.speaker, text[first:at].strip())
            start, first, parts = following.start, at, parts - 1
    yield Segment(start, segment.end, segment.speaker, text[first:].strip())


def _line(speaker: str, text: str) -> str:
    return " ".join((f"{speaker}: {text}" if text else speaker).splitlines())


def _escaped(text: str) -> str:
    return html.escape(" ".join(text.splitlines()), quote=False)


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
