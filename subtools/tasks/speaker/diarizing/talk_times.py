"""How long each person talks, over all recordings."""

from collections.abc import Mapping
from typing import NamedTuple

from subtools.reports.text_table import aligned
from subtools.tasks.speaker.diarizing.result import Diarization


class TalkTime(NamedTuple):
    speaker: str
    recordings: int
    turns: int
    seconds: float
    percent: float  # of everyone's talk


def talk_times(results: Mapping[str, Diarization], *, linked: bool) -> list[TalkTime]:
    """The most talkative first. Unless the labels are `linked`, an anonymous one holds only in its recording."""
    lengths: dict[str, list[float]] = {}
    heard_in: dict[str, set[str]] = {}
    for key, result in results.items():
        for start, end, label in result.turns:
            person = label if linked or len(results) == 1 or label in result.enrolled else f"{key}/{label}"
            lengths.setdefault(person, []).append(end - start)
            heard_in.setdefault(person, set()).add(key)
    total = sum(map(sum, lengths.values()))
    rows = [
        TalkTime(person, len(heard_in[person]), len(own), round(sum(own), 1), round(100 * sum(own) / total, 1))
        for person, own in lengths.items()
    ]
    return sorted(rows, key=lambda row: -row.seconds)


def talk_table(rows: list[TalkTime]) -> str:
    return "\n".join(aligned([TalkTime._fields, *(list(map(str, row)) for row in rows)], numbers=True))
