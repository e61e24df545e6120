"""Enrolment tables, which say what utterances each model is made of."""

import re
from collections.abc import Container
from pathlib import Path

from subtools.errors import SubtoolsError, excerpt
from subtools.files.sheets import column_name, read_sheet
from subtools.files.text import fields
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.trial_columns import MODEL_HEADINGS, find_heading, find_side, with_side

ENROLL_MAP = "enroll.map"  # in a data directory: `model utterance utterance ...`, for trials that name models
# `utt1` alone may be an id, so a heading is numbered only after "id", as in SdSV's enroll-file-id1.
_UTTERANCES = re.compile(r"(enroll?(ment)?)?(segment|utt|utterance|file|wav)(s|ids?\d*)?")


def read_enrollment(path: Path) -> dict[str, str]:
    """Each model's utterances, with spaces between, from a spk2utt or from a table with a row for each segment.

    Under a header, as NIST's and SdSV's tables have, columns such as a phrase or a gender are passed over.
    """
    rows = list(read_sheet(path, spaces=True))
    model_at, side_at, unused = 0, None, {0}
    for position, (_, cells) in enumerate(rows[:10]):
        names = [column_name(cell) for cell in cells]
        others = ["" if _UTTERANCES.fullmatch(name) else name for name in names]
        if others != names and (found := find_heading(others, MODEL_HEADINGS)) is not None:
            rows = rows[position + 1 :]
            model_at, side_at, unused = found, find_side(names, rows), {at for at, name in enumerate(others) if name}
            break
    models: dict[str, list[str]] = {}
    for number, cells in rows:
        keys = [cell for at, cell in enumerate(cells) if cell and at not in unused]
        if not keys or max(model_at, side_at or 0) >= len(cells) or not cells[model_at]:
            raise SubtoolsError(f"{path}:{number}: expected `model utterance ...`, found {excerpt(' '.join(cells))}")
        side = "" if side_at is None else cells[side_at]
        models.setdefault(cells[model_at], []).extend(with_side(key, side) for key in keys)
    return {model: " ".join(dict.fromkeys(keys)) for model, keys in models.items()}


def enrolled_keys(words: str, known: Container[str]) -> list[str]:
    """The utterances of one model. ASVspoof joins them with commas, but a `known` id may hold a comma itself."""
    return [key for word in fields(words) for key in ([word] if word in known else word.strip(",").split(","))]


def speakers_with_models(data: DataDir) -> dict[str, str]:
    """The speaker of each utterance, and of each model in the directory's enroll.map."""
    if not data.has(ENROLL_MAP):
        return data.utt2spk
    models = read_enrollment(data.path / ENROLL_MAP)
    firsts = {name: enrolled_keys(words, data.utt2spk)[0] for name, words in models.items()}
    return {name: data.utt2spk.get(key, name) for name, key in firsts.items()} | data.utt2spk
