"""JSON records, with their format version."""

import json
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError
from subtools.files import guard
from subtools.files.atomic import write_text


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path, *, format_version: int | None = None) -> dict[str, Any]:
    """Read a JSON object. With `format_version`, refuse one that a later release wrote."""
    guard.note_input(path)
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise SubtoolsError(f"{path} is damaged ({error}); restore it or make it again") from error
    if not isinstance(value, dict):
        raise SubtoolsError(f"{path} is damaged (not a JSON object); restore it or make it again")
    if format_version is not None:
        found = value.get("format_version")
        if not isinstance(found, int):
            raise SubtoolsError(f"{path} has no format_version, so subtools did not write it")
        if found > format_version:
            raise SubtoolsError(
                f"{path} has format {found}; this release reads up to {format_version}. Upgrade subtools"
            )
    return value
