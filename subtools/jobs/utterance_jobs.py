"""The launching side of a tool that treats each utterance alone: split, run the jobs, and merge."""

import logging
import os
import secrets
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError, counted
from subtools.files import absolute, digest, file_digest
from subtools.files.atomic import write_text
from subtools.files.locks import locked
from subtools.files.nfs import wait_for
from subtools.files.records import read_json, write_json
from subtools.jobs.job_array import ArrayTask, failure
from subtools.jobs.launching import own_submission, run_elsewhere, tool_command
from subtools.jobs.merging import check_flat_folder, merge, name_earlier_archives, replacing_flat
from subtools.jobs.named_files import named_files_digest
from subtools.jobs.splitting import split_groups, split_keys
from subtools.jobs.submission import MAX_LAG
from subtools.jobs.worker import NOTICES, SECOND, Worker, run_job
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.skips import MAX_BAD, known_skips, report_skips, skip_list
from subtools.kaldi.streams import ALLOW_PIPES, check_commands
from subtools.kaldi.tables import write_rows
from subtools.system.processes import core_count
from subtools.system.progress import job_progress

log = logging.getLogger(__name__)

_INPUTS = ("segments", "wav.scp", "utt2channel", "feats.scp", "vad.scp")
_SCPS = ("wav.scp", "feats.scp", "vad.scp")


@dataclass(frozen=True)
class JobOptions:
    """How many jobs a tool runs, where, and what share of bad utterances it allows."""

    nj: int | None = None  # None: one job per core
    cmd: str = "local"  # or slurm or sge with options, or a program that follows run.pl's convention
    max_bad: float = MAX_BAD
    at_once: int = 0  # on this machine, unless `cmd` says; 0: by its cores


@dataclass(frozen=True)
class Mapped:
    """What `map_utterances` gives: the jobs' tables, the utterances done, and the reason for each one skipped."""

    tables: Path  # a directory of the merged tables, for the caller to put in place
    done: list[str]
    skipped: dict[str, str]


@contextmanager
def map_utterances(
    worker: type[Worker],
    params: dict[str, Any],
    data: DataDir,
    out: Path,
    options: JobOptions,
    *,
    from_audio: bool = False,
    flat: bool = False,
    results: Sequence[str] = (),
    groups: Mapping[str, str] | None = None,
    second: Path | None = None,
) -> Iterator[Mapped]:
    """Run `worker` on every utterance, with logs in out/log and archives in out/data (with `flat`, in `out`).

    Finished jobs of an interrupted run are kept, unless the audio or archives that they read have changed. Archives in
    out/data are named after their content, so that an scp of an earlier run can never read other data.

    With `flat`, `results` names the files besides the jobs' tables that the caller writes in `out`, for the guard.

    With `groups`, only its keys are done, in its order. Those whose values start with the same word go to one job,
    which finds the values in its table `groups`.

    The worker may also fill a `second` directory, with tables whose names lie in the folder SECOND.
    """
    out = absolute(out)
    inputs = [name for name in (_INPUTS[:3] if from_audio else _INPUTS) if data.has(name)]
    keys, skipped = _usable_keys(data, data.audio_table if from_audio else "feats.scp")
    count = options.nj or core_count()
    if groups is None:
        parts = split_keys(data, keys, count, from_audio=from_audio)
    else:
        keys, skipped = list(groups), {}
        parts = split_groups(groups, count)
    own = {name: value for name, value in params.items() if name != SECOND}  # those change no archive of `out`
    identity = digest([own, [len(part) for part in parts], keys, [file_digest(data.path / n) for n in inputs]])
    plan = {
        "worker": f"{worker.__module__}:{worker.__name__}",
        "params": params,
        "identity": identity,
        "files": named_files_digest(data.path / name for name in (*inputs, "utt2faces")),
        "groups": groups and digest(groups),
        "directory": os.getcwd(),
        "allow_pipes": os.environ.get(ALLOW_PIPES, ""),
    }
    work = out / f".{worker.name}.jobs"
    if flat:
        check_flat_folder(out)
    with locked(out):
        _prepare(work, plan, data, inputs, parts, groups or {})
        _run(work, out / "log", worker.name, parts, options)
        reports = [read_json(work / str(job) / "report.json") for job in range(1, len(parts) + 1)]
        _tell_notes(sum((Counter(report["notes"]) for report in reports), Counter()))
        bad = {key: reason for report in reports for key, reason in report["skipped"].items()}
        report_skips(skip_list(out, worker.name), skipped | bad, len(keys) + len(skipped), options.max_bad)
        mapped = Mapped(work / "merged", [key for key in keys if key not in bad], skipped | bad)
        if flat:
            with replacing_flat(out, reports, results, [data.path / name for name in _SCPS]):
                merge(work, reports, out, None)
                yield mapped
        else:
            archives = merge(work, reports, out / "data", identity, second and absolute(second) / "data")
            yield mapped
            name_earlier_archives(archives)
        shutil.rmtree(work, ignore_errors=True)


