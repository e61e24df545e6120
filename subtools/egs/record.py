"""egs.json, the record that marks finished egs in every task but the speaker's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError
from subtools.files.guard import check_directory, is_unfinished
from subtools.files.locks import locked
from subtools.files.records import read_json, write_json
from subtools.kaldi.datadir import is_data_dir

FORMAT_VERSION = 1
RECORD = "egs.json"


@contextmanager
def new_egs(path: Path, task: str) -> Iterator[dict[str, Any]]:
    """Gives the record to fill. It is written last, so egs that are half made do not open.

    Its `content` is a fingerprint of the examples that survives a move.
    """
    if is_data_dir(path) or not is_unfinished(path):
        check_directory(path, RECORD)
    with locked(path):
        (path / RECORD).unlink(missing_ok=True)
        record = {"format_version": FORMAT_VERSION, "task": task}
        yield record
        write_json(path / RECORD, record)


def read_record(path: Path, task: str) -> dict[str, Any]:
    if not (path / RECORD).is_file():
        raise SubtoolsError(f"{path} has no {RECORD}, so it holds no whole egs of the task {task}; run stage 2")
    record = read_json(path / RECORD, format_version=FORMAT_VERSION)
    if record.get("task") != task:
        raise SubtoolsError(f"{path} holds egs of the task {record.get('task')}, and the experiment is of {task}")
    return record
