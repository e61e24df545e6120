"""origin.json, which says what model and data gave a folder of predictions."""

from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError
from subtools.files.records import read_json

ORIGIN = "origin.json"


def read_origin(folder: Path) -> dict[str, Any]:
    if not (folder / ORIGIN).is_file():
        raise SubtoolsError(f"{folder} has no {ORIGIN}, so stage 4 has not written it, or did not finish")
    return read_json(folder / ORIGIN, format_version=1)