def _usable_keys(data: DataDir, source: str) -> tuple[list[str], dict[str, str]]:
    """The utterances that `source` has, and the reason for each that it or utt2spk lacks."""
    table = data.table(source)
    check_commands((data.table("wav.scp") if source == "segments" else table).values())
    listed = data.utt2spk if data.has("utt2spk") else table
    earlier = known_skips(data.path) if source == "feats.scp" else {}
    skipped = {key: earlier.get(key, f"it is not in {source}") for key in listed if key not in table}
    skipped |= {key: "it is not in utt2spk" for key in table if key not in listed}
    keys = [key for key in listed if key in table]
    if not keys:
        raise SubtoolsError(
            f"{data.path / source} has none of the utterances; see `subtools validate-data {data.path}`"
        )
    return keys, skipped


def _prepare(
    work: Path,
    plan: dict[str, Any],
    data: DataDir,
    inputs: list[str],
    parts: list[Sequence[str]],
    groups: Mapping[str, str],
) -> None:
    if (work / "plan.json").is_file() and read_json(work / "plan.json") == plan:
        return
    (work / "plan.json").unlink(missing_ok=True)
    shutil.rmtree(work, ignore_errors=True)
    utt2reco = data.utt2reco()
    for name in inputs:
        table = data.table(name)
        for job, part in enumerate(parts, 1):
            keys = dict.fromkeys(utt2reco.get(key, key) for key in part) if name == "wav.scp" else part
            write_rows(work / str(job) / "in" / name, ((key, table[key]) for key in keys if key in table))
    for job, part in enumerate(parts, 1):
        write_rows(work / str(job) / "order", ((key, "") for key in part))
        if groups:
            write_rows(work / str(job) / "in" / "groups", ((key, groups[key]) for key in part))
    write_json(work / "plan.json", plan)


def _run(work: Path, logs: Path, name: str, parts: list[Sequence[str]], options: JobOptions) -> None:
    reports = {job: work / str(job) / "report.json" for job in range(1, len(parts) + 1)}
    for report in reports.values():
        if report.is_file() and read_json(report)["skipped"]:  # the user may have mended the files since
            report.unlink()
    # Tells a job that it sees this run's plan, and a runner that this is not an earlier run's array.
    write_text(work / "attempt", attempt := secrets.token_hex(8))
    arguments = ["run-job", "--attempt", attempt, str(work)]
    tasks = {
        job: ArrayTask(
            logs / f"{name}.{job}.log", " ".join(tool_command([*arguments, str(job)])), partial(run_job, work, job)
        )
        for job, report in reports.items()
        if not report.is_file()
    }
    if len(tasks) < len(parts):
        log.info("%d of %d jobs had finished earlier", len(parts) - len(tasks), len(parts))
    if not tasks:
        return
    cmd, status, lag = options.cmd, 0, MAX_LAG
    total, counts = sum(len(parts[job - 1]) for job in tasks), [work / str(job) / "progress" for job in tasks]
    with job_progress(name, total, counts, work / NOTICES) as show:
        if submission := own_submission(cmd):
            lag = submission.number("max_lag", 0 if submission.engine == "local" else MAX_LAG)
            if submission.engine == "local" and options.at_once:
                submission.options.setdefault("max_jobs_run", str(options.at_once))
            submission.run(list(tasks.values()), show)
        else:
            status = run_elsewhere(cmd, logs / f"{name}.JOB.log", arguments, len(parts), show)
    if status or not all(wait_for(reports[job].is_file, reports[job].parent, lag) for job in tasks):
        lost = [task for job, task in tasks.items() if not reports[job].is_file()]
        raise failure(lost or list(tasks.values()), len(tasks), f"`{cmd}` ended with status {status}")


def _tell_notes(notes: Counter[str]) -> None:
    for note, count in notes.items():
        level = logging.WARNING if note.startswith("warning: ") else logging.INFO
        log.log(level, "%s: %s", counted(count, "utterance"), note.removeprefix("warning: "))
