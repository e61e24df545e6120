"""results.json of the tasks other than the speaker's: named figures for each test set."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from subtools.files.records import write_json
from subtools.reports.text_table import aligned

Results = Mapping[str, Mapping[str, float]]  # the named figures of each test set


def report(task: str, results: Results, note: str, *, synthetic: bool, path: Path | None, as_json: bool) -> str:
    """Save the figures at `path`, if one is given, and return the text to print."""
    record = {"format_version": 1, "task": task, "synthetic": synthetic, "note": note, "results": results}
    if path:
        write_json(path, record)
    if as_json:
        return json.dumps(record, indent=2) + "\n"
    return "" if path else results_text(record) + "\n"


def results_text(record: Mapping[str, Any]) -> str:
    """A record of results.json as text: a block of figures for each test set, then the note."""
    lines = []
    for name, figures in record["results"].items():
        rows = [(key, f"{value:,}" if isinstance(value, int) else f"{value:.2f}") for key, value in figures.items()]
        lines += ["", name, *(f"  {line}" for line in aligned(rows, numbers=True))]
    lines += ["", record["note"]]
    if record["synthetic"]:
        lines.append("The data is generated, so this says nothing about real data.")
    return "\n".join(lines)
