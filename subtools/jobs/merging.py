"""Putting the jobs' archives in place and joining their tables, without harm to the archives that are there."""

import filecmp
import logging
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from subtools.files import digest, file_digest
from subtools.files.guard import STORE, check_directory, record_keys, refuse_pointed_into
from subtools.jobs.worker import SECOND
from subtools.kaldi.tables import read_table, write_table

log = logging.getLogger(__name__)

Reports = Sequence[dict[str, Any]]  # each job's report.json

_RECORDS = ("xvector.json", "origin.json")  # that the tools leave beside flat archives


class FlatFolder:
    """An output folder with Kaldi's plain names, such as xvector.scp and xvector.1.ark, which a rerun replaces.

    Make it before anything is written there, since it notes whether the files that it finds are the tool's own.
    """

    def __init__(self, path: Path, tool: str, work: Path, inputs: Iterable[Path]) -> None:
        self.path, self._inputs = path, [table for table in inputs if table.suffix == ".scp"]
        self._mark = path / f".{tool}.unfinished"
        # Kaldi's scripts write such a log too, but no lock.
        finished_here = (path / ".lock").is_file() and (path / "log" / f"{tool}.1.log").is_file() and not work.exists()
        self._is_ours = finished_here or self._has_record()
        if (path / STORE).is_file():
            check_directory(path)
        elif not self._is_ours:  # the tables' names are not known yet, but this need not wait for the jobs
            check_directory(path, names=[archive.name for archive in path.glob("*.[0-9].ark")])

    def _has_record(self) -> bool:
        return self._mark.exists() or any(record_keys(self.path / name) for name in _RECORDS)

    def begin(self) -> None:
        """Call under the folder's lock."""
        self._is_ours |= self._has_record()  # of a run that this one has waited for
        if self._is_ours:  # a tool may withdraw its record before it has finished
            self._mark.touch()

    def clear(self, reports: Reports) -> None:
        """Remove the earlier run's version of the jobs' tables and archives."""
        tables = _tables(reports)
        stems = "|".join(re.escape(table.removesuffix(".scp")) for table in tables if table.endswith(".scp"))
        old = [self.path / table for table in tables if (self.path / table).exists()]
        old += [path for path in self.path.iterdir() if re.fullmatch(rf"({stems})\.\d+\.(ark|scp)", path.name)]
        if not self._is_ours:
            check_directory(self.path, names=[path.name for path in old])
        refuse_pointed_into(old, self._inputs)
        self._mark.touch()
        for path in old:
            path.unlink()

    def finish(self) -> None:
        self._mark.unlink()


def _tables(reports: Reports) -> list[str]:
    return sorted({table for report in reports for table in report["tables"]})


def merge(work: Path, reports: Reports, first: Path, identity: str | None, second: Path | None = None) -> set[Path]:
    """Move the jobs' archives into the folder `first` and join their tables in work/merged. Returns the archives.

    With an `identity`, archives get a tag in their names. Without, each gets an scp of its own, as in Kaldi.
    Those of a second output go into the folder `second`.
    """
    (work / "plan.json").unlink()  # from here on the jobs' folders are no longer whole
    archives = set()
    for table in _tables(reports):
        jobs = [job for job, report in enumerate(reports, 1) if table in report["tables"]]
        stem, folder = Path(table).stem, second if second and table.startswith(f"{SECOND}/") else first
        if identity and table.endswith(".scp"):
            stem += "." + _tag(work, reports, jobs, table, folder, identity)
        merged: dict[str, str] = {}
        for job in jobs:
            rows = read_table(work / str(job) / "out" / table)
            if table.endswith(".scp"):
                archive = folder / f"{stem}.{job}.ark"
                archives.add(archive)
                folder.mkdir(exist_ok=True)
                shutil.move(work / str(job) / f"{table}.ark", archive)
                rows = {key: f"{archive}{offset}" for key, offset in rows.items()}
                if not identity:
                    write_table(archive.with_suffix(".scp"), rows)
            merged |= rows
        write_table(work / "merged" / table, merged)
    return archives


def _tag(work: Path, reports: Reports, jobs: list[int], table: str, folder: Path, identity: str) -> str:
    """A fingerprint of the settings, offsets and content of a table's archives, so that other data gets other names."""
    layout = digest([identity, *(file_digest(work / str(job) / "out" / table) for job in jobs)])[:8]
    # Format 1 named archives by their layout alone. Unchanged ones keep that name, so that egs made from them hold.
    earlier = {job: folder / f"{Path(table).stem}.{layout}.{job}.ark" for job in jobs}
    if all(
        old.is_file() and filecmp.cmp(old, work / str(job) / f"{table}.ark", shallow=False)
        for job, old in earlier.items()
    ):
        return layout
    return digest([layout, *(reports[job - 1]["checksums"][table] for job in jobs)])[:8]


def name_earlier_archives(archives: set[Path]) -> None:
    """Tell the user of the tagged archives of earlier runs that lie beside `archives`."""
    for folder, stem in {(path.parent, path.name.split(".")[0]) for path in archives}:
        pattern = re.compile(stem + r"\.[0-9a-f]{8}\.\d+\.ark")
        if old := [path for path in folder.iterdir() if pattern.fullmatch(path.name) and path not in archives]:
            names = " ".join(sorted({path.name.rsplit(".", 2)[0] + ".*" for path in old}))
            size = sum(path.stat().st_size for path in old) / 1e6
            log.info("%s keeps %.0f MB of earlier archives, which subsets may still use: %s", folder, size, names)
