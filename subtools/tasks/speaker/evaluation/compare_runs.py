"""`compare-runs`: several runs on the same trials, each against the first."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.backend.fusion import scores_for
from subtools.errors import SubtoolsError, counted
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.enrollment import speakers_with_models
from subtools.kaldi.trials import Pairs, read_trials
from subtools.metrics.intervals import CONFIDENCE, speakers_of
from subtools.metrics.measures import is_target
from subtools.metrics.paired import paired_bootstrap
from subtools.metrics.roc import Costs, Roc
from subtools.reports.paths import without_folders
from subtools.reports.text_table import aligned
from subtools.tasks.speaker.evaluation.saved_runs import SavedResult

FORMAT_VERSION = 1
_FIGURES = {"eer": ("EER %", 2), "min_dcf": ("minDCF", 3)}  # with their headings and digits


class Comparison:
    """Several runs, measured on the trials that all of them scored. `text` and `save_report` show the `record`.

    The trials are the first run's, unless `trials_file` names others.
    """

    def __init__(self, runs: Sequence[SavedResult], trials_file: Path | None = None, resamplings: int = 1000) -> None:
        if len(runs) < 2:
            raise SubtoolsError("there is only one result; give another run, or --backend all")
        path = trials_file or runs[0].trials()
        listed = read_trials(path)
        trials, scores = _shared(listed, runs, checked=trials_file is None)
        has_speakers = (path.parent / "utt2spk").is_file()
        speakers = speakers_of(trials, speakers_with_models(DataDir(path.parent)) if has_speakers else None)
        costs = Costs(runs[0].result["p_target"])
        self._rocs = [Roc(own, is_target(trials)) for own in scores]
        rows: list[dict[str, Any]] = [
            {"name": run.name, "backend": run.result["backend"], "eer": roc.eer(), "min_dcf": roc.min_dcf(costs)}
            for run, roc in zip(runs, self._rocs, strict=True)
        ]
        changes = paired_bootstrap(trials, scores[0], scores[1:], speakers, costs, resamplings)
        for row, change in zip(rows[1:], changes or (), strict=False):
            row |= {f"{name}_change": one._asdict() | {"verdict": one.verdict} for name, one in change.items()}
        self.record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "trials": len(trials),
            "left_out": len(listed) - len(trials),
            "speakers": len(np.union1d(speakers[trials.enroll], speakers[trials.test])),
            "p_target": costs.p_target,
            "runs": rows,
            "settings": _differing([run.settings() for run in runs]),
        }

    def _figures(self, names: Sequence[str]) -> list[list[str]]:
        runs = self.record["runs"]
        is_paired = "eer_change" in runs[1]
        rows = [["run", "back end"], *([name, run["backend"]] for name, run in zip(names, runs, strict=True))]
        for name, (heading, digits) in _FIGURES.items():
            rows[0] += [heading, "change", "p", "verdict"] if is_paired else [heading]
            for row, run in zip(rows[1:], runs, strict=True):
                row.append(f"{run[name]:.{digits}f}")
                if change := run.get(f"{name}_change"):
                    value, low, high = (f"{change[key]:+.{digits}f}" for key in ("value", "low", "high"))
                    row += [f"{value} [{low}, {high}]", "<0.001" if change["p"] < 0.001 else f"{change['p']:.3f}"]
                    row.append(change["verdict"])
                elif is_paired:
                    row += ["", "", "baseline"]
        return rows

    def _settings(self, names: Sequence[str]) -> list[list[str]]:
        rows = [[name, *map(_cell, values)] for name, values in self.record["settings"].items()]
        return [["setting", *names], *rows] if rows else []

    def _remarks(self) -> list[str]:
        record = self.record
        remarks = [
            f"{counted(record['trials'], 'trial')} of {counted(record['speakers'], 'speaker')}; minDCF is for "
            f"p = {record['p_target']:g}."
        ]
        if record["left_out"]:
            remarks.append(f"Left out: {counted(record['left_out'], 'trial')} that some run did not score.")
        if "eer_change" not in record["runs"][1]:
            return [*remarks, "The speakers are too few to tell whether a difference is real."]
        several = ", and widened for the number of runs" if len(record["runs"]) > 2 else ""
        return [
            *remarks,
            f"In brackets: {CONFIDENCE}% intervals, from resampling the same speakers for each run{several}.",
            "They do not cover the luck of training; for that, compare other seeds.",
        ]

    def text(self) -> str:
        names = [run["name"] for run in self.record["runs"]]
        settings = aligned(rows) if (rows := self._settings(names)) else ["No recorded setting differs."]
        return "\n".join([*aligned(self._figures(names)), *self._remarks(), "", *settings])

    def save_report(self, path: Path) -> None:
        from subtools.reports import plots  # matplotlib is slow to import
        from subtools.reports.page import Page, picture, table

        names = [without_folders(run["name"].rstrip("/")) for run in self.record["runs"]]
        if len(set(names)) < len(names):
            names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
        page = Page(f"Comparison of {len(self._rocs)} runs")
        page.row(table(self._figures(names)))
        page.paragraph(" ".join(self._remarks()))
        curves = {name: plots.det_points(roc) for name, roc in zip(names, self._rocs, strict=True)}
        settings = table(self._settings(names) or [["none"]], "Settings that differ")
        page.row(picture(plots.det_figure(curves), "DET curves"), settings)
        page.save(path)


def _shared(listed: Pairs, runs: Sequence[SavedResult], *, checked: bool) -> tuple[Pairs, list[Array]]:
    """The trials that every run scored, and each run's scores. `checked` refuses scores that are not the run's own."""
    scores = []
    for run in runs:
        if checked:
            _check_current(run)
        try:
            scores.append(scores_for(listed, run.scores(), allow_missing=True))
        except SubtoolsError as error:
            raise SubtoolsError(
                f"{run.name} cannot be compared: {error}. Test its model on the same trials, with `subtools test-model`"
            ) from error
    known = np.asarray(np.isfinite(scores).all(0))
    if len(np.unique(is_target(listed)[known])) < 2:
        raise SubtoolsError("the runs share no target trials, or no non-target trials; test them on one list")
    return listed.subset(known), [own[known] for own in scores]


def _check_current(run: SavedResult) -> None:
    """A copy of results.json outlives its scores, which a later run may have replaced."""
    trials = read_trials(run.trials())
    scores = scores_for(trials, run.scores(), allow_missing=True)
    known = np.isfinite(scores)
    eer = Roc(scores[known], is_target(trials)[known]).eer()
    one_trial = 100 / min(run.result["targets"], run.result["nontargets"])  # rounding in the file may tie two scores
    if abs(eer - run.result["eer"]) > min(one_trial, 0.1):
        raise SubtoolsError(
            f"{run.file} gives an EER of {run.result['eer']:.2f}%, but its scores and trials now give {eer:.2f}%. "
            f"A later run has replaced {run.scores()} or {run.trials()}; test the model again"
        )


def _differing(settings: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    """Each run's value of the settings that differ. Sections that an imported model lacks do not count for it."""
    sections = [{name.partition(".")[0] for name in own} for own in settings]
    found = {}
    for name in dict.fromkeys(name for own in settings for name in own):
        values = [own.get(name) for own in settings]
        has_section = [name.partition(".")[0] in own for own in sections]
        if len({json.dumps(value) for value, counts in zip(values, has_section, strict=True) if counts}) > 1:
            found[name] = values
    return found


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
