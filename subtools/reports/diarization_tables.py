"""Diarization's error rates as a table."""

from collections.abc import Mapping
from typing import Any

from subtools.diarization.alignment import Convention
from subtools.diarization.scoring import RATES
from subtools.reports.text_table import aligned


def score_table(record: Mapping[str, Any]) -> list[list[str]]:
    """A heading, a row for each recording of a `score_record`, and a row for all."""
    rows = [["recording", "DER %", "miss", "false alarm", "confusion", "JER %", "speech s", "speakers", "found"]]
    for name, figures in [*record["recordings"].items(), ("all", record)]:
        numbers = [figures[key] for key in (*RATES, "scored_seconds")]
        cells = ["-" if number is None else f"{number:.2f}" for number in numbers]
        rows.append([name, *cells, str(figures["reference_speakers"]), str(figures["system_speakers"])])
    return rows


def score_text(record: Mapping[str, Any]) -> str:
    lines = aligned(score_table(record), numbers=True)
    convention = Convention(record["collar"], record["skip_overlap"])
    return "\n".join([*lines, "", f"DER {record['der']:.2f}%. Convention: {convention}."])
