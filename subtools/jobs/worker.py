"""One job's side of a tool that treats each utterance alone."""

import importlib
import logging
import os
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

from subtools.arrays import Array
from subtools.errors import DataError, SubtoolsError
from subtools.files.atomic import atomic_write, write_text
from subtools.files.nfs import wait_for
from subtools.files.records import read_json, write_json
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.pipes import report_silence_to
from subtools.kaldi.streams import ALLOW_PIPES
from subtools.kaldi.tables import read_rows, write_table
from subtools.kaldi.writer import ArchiveWriter, Wave
from subtools.system.memory import memory_errors
from subtools.system.processes import reuse_freed_memory

log = logging.getLogger(__name__)

NOTICES = "notices"  # in the work folder: a file for each job that has a warning for the user
_PLAN_LAG = 90  # seconds; NFS caches a directory for up to 60

# By the table that gets it: text goes into the table, and arrays, audio and encoded entries into an archive behind it.
Outputs = dict[str, str | Array | Wave | bytes]
SECOND = "second"  # the folder of the tables, and the key of the parameters, that are for a tool's second output


class Worker(ABC):
    """What a tool does with one utterance. Subclass it, and hand the class to `map_utterances`.

    Each job makes one, from its part of the data and from the tool's JSON parameters, to which `job` is added.
    """

    name: ClassVar[str]  # of the tool, and so of its logs
    compression: ClassVar[str | None] = None  # of its matrices, if that is not the user's choice

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        self.notes: Counter[str] = Counter()

    def begin(self, keys: Sequence[str]) -> None:  # noqa: B027
        """Called first, with the utterances that the worker will be asked for, in their order."""

    @abstractmethod
    def __call__(self, key: str) -> Outputs:
        """One utterance's results. A DataError skips the utterance."""

    def finish(self) -> None:  # noqa: B027
        """Called after the last utterance."""


@memory_errors()
def run_job(work: Path, job: int, attempt: str | None = None) -> None:
    """Do job number `job` of the plan in `work`. Its report.json, written last, shows that it finished."""
    token = work / "attempt"
    if attempt and not wait_for(lambda: token.is_file() and token.read_text() == attempt, work, _PLAN_LAG):
        raise SubtoolsError(f"{work} is not visible on this machine, or a later run has taken it over")
    plan, folder = read_json(work / "plan.json"), work / str(job)
    if (folder / "report.json").is_file():  # another runner is given the whole array again
        log.info("finished earlier")
        return
    reuse_freed_memory()
    os.chdir(plan["directory"])  # relative paths in tables start where the tool was called
    os.environ[ALLOW_PIPES] = plan["allow_pipes"]
    report_silence_to(work / NOTICES / str(job), folder / "in")
    module, _, name = plan["worker"].partition(":")
    if not module.startswith("subtools."):
        raise SubtoolsError(f"{work} was not planned by subtools")
    worker: Worker = getattr(importlib.import_module(module), name)(
        DataDir(folder / "in"), plan["params"] | {"job": job}
    )
    keys = [key for _, key, _ in read_rows(folder / "order")]
    worker.begin(keys)
    tables: dict[str, dict[str, str]] = {}
    writers: dict[str, ArchiveWriter] = {}
    skipped: dict[str, str] = {}
    reported = time.monotonic()
    with ExitStack() as stack:
        for count, key in enumerate(keys, 1):
            try:
                outputs = worker(key)
            except DataError as error:
                log.warning("skipped %s: %s", key, error)
                skipped[key], outputs = str(error), {}
            for table, value in outputs.items():
                if isinstance(value, str):
                    tables.setdefault(table, {})[key] = value
                    continue
                if table not in writers:
                    stream = stack.enter_context(atomic_write(folder / f"{table}.ark", binary=True))
                    compression = worker.compression or ("auto" if plan["params"].get("compress") else None)
                    writers[table] = ArchiveWriter(stream, "", compression=compression)  # named when it is merged
                    tables[table] = writers[table].index
                writers[table].write(key, value)
            if time.monotonic() > reported + 1:
                write_text(folder / "progress", str(count))
                reported = time.monotonic()
    worker.finish()
    for table, rows in tables.items():
        write_table(folder / "out" / table, rows)
    log.info("%d utterances done, %d skipped", len(keys) - len(skipped), len(skipped))
    checksums = {table: writer.checksum for table, writer in writers.items()}
    report = {"tables": list(tables), "checksums": checksums, "skipped": skipped, "notes": worker.notes}
    write_json(folder / "report.json", report)
