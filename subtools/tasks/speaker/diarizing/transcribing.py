"""Adding the words to a recording's turns, from a transcript or a recogniser."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from subtools.arrays import Array
from subtools.backend.transforms import apply_steps
from subtools.diarization.turns import Turn, union
from subtools.errors import SubtoolsError
from subtools.files import absolute
from subtools.files.text import LEGACY, decode
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.tasks.speaker.diarizing.streams import Stream, embed_spans
from subtools.tasks.speaker.diarizing.whisper import Whisper
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import is_path
from subtools.tasks.speaker.published.whisper import resolve_whisper
from subtools.transcripts.attribution import attribute
from subtools.transcripts.reading import Transcript, from_whisper, parse_transcripts, read_transcripts
from subtools.transcripts.segments import Segment
from subtools.transcripts.timing import check_fit, timed_words

_LONGEST_SAMPLE = 10  # seconds of a doubtful segment that are embedded
_LEAST_COVERED = 0.5  # of the speech, between a transcript's first and last word


@dataclass(frozen=True)
class WordSource:
    """Where the words come from, if anywhere. It is handed from a tool to its jobs."""

    transcript: str | None = None
    asr: str | None = None
    language: str | None = None
    encoding: str = LEGACY

    def __post_init__(self) -> None:
        if self.transcript and self.asr:
            raise SubtoolsError("the words come from either --transcript or --asr; give one")
        if self.language and not self.asr:
            raise SubtoolsError("--language is for the recogniser; give --asr too")

    def resolved(self) -> Self:
        """With absolute paths, and with the recogniser downloaded."""
        transcript = self.transcript and str(absolute(self.transcript))
        return replace(self, transcript=transcript, asr=self.asr and str(resolve_whisper(self.asr)))

    def load(self, recordings: Collection[str], device: str) -> dict[str, Transcript | Whisper | None]:
        """What `add_words` takes for each recording."""
        if self.transcript:
            return dict(read_transcripts(Path(self.transcript), recordings, self.encoding))
        return dict.fromkeys(
            recordings, Whisper(resolve_whisper(self.asr), self.language, device) if self.asr else None
        )


def word_source(transcript: Any, asr: object, language: str | None, encoding: str) -> WordSource | Transcript:
    """For the API, whose `transcript` is a path, an open file with a name, or Whisper's result."""
    source = WordSource(None if transcript is None else str(transcript), str(asr) if asr else None, language, encoding)
    if transcript is None or is_path(transcript):
        return source
    if not hasattr(transcript, "read"):
        return from_whisper(transcript, "the transcript")
    name, content = str(getattr(transcript, "name", "a file without a name")), transcript.read()
    text = content if isinstance(content, str) else decode(content, Path(name), encoding)
    return parse_transcripts(text, name, [Path(name).stem])[Path(name).stem]


def add_words(result: Diarization, words: Transcript | Whisper, stream: Stream, model: LoadedModel) -> Diarization:
    segments, language, warnings = [], None, list(result.warnings)
    if isinstance(words, Whisper):
        # Each party of a call is recognised alone, so that both are heard where they talk at once.
        for channel in dict.fromkeys(map(result.channels.get, result.speakers)):
            own = stream if channel is None else stream.channel(channel)
            turns = [turn for turn in result.turns if result.channels.get(turn.speaker) == channel]
            transcript = words(own, _speech(turns))
            segments += _segments(transcript, turns, result, own, model)
            language = language or transcript.language
    else:
        speech, language = _speech(result.turns), words.language
        if not words.is_empty:
            check_fit(words, speech, stream.seconds)
        segments = _segments(words, result.turns, result, stream, model)
        first, last = min((one.start for one in segments), default=0), max((one.end for one in segments), default=0)
        if np.diff(speech.clip(first, last)).sum() < _LEAST_COVERED * np.diff(speech).sum():
            warnings.append(f"most of the speech lies outside the transcript, which is of {first:.0f} to {last:.0f} s")
    segments.sort(key=lambda segment: segment.words[0].start)
    return replace(result, transcript=segments, language=language, warnings=warnings)


def _segments(
    transcript: Transcript, turns: list[Turn], result: Diarization, stream: Stream, model: LoadedModel
) -> list[Segment]:
    def directions(embeddings: Array) -> Array:
        transformed = apply_steps(model.backend.steps, embeddings)
        return transformed / np.maximum(np.linalg.norm(transformed, axis=1, keepdims=True), 1e-9)

    def voices(spans: Array, speakers: Sequence[str]) -> Array:
        heard = embed_spans(model, stream, np.minimum(spans, spans[:, :1] + _LONGEST_SAMPLE), "attribution")
        return directions(heard) @ directions(np.array([result.embeddings[name] for name in speakers])).T

    if transcript.is_empty:
        return []
    return attribute(timed_words(transcript, _speech(turns), stream.seconds), turns, voices)


def _speech(turns: list[Turn]) -> Array:
    return union((turn.start, turn.end) for turn in turns)
