"""ViLBERT's task YAML, with an entry TASK<n> for each task."""

import logging
import re
from collections.abc import Mapping
from dataclasses import MISSING
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError, suggestion
from subtools.files import absolute
from subtools.files.atomic import write_text
from subtools.settings import Settings, option, read_yaml, to_yaml, validated

log = logging.getLogger(__name__)

TASKS = "tasks.yaml"  # the chosen entries, in the data, the egs and the model
MOST_TASKS, MOST_TOKENS = 32, 512
# By a task's name: its type, and the collection of images whose test ids are cleaned out.
KNOWN = {
    "RetrievalCOCO": ("VL-logit", "coco"),
    "RetrievalFlickr30k": ("VL-logit", "flickr"),
    **dict.fromkeys(("refcoco", "refcoco+", "refcocog"), ("V-logit", "coco")),
}
_LOSSES = {"VL-logit": "CrossEntropyLoss", "V-logit": "BCEWithLogitLoss"}
_ANNOTATIONS = ("train_annotations_jsonpath", "val_annotations_jsonpath", "trans_annotations_jsonpath")
_PATHS = ("dataroot", "features_h5path1", "features_h5path2", *_ANNOTATIONS)


class TaskEntry(Settings):
    """One entry of a task file, under ViLBERT's own keys. The recipe's README explains them."""

    name: str
    type: str | None = None
    loss: str | None = None
    process: str | None = None
    task_id: int = option(MISSING, "", ge=0, lt=MOST_TASKS)
    dataroot: str = ""
    features_h5path1: str = option(MISSING, "", empty=False)
    features_h5path2: str = ""  # true boxes
    train_annotations_jsonpath: str = ""
    val_annotations_jsonpath: str = ""
    trans_annotations_jsonpath: str = ""
    max_seq_length: int = option(30, "", ge=3, lt=MOST_TOKENS)
    max_region_num: int = option(101, "", ge=2)
    batch_size: int = option(128, "", ge=1)
    eval_batch_size: int | None = option(None, "", ge=1)
    train_split: str = "train"
    val_split: str = "val"
    lr: float | None = option(None, "", gt=0)
    num_epoch: int | None = option(None, "", ge=1)

    def __post_init__(self) -> None:
        kind, _ = KNOWN[self.name]
        if self.type not in (None, kind) or self.loss not in (None, _LOSSES[kind]):
            raise ValueError(f"{self.name} has the type {kind} and the loss {_LOSSES[kind]}")
        if self.is_retrieval and not any(getattr(self, name) for name in _ANNOTATIONS):
            raise ValueError(f"{self.name} needs train_annotations_jsonpath or val_annotations_jsonpath")
        if not self.is_retrieval and self.train_split == self.val_split:
            raise ValueError("train_split and val_split must differ")

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in given.items() if value is not None}  # ViLBERT leaves keys blank

    @property
    def is_retrieval(self) -> bool:
        return KNOWN[self.name][0] == "VL-logit"

    @property
    def collection(self) -> str:
        """Where the task's images are from: coco or flickr."""
        return KNOWN[self.name][1]


def read_tasks(
    path: Path, chosen: str | None = None, changes: Mapping[str, Mapping[str, Any]] | None = None
) -> dict[str, TaskEntry]:
    """The entries of `chosen`, such as 7-9 for TASK7 and TASK9, or else all that are of a known task."""
    if not path.is_file():
        raise SubtoolsError(f"{path} does not exist; `subtools prepare-regions` writes one with the data")
    tree, changes = read_yaml(path), changes or {}
    entries = {key: value for key, value in tree.items() if re.fullmatch(r"TASK\d+", key) and isinstance(value, dict)}
    if chosen and not re.fullmatch(r"\d+([-, ]+\d+)*", chosen):
        raise SubtoolsError(f"tasks are chosen by their numbers, as in 7-9, not by {chosen!r}")
    keys = [f"TASK{int(number)}" for number in re.findall(r"\d+", chosen or "")]
    keys = keys or [key for key, value in entries.items() if str(value.get("name")) in KNOWN]
    if absent := [key for key in (*keys, *changes) if key not in entries]:
        raise SubtoolsError(f"{path} has no {absent[0]}; it has {', '.join(entries) or 'no TASK<n> entry'}")
    if not keys:
        raise SubtoolsError(f"{path} has no entry TASK<n> whose name is one of {', '.join(KNOWN)}")
    if not chosen and (others := [key for key in entries if key not in keys]):
        names = ", ".join(f"{key} ({entries[key].get('name')})" for key in others)
        log.warning("passed over the tasks that are neither grounding nor retrieval: %s", names)
    tasks = {}
    for key in keys:
        given = {"task_id": int(key.removeprefix("TASK")), **entries[key], **changes.get(key, {})}
        if (called := str(given.get("name"))) not in KNOWN:
            raise SubtoolsError(f"{path}, {key}: there is no task named {called}; {suggestion(called, KNOWN)}")
        if given.pop("start_iteration", 0):  # the published file has it, as 0
            log.warning("%s: start_iteration has no effect; every task is trained from the first step", key)
        given |= {name: _located(str(given[name]), path.parent) for name in _PATHS if given.get(name)}
        tasks[key] = validated(TaskEntry, given, f"{path}, {key}")
    return tasks


def _located(name: str, folder: Path) -> str:
    """A relative path starts in the task file's folder, unless it exists only in the current directory."""
    path = Path(name).expanduser()
    return str(absolute(path if path.exists() and not (folder / path).exists() else folder / path))


def write_tasks(path: Path, tasks: Mapping[str, TaskEntry]) -> None:
    write_text(path, to_yaml(dict(tasks)))
