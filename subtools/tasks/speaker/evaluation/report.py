"""The report of a speaker experiment."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from subtools.arrays import Array
from subtools.errors import counted
from subtools.kaldi.trials import Pairs
from subtools.metrics.intervals import CONFIDENCE
from subtools.metrics.measures import is_target
from subtools.metrics.roc import Roc
from subtools.reports import plots
from subtools.reports.clips import FOLDER, Clips
from subtools.reports.page import Html, Page, picture, table
from subtools.reports.tables import results_table, shown
from subtools.tasks.speaker.evaluation import error_analysis
from subtools.tasks.speaker.evaluation.trial_sets import TrialSet
from subtools.tasks.speaker.model.description import ModelDescription


@dataclass
class _Section:
    """What the report shows of one list of trials. Only the curves cover more than its first back end."""

    first: Mapping[str, Any]
    distribution: Html
    threshold: str  # at which the groups' errors are counted, in words
    groups: list[Html]
    worst: list[Html]
    curves: dict[tuple[str, str], tuple[Array, Array, float]] = field(default_factory=dict)


class Report:
    """The HTML report of an evaluation. `add` each result as it comes, then ask for the `page`.

    It keeps only curves and tables, so that no score list has to stay in memory.
    """

    def __init__(self, audio_seconds: float) -> None:
        self.clips = Clips()
        self._sections: dict[str, _Section] = {}
        self._audio_seconds = audio_seconds

    def add(self, result: Mapping[str, Any], trials: Pairs, scores: Array, test: TrialSet) -> None:
        roc = Roc(scores, is_target(trials))
        if result["trials"] not in self._sections:
            marks = {f"the saved threshold {one['name']}": one["threshold"] for one in result.get("thresholds", ())}
            marks = marks or {"the threshold of these trials' EER": result["eer_threshold"]}
            name, threshold = next(iter(marks.items()))
            axis = "log-likelihood ratio" if result["calibrated"] else "score"
            figure = plots.distribution_figure(roc, f"Scores of {result['backend']}", axis, marks)
            self._sections[result["trials"]] = _Section(
                result,
                picture(figure, "Score distributions"),
                f"{name}, {threshold:.3f}",
                error_analysis.group_tables(test, trials, scores, threshold),
                error_analysis.worst_tables(test, trials, scores, self.clips, self._audio_seconds),
            )
        self._sections[result["trials"]].curves[result["system"], result["backend"]] = plots.det_points(roc)

    def page(self, record: Mapping[str, Any], model: ModelDescription) -> Page:
        first = record["results"][0]
        page = Page(f"Speaker verification: EER {first['eer']:.2f}%")
        page.paragraph(f"{Path(record['model']).name}: {model.settings.encoder} on {model.frontend.describe()}.")
        if record["synthetic"]:
            page.paragraph("This is synthetic speech. The figures say nothing about real voices.", notice=True)
        for note in record.get("notes", ()):
            page.paragraph(note, notice=True)
        page.heading("Metrics")
        page.row(table(results_table(record["results"])))
        remarks = ["Detection costs are normalised, with both costs 1."]
        if any("eer_interval" in result for result in record["results"]):
            remarks.insert(0, f"In brackets are {CONFIDENCE}% intervals, from resampling speakers.")
        remarks.append(
            "Calibration was fitted on other trials." if first["calibrated"] else "Scores are not calibrated."
        )
        page.paragraph(" ".join(remarks))
        for caution in first.get("cautions", ()):
            page.paragraph(f"Caution: {caution}.", notice=True)
        for title, section in self._sections.items():
            _add_section(page, title, section)
        if self.clips.files:
            page.paragraph(f"This page holds no sound. It can play the worst trials only beside its folder {FOLDER}.")
        if (curves_file := model.directory.log / "train.png").is_file():
            page.heading("Training")
            page.row(picture(curves_file, "Training curves"))
        page.heading("Settings")
        page.paragraph("Those that the model was made with, and this run's for extraction and scoring.")
        # A path that is folded over two lines would keep some of its folders.
        page.preformatted(yaml.safe_dump(record["settings"], sort_keys=False, allow_unicode=True, width=math.inf))
        return page


def _add_section(page: Page, title: str, section: _Section) -> None:
    first = section.first
    page.heading(title)
    page.paragraph(describe(first))
    if left_out := first["left_out"]:
        page.paragraph(f"Left out: {counted(left_out, 'trial')} of utterances that were skipped.", notice=True)
    several = len({system for system, _ in section.curves}) > 1
    curves = {f"{system} {name}" if several else name: curve for (system, name), curve in section.curves.items()}
    page.row(picture(plots.det_figure(curves), "DET curves"), section.distribution)
    page.heading(f"{title}: where {first['backend']} errs")
    if "thresholds" in first:
        page.row(error_analysis.threshold_table(first["thresholds"]))
    page.paragraph(
        f"Each group has its own EER. Its misses and false accepts are those at {section.threshold}. The rates of a "
        "group with few trials or speakers are rough."
    )
    page.row(*section.groups)
    page.paragraph("Of the worst trials, no recording is shown twice, and no speaker or pair of speakers three times.")
    page.row(*section.worst)


def describe(result: Mapping[str, Any]) -> str:
    speakers = f" of {counted(result['speakers'], 'speaker')}" if "speakers" in result else ""
    return (
        f"{result['targets']:,} target and {result['nontargets']:,} non-target trials{speakers}. "
        f"EER of {result['backend']}, in percent: {shown(result, 'eer', 2)}."
    )
