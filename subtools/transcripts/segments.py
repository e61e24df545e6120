"""The lines of a transcript with speakers."""

from typing import Any, NamedTuple, Self


class Word(NamedTuple):
    """A word with its punctuation, or a character of a script without spaces. Times are in seconds."""

    start: float
    end: float
    word: str


class Segment(NamedTuple):
    """A sentence, or one speaker's part of it. Without a transcript it is a turn, and has no text."""

    start: float
    end: float
    speaker: str
    text: str = ""
    words: tuple[Word, ...] = ()  # in the order of the text

    def to_json(self) -> dict[str, Any]:
        record = {"start": self.start, "end": self.end, "speaker": self.speaker, "text": self.text}
        return record | {"words": [word._asdict() for word in self.words]} if self.words else record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        words = tuple(Word(**word) for word in record.get("words", ()))
        return cls(record["start"], record["end"], record["speaker"], record["text"], words)
