"""Putting the jobs' archives in place and joining their tables, without harm to the archives that are there."""

import filecmp
import logging
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from subtools.files import digest, file_digest
from subtools.files.guard import STORE, check_directory, is_unfinished, replacing
from subtools.jobs.worker import SECOND
from subtools.kaldi.tables import read_table, write_table

log = logging.getLogger(__name__)

Reports = Sequence[dict[str, Any]]  # each job's report.json

_VECTORS = "xvector.json"  # the record of `extract`


def check_flat_folder(out: Path) -> None:
    """Before the jobs run, refuse a folder that holds a speaker store, or archives of another toolkit."""
    if (out / STORE).is_file():
        check_directory(out)
    elif not is_unfinished(out):
        check_directory(out, _VECTORS, "origin.json", names=[archive.name for archive in out.glob("*.[0-9].ark")])


def replacing_flat(
    out: Path, reports: Reports, results: Iterable[str], scps: Iterable[Path]
) -> AbstractContextManager[None]:
    """Guard the jobs' tables and other `results`, and each scp's archives, which are named as xvector.1.ark is."""
    tables = {*_tables(reports), *results}
    parts = [re.escape(table.removesuffix(".scp")) + r"\.\d+\.(ark|scp)" for table in tables if table.endswith(".scp")]
    names = re.compile("|".join([*map(re.escape, tables), *parts]))
    # X-vectors are large and never edited, so those of a copied folder need no backup either.
    return replacing(out, names, scps, are_own="xvector.scp" in tables and (out / _VECTORS).is_file())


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
