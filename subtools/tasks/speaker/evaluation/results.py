"""Scoring lists of trials, and writing results.json and report.html."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from subtools.arrays import Array
from subtools.backend.backend import Backend
from subtools.backend.scoring import score_trials
from subtools.files import absolute
from subtools.files.guard import protect
from subtools.files.records import write_json
from subtools.kaldi.datadir import SYNTHETIC
from subtools.kaldi.trials import Pairs, write_scores
from subtools.metrics.measures import is_target, measure
from subtools.metrics.roc import Costs, Roc
from subtools.settings import recorded
from subtools.tasks.speaker.evaluation.report import Report
from subtools.tasks.speaker.evaluation.trial_sets import TrialSet
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.model.description import ModelDescription

FORMAT_VERSION = 1


class Results:
    """The results of one model. `add` each back end on each list of trials, the headline first, and then `save`."""

    def __init__(self, model: ModelDescription, experiment: Experiment, *, fitted: bool = True) -> None:
        """`fitted` says whether the back ends are those of the experiment."""
        self.rows: list[dict[str, Any]] = []
        self._model, self._experiment, self._fitted = model, experiment, fitted
        self._report = Report(experiment.score.audio_seconds)
        self._synthetic = False

    def add(
        self,
        title: str,
        system: str,
        name: str,
        backend: Backend,
        test: TrialSet,
        listed: Pairs,
        cautions: Sequence[str] = (),
    ) -> None:
        """Score the list `title`, as in test/trials, with the back end `name`. The scores go beside the x-vectors."""
        settings = self._experiment.score
        trials, scores = score_trials(backend, listed, test.enroll, test.test, allow_missing=True)
        path = test.folder / "score" / f"{name}.{Path(title).name}.score"
        write_scores(path, replace(trials, values=scores))
        result: dict[str, Any] = {"trials": title, "system": system, "backend": name, "scores": str(absolute(path))}
        result |= {"trials_file": str(absolute(test.data.path / Path(title).name)), "method": backend.describe()}
        costs = [Costs(prior) for prior in settings.p_targets]
        result |= _measured(trials, scores, costs, settings.bootstrap, test.utt2spk, backend)
        result["left_out"] = len(listed) - len(trials)
        if backend.thresholds:
            result["thresholds"] = _at_thresholds(Roc(scores, is_target(trials)), backend.thresholds)
        if cautions := [*cautions, *backend.cautions("eer", "far")]:
            result["cautions"] = cautions
        self.rows.append(result)
        self._report.add(result, trials, scores, test)
        self._synthetic |= test.data.has(SYNTHETIC)

    def add_failure(self, title: str, system: str, name: str, error: Exception) -> None:
        self.rows.append({"trials": title, "system": system, "backend": name, "error": str(error)})

    def save(self, out: Path, copy: Path | None = None, notes: Sequence[str] = ()) -> dict[str, Any]:
        """Write both files in `out` and in `copy`, and return the record of results.json.

        Only `out` gets the report's sound, as `copy` is a model's directory, which may be handed on.
        """
        order = list(dict.fromkeys(result["trials"] for result in self.rows))
        record = {
            "format_version": FORMAT_VERSION,
            **{name: self.rows[0][name] for name in ("eer", "min_dcf", "p_target")},
            "synthetic": self._synthetic,
            "model": str(absolute(self._model.directory.path)),
            "results": sorted(self.rows, key=lambda result: order.index(result["trials"])),
            "settings": self._settings(),
        }
        if notes:
            record["notes"] = list(notes)
        page = self._report.page(record, self._model)
        for directory in filter(None, (copy, out)):
            protect(directory / "report.html")
            protect(directory / "results.json")
            page.save(directory / "report.html", players=directory == out)
            write_json(directory / "results.json", record)
        self._report.clips.save(out)
        return record

    def _settings(self) -> dict[str, Any]:
        """The model's, and this run's for extraction and scoring. Nothing is known of an import's training."""
        settings = recorded(self._model.experiment(Experiment))
        if "imported" in self._model.manifest:
            settings = {name: settings[name] for name in ("features", "model")}
        if not (settings["features"]["vad"] or self._model.frontend.vad):  # the detector's options played no part
            settings["features"] = {key: value for key, value in settings["features"].items() if "vad_" not in key}
        settings |= {"extract": recorded(self._experiment.extract), "score": recorded(self._experiment.score)}
        if not self._fitted:
            del settings["score"]["backends"]
        return settings


def _at_thresholds(roc: Roc, saved: Mapping[str, float]) -> list[dict[str, Any]]:
    """The error rates at each saved threshold. The one that `verify` uses comes first."""
    rows = []
    for name in filter(saved.__contains__, ("default", "eer", "far")):
        misses, false_accepts = roc.errors_at(saved[name])
        rows.append({"name": name, "threshold": saved[name], "misses": misses, "false_accepts": false_accepts})
    return rows


def _measured(
    trials: Pairs, scores: Array, costs: list[Costs], resamplings: int, utt2spk: dict[str, str], backend: Backend
) -> dict[str, Any]:
    """The metrics of a score list, without those of calibration where the scores are not log-likelihood ratios."""
    record = measure(trials, scores, costs, resamplings, utt2spk)
    record["calibrated"] = backend.calibration is not None
    if not backend.calibration:
        for part, name in product((record, *record["dcf"]), ("act_dcf", "act_dcf_interval", "cllr", "cllr_interval")):
            part.pop(name, None)
    return record
