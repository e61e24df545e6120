"""The rows of a manifest, whether a sheet or JSON, and which column holds what."""

import json
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from subtools.errors import SubtoolsError, excerpt, first_few, suggestion
from subtools.files.sheets import Row, column_name, read_sheet
from subtools.files.text import read_lines, read_text
from subtools.kaldi.datadir import AUDIO_SUFFIXES

log = logging.getLogger(__name__)


def _times(*words: str) -> list[str]:
    forms = ("{}", "{}time", "{}s", "{}sec", "{}secs", "{}seconds", "t{}", "time{}", "segment{}", "seg{}")
    forms_with_units = ("{}ms", "{}timems", "{}sample", "{}samples")
    return [form.format(word) for word in words for form in (*forms, *forms_with_units)]


_FILES = ["file", "filename", "audio", "audiofile", "wav"]
HEADINGS = {  # as `column_name` spells them; an earlier one wins
    "path": ["path", "filepath", "audiopath", "audiofilepath", "wavpath", *_FILES],
    "speaker": ["speaker", "speakerid", "spk", "spkid", "speakername", "clientid"],
    "channel": ["channel", "chan", "side"],
    "start": _times("start", "begin", "beg", "from", "onset", "offset"),
    "end": _times("end", "stop", "finish", "to", "until"),
    "duration": _times("duration", "dur", "length"),
    "recording": ["recording", "recordingid"],
    "session": ["session", "sessionid"],
    "gender": ["gender", "sex"],
    "text": ["text", "transcript", "sentence"],
}
_TIME_LIKE = re.compile(r"(?i)start|beg|onset|offset|(?<!g)end|stop|finish|dur|^t[012]$")
_UNITS = {
    "seconds": "s|secs?|seconds?",
    "milliseconds": r"ms|msecs?|milli\w*",
    "samples": "samples?",
    "other": "mins?|minutes?|frames?",
}


class Table(NamedTuple):
    """A manifest's rows, and what its header says of them."""

    header: list[str]
    places: dict[str, int]  # for each of HEADINGS that it has
    rows: list[Row]
    unit: str | None = None  # of the times, if their headings name it


def read_manifest(path: Path, encoding: str, own_names: Mapping[str, str]) -> Table:
    """`own_names` gives the manifest's heading for any of HEADINGS, in place of the usual ones."""
    if unknown := [name for name in own_names if name not in HEADINGS]:
        raise SubtoolsError(
            f"unknown column {unknown[0]}, in {unknown[0]}=<heading>; {suggestion(unknown[0], HEADINGS)}"
        )
    headings = HEADINGS | {name: [column_name(heading)] for name, heading in own_names.items()}
    if re.match(r"\{|\[\s*(\{|$)", next(read_lines(path), (0, ""))[1]):
        rows = _json_rows(path, re.sub("\r\n?", "\n", read_text(path, encoding)))
        if "speaker" not in own_names:
            headings["speaker"] = [*headings["speaker"], "label"]  # NeMo's name
    else:
        rows = list(read_sheet(path, encoding=encoding))
    for position, (line, cells) in enumerate(rows[:20]):
        places = _places(cells, headings, own_names)
        if places.keys() >= {"path", "speaker", *own_names}:
            _check_unused(f"{path}:{line}", cells, places)
            return Table(cells, places, rows[position + 1 :], _unit(f"{path}:{line}", cells, places))
    if not own_names and (table := _without_header(path, rows)):
        return table
    needed = " and ".join(({"path": "path", "speaker": "speaker"} | dict(own_names)).values())
    found = f"it starts with {excerpt(', '.join(rows[0][1]), 200)}" if rows else "it is empty"
    raise SubtoolsError(
        f"{path} needs a header with the columns {needed}, split by commas or tabs; {found}. For other names, give "
        "import-corpus --columns speaker=NAME,path=NAME, or a recipe --set corpus.columns.speaker=NAME"
    )


def _places(cells: list[str], headings: Mapping[str, list[str]], own_names: Mapping[str, str]) -> dict[str, int]:
    names = [column_name(cell) for cell in cells]
    places: dict[str, int] = {}
    for column in dict.fromkeys([*own_names, *headings]):  # the user's choices come first
        free = [names.index(heading) for heading in headings[column] if heading in names]
        if column not in own_names:
            free = [at for at in free if at not in places.values()]
        if free:
            places[column] = free[0]
    return places


