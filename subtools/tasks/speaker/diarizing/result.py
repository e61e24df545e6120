"""What diarization says of one recording."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from subtools.diarization.rttm import rttm_text
from subtools.diarization.turns import Turn, exclusive
from subtools.files.atomic import write_text
from subtools.reports.review import review_page
from subtools.transcripts.segments import Segment
from subtools.transcripts.writing import WRITERS, plain_text

WORD_FORMATS = (*WRITERS, ".json", ".html")  # a file with any other suffix gets RTTM


@dataclass(frozen=True, eq=False)
class Diarization:
    """The answer of `SpeakerModel.diarize`. Printed, it is the transcript, or without words a line for each turn."""

    turns: list[Turn]  # (start, end, speaker) in seconds, sorted; those of different speakers may overlap
    embeddings: dict[str, NDArray[np.float32]]  # of each speaker, in the order of their first words
    enrolled: dict[str, float] = field(default_factory=dict)  # the score of each speaker that a store has named
    channels: dict[str, int] = field(default_factory=dict)  # of each speaker, where a channel was chosen
    warnings: list[str] = field(default_factory=list)
    segmentation: str | None = None  # the route: "local", or "windows", which cannot label overlap
    duration: float | None = None  # of the recording, in seconds
    transcript: list[Segment] | None = None  # None if no words were asked for
    language: str | None = None  # as the recogniser or the transcript gives it
    audio: Path | None = None  # the file, for the page's player

    @property
    def segments(self) -> list[Segment]:
        """Who said what, by time. Without words they are the turns, with no text."""
        return [Segment(*turn) for turn in self.turns] if self.transcript is None else self.transcript

    @property
    def speakers(self) -> list[str]:
        return list(self.embeddings)

    def exclusive(self) -> list[Turn]:
        """The turns with one speaker at a time, for a transcript. In an overlap, whoever began first goes on."""
        return exclusive(self.turns)

    def rttm(self, recording: str) -> str:
        """The turns as the text of an RTTM file."""
        return rttm_text({"_".join(recording.split()): self.turns})

    def save(self, path: str | os.PathLike[str], recording: str | None = None) -> None:
        """Write what the suffix names: .srt, .vtt, .txt, .json or .html, and otherwise RTTM. No voice print is saved.

        `recording` is the id or title, by default the audio file's name without its suffix.
        """
        path, suffix = Path(path), Path(path).suffix.lower()
        recording = recording or (self.audio or path).stem
        if suffix in WRITERS:
            text = WRITERS[suffix](self.segments)
        elif suffix == ".json":
            text = json.dumps({"recording": recording} | self.to_json(embeddings=False), ensure_ascii=False) + "\n"
        elif suffix == ".html":
            text = review_page(recording, self.to_json(embeddings=False), self.audio, path)
        else:
            text = self.rttm(recording)
        write_text(path, text)

    def __str__(self) -> str:
        if self.transcript:
            return plain_text(self.transcript).rstrip()
        return "\n".join(f"{start:8.2f} {end:8.2f}  {speaker}" for start, end, speaker in self.turns) or "no speech"

    def to_json(self, *, embeddings: bool = True) -> dict[str, Any]:
        speakers = [
            {
                "speaker": name,
                "seconds": round(sum(turn.end - turn.start for turn in self.turns if turn.speaker == name), 3),
                "score": self.enrolled.get(name),
                "channel": self.channels.get(name),
            }
            | ({"embedding": embedding.tolist()} if embeddings else {})
            for name, embedding in self.embeddings.items()
        ]
        return {
            "segments": [segment.to_json() for segment in self.segments],
            "transcribed": self.transcript is not None,
            "language": self.language,
            "duration": self.duration,
            "turns": [turn._asdict() for turn in self.turns],
            "exclusive_turns": [turn._asdict() for turn in self.exclusive()],
            "speakers": speakers,
            "warnings": self.warnings,
            "segmentation": self.segmentation,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        speakers = {facts["speaker"]: facts for facts in record["speakers"]}
        return cls(
            [Turn(**turn) for turn in record["turns"]],
            {name: np.array(facts["embedding"], np.float32) for name, facts in speakers.items()},
            {name: facts["score"] for name, facts in speakers.items() if facts["score"] is not None},
            {name: facts["channel"] for name, facts in speakers.items() if facts["channel"] is not None},
            record["warnings"],
            record.get("segmentation"),
            record.get("duration"),
            list(map(Segment.from_json, record["segments"])) if record.get("transcribed") else None,
            record.get("language"),
        )
