"""A clip's record in LAION's form: `text`, `tag` and perhaps augmented captions. Tables keep it in utt2json."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from subtools.errors import DataError, SubtoolsError
from subtools.files.text import decode, read_text, to_bytes

RECORDS = "utt2json"
CLASSES = "classes.json"  # name to index
LABELLED = "labelled"  # marks a set whose captions were made from its labels
_FIELDS = {"none": "text", "all": "text_augment_all", "augment_only": "text_augment_t5"}

Record = dict[str, Any]


def parse_record(text: str | bytes | None) -> Record:
    if text is None:
        raise DataError("it has no JSON record of captions")
    try:
        record = json.loads(decode(to_bytes(text) if isinstance(text, str) else text, "a record of captions"))
    except (ValueError, RecursionError) as error:
        raise DataError(f"its JSON is malformed ({error})") from error
    if not isinstance(record, dict):
        raise DataError("its JSON is not an object with `text`")
    return record


def strings(record: Record, field: str) -> list[str]:
    """The strings in a field that holds one or a list, without the blank ones."""
    value = record.get(field) or []
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
        raise DataError(f"its `{field}` is neither a string nor a list of strings")
    return [item.encode("utf-8", "replace").decode() for item in values if item.strip()]  # JSON admits lone surrogates


def captions_of(record: Record, mode: str = "none") -> list[str]:
    if captions := strings(record, _FIELDS[mode]) or strings(record, "text"):
        return captions
    raise DataError("it has no caption in `text`")


def sentence(template: str, labels: Sequence[str]) -> str:
    """The template with its {} replaced by the labels, as in "dog, rain and wind"."""
    names = [" ".join(label.replace("_", " ").split()) for label in labels]
    return template.replace("{}", " and ".join(filter(None, [", ".join(names[:-1]), names[-1]])))


def from_labels(labels: Sequence[str], templates: Iterable[str]) -> Record:
    return {"text": [sentence(template, labels) for template in templates] if labels else [], "tag": list(labels)}


def read_classes(path: Path) -> dict[str, int]:
    try:
        classes = json.loads(read_text(path))
    except ValueError as error:
        raise SubtoolsError(f"{path} is not JSON ({error})") from error
    indexes: list[Any] = list(classes.values()) if isinstance(classes, Mapping) else [None]
    if not all(isinstance(index, int) for index in indexes) or sorted(indexes) != list(range(len(indexes))):
        raise SubtoolsError(f'{path} must map names to the indexes from 0, each once, as in {{"dog": 0, "rain": 1}}')
    return dict(sorted(classes.items(), key=lambda pair: pair[1]))


def classes_in(folder: Path) -> dict[str, int]:
    return read_classes(folder / CLASSES) if (folder / CLASSES).is_file() else {}