def _json_rows(path: Path, text: str) -> list[Row]:
    """A header of all keys, and a row for each object: one a line as in NeMo, in a list, or by id as in SpeechBrain."""
    records: list[tuple[int, Any]] = []
    decoder, next_value = json.JSONDecoder(), re.compile(r"[^\s\ufeff\x1a]")
    line, start, end = 1, 0, 0
    try:
        while found := next_value.search(text, end):
            line, start = line + text.count("\n", start, found.start()), found.start()
            record, end = decoder.raw_decode(text, start)
            records.append((line, record))
    except json.JSONDecodeError as error:
        raise SubtoolsError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise SubtoolsError(f"{path}:{line}: not valid JSON: {error}") from error
    if len({number for number, _ in records}) < len(records):
        raise SubtoolsError(f"{path} has several JSON objects on one line; put each on a line of its own")
    if len(records) == 1:
        whole = records[0][1]
        if isinstance(whole, list):
            records = list(enumerate(whole, 1))
        elif all(isinstance(value, dict) for value in whole.values()):
            records = list(enumerate(whole.values(), 1))
    if others := [number for number, record in records if not isinstance(record, dict)]:
        raise SubtoolsError(f'{path}:{others[0]}: expected an object, such as {{"path": "a.wav", "speaker": "ann"}}')
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [(number, [_json_cell(record.get(key)) for key in keys]) for number, record in records]
    return [(1, keys), *rows]


def _json_cell(value: object) -> str:
    return "" if value is None else str(value).strip().encode(errors="replace").decode()  # JSON admits lone surrogates


def _without_header(path: Path, rows: list[Row]) -> Table | None:
    """Lines of `path speaker` or `speaker path`."""
    if not rows or any(len(cells) > 2 for _, cells in rows):
        return None
    if path.suffix == ".scp":
        raise SubtoolsError(f"{path} names no speakers; give its data directory, with a utt2spk")
    first = rows[0][1][0]
    if all(len(cells) == 1 for _, cells in rows) and not any(map(os.path.isfile, (Path(first), path.parent / first))):
        split = str.split if _is_audio(first) else str.rsplit  # the path may hold spaces
        rows = [(line, split(cells[0], None, 1)) for line, cells in rows]
    at = next((at for at, cell in enumerate(rows[0][1]) if _is_audio(cell)), None)
    return None if at is None else Table(["", ""], {"path": at, "speaker": 1 - at}, rows)


def _is_audio(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES


def _unit(where: str, cells: list[str], places: dict[str, int]) -> str | None:
    """The unit that the headings of the times name."""
    used = ["start", "end"] if "end" in places or "start" not in places else ["start", "duration"]
    units = {}
    for heading in (cells[places[column]] for column in used if column in places):
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", heading).lower()
        units[heading] = next((unit for unit, names in _UNITS.items() if re.search(rf"\b({names})\b", words)), None)
    odd = [heading for heading, unit in units.items() if unit not in (None, "seconds")]
    if odd and (len(set(units.values())) > 1 or units[odd[0]] == "other"):
        raise SubtoolsError(
            f"{where}: the column {odd[0]} must be in seconds, unless all the times are headed (ms), or all (samples)"
        )
    return next(filter(None, units.values()), None)


def _check_unused(where: str, cells: list[str], places: dict[str, int]) -> None:
    """A time that was passed over would give a speaker someone else's speech."""
    names = [column_name(cell) for cell in cells]
    if twice := [cells[at] for at in places.values() if names.count(names[at]) > 1]:
        raise SubtoolsError(f"{where}: two columns are named {twice[0]}; remove one")
    unused = [cell for at, cell in enumerate(cells) if cell and at not in places.values()]
    has_span = "start" in places and ("end" in places or "duration" in places)
    suspects = [cell for cell in unused if _TIME_LIKE.search(cell) and ("start" in places or "dur" not in cell.lower())]
    if suspects and not has_span:
        raise SubtoolsError(
            f"{where}: {suspects[0]} looks like a time. If it is, name it start, end or duration, in the file or with "
            "--columns; if not, rename or remove it"
        )
    if unused:
        log.info("columns not used: %s", first_few(unused, 8))
