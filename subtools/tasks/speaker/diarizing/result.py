"""What diarization says of one recording."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from subtools.diarization.rttm import rttm_text
from subtools.diarization.turns import Turn, exclusive


@dataclass(frozen=True, eq=False)
class Diarization:
    """The answer of `SpeakerModel.diarize`. Printed, it is a line for each turn."""

    turns: list[Turn]  # (start, end, speaker) in seconds, sorted; those of different speakers may overlap
    embeddings: dict[str, NDArray[np.float32]]  # of each speaker, in the order of their first words
    enrolled: dict[str, float] = field(default_factory=dict)  # the score of each speaker that a store has named
    channels: dict[str, int] = field(default_factory=dict)  # of each speaker, where a channel was chosen
    warnings: list[str] = field(default_factory=list)
    segmentation: str | None = None  # the route: "local", or "windows", which cannot label overlap

    @property
    def speakers(self) -> list[str]:
        return list(self.embeddings)

    def exclusive(self) -> list[Turn]:
        """The turns with one speaker at a time, for a transcript. In an overlap, whoever began first goes on."""
        return exclusive(self.turns)

    def rttm(self, recording: str) -> str:
        """The turns as the text of an RTTM file."""
        return rttm_text({"_".join(recording.split()): self.turns})

    def __str__(self) -> str:
        return "\n".join(f"{start:8.2f} {end:8.2f}  {speaker}" for start, end, speaker in self.turns) or "no speech"

    def to_json(self) -> dict[str, Any]:
        speakers = [
            {
                "speaker": name,
                "seconds": round(sum(turn.end - turn.start for turn in self.turns if turn.speaker == name), 3),
                "score": self.enrolled.get(name),
                "channel": self.channels.get(name),
                "embedding": embedding.tolist(),
            }
            for name, embedding in self.embeddings.items()
        ]
        return {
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
        )
