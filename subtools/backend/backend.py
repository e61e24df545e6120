"""A fitted back end, and its directory."""

import logging
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from subtools.backend.calibration import Calibration
from subtools.backend.conditions import INPUTS, FittedConditions
from subtools.backend.normalization import Cohort
from subtools.backend.plda import Plda
from subtools.backend.threshold_fitting import LEAST_FALSE_ACCEPTS
from subtools.backend.transforms import LENGTH_NORMS, Step
from subtools.errors import SubtoolsError, counted
from subtools.files.atomic import scratch_directory
from subtools.files.guard import UNFINISHED, check_directory, note_input
from subtools.files.records import read_json, write_json
from subtools.kaldi.objects import read_object, read_plda, write_object, write_plda

log = logging.getLogger(__name__)

FORMAT_VERSION = 1

MANIFEST = "backend.json"
QUALITIES = ("duration", "norm", "cohort", "conditions")
_LEAST_TRIALS = 50  # of each kind, for a threshold
_OWN_FILES = re.compile(r"\d+\.[a-z]+\.(vec|mat)|plda|cohort\.mat|calibration\.trials")


@dataclass
class Backend:
    """All that turns two vectors into a score: transforms, cosine or PLDA, a cohort, calibration and thresholds.

    `fitting.fit_backend` makes one, `save` and `load` keep it in a directory, and a `scoring.Scorer` applies it.
    `Backend()` is plain cosine scoring.
    """

    steps: list[Step] = field(default_factory=list)
    plda: Plda | None = None
    cohort: Cohort | None = None
    calibration: Calibration | None = None
    quality: tuple[str, ...] = ()  # the calibration's inputs after the score; see `Scorer.with_quality`
    thresholds: dict[str, float] = field(default_factory=dict)  # see `thresholds.fit_thresholds`
    dim: int | None = None  # of the vectors that it takes
    model: str | None = None  # that made them
    name: str = "the back end"
    conditions: FittedConditions | None = None  # of the development recordings, where they were measured
    few_trials: tuple[int, int] | None = None  # the development targets and non-targets, if they were too few
    target_quantiles: tuple[float, ...] = ()  # of the development targets' ratios, evenly from 0 to 1
    told: set[str] = field(default_factory=set, compare=False, repr=False)  # the topics of `warn_once`

    def describe(self) -> str:
        parts = [*(step.kind for step in self.steps), "plda" if self.plda else "cosine"]
        if self.cohort:
            parts.append("snorm" if self.cohort.top_n == len(self.cohort.vectors) else "asnorm")
        if self.calibration:
            parts.append("calibration by conditions" if "conditions" in self.quality else "calibration")
        return ", ".join(parts)

    def threshold(self, wanted: float | str | None, usual: str) -> float | None:
        """The threshold that `wanted` asks for: a number, `eer`, `far` or `none`.

        None asks for the saved `usual`. A back end that has its own `default` uses that in place of `eer`.
        """
        if wanted == "none" or (wanted is None and usual not in self.thresholds):
            return None
        if wanted is None:
            wanted = self.thresholds.get("default", usual) if usual == "eer" else usual
        for caution in self.cautions(str(wanted)):
            self.warn_once(caution, f"{self.name}: {caution}")
        try:
            value = self.thresholds[str(wanted)] if wanted in ("eer", "far") else float(wanted)
        except KeyError:
            raise SubtoolsError(f"{self.name} has no thresholds; run `subtools calibrate`, or give a number") from None
        except ValueError:
            value = np.nan
        if not np.isfinite(value):
            raise SubtoolsError(f"a threshold must be a number, eer, far or none, not {wanted!r}")
        return value

    def far_threshold(self, rate: float) -> float:
        """The threshold at which this share of strangers pass one comparison.

        It follows the tail of the development non-targets from the saved rate, so rates such as 1e-6 are estimates.
        """
        if not 0 < rate < 1:
            raise SubtoolsError(f"a false-accept rate lies between 0 and 1, such as 0.001 for 0.1%; not {rate:g}")
        if "far" not in self.thresholds:
            raise SubtoolsError(f"{self.name} has no thresholds for false-accept rates; run `subtools calibrate`")
        slope = self.thresholds.get("far_slope", 1.0)  # earlier releases kept none; 1 suits exact ratios
        return float(self.thresholds["far"] + slope * np.log(self.thresholds["far_rate"] / rate))

    def misses_at(self, threshold: float) -> float | None:
        """The share of the development targets that this threshold would reject. None if that is not on record."""
        if not self.target_quantiles:
            return None
        return float(np.interp(threshold, self.target_quantiles, np.linspace(0, 1, len(self.target_quantiles))))

    def set_trial_counts(self, targets: int, nontargets: int) -> None:
        """Note how many development trials set the thresholds, if that calls for caution."""
        false_accepts = nontargets * self.thresholds["far_rate"]
        is_few = min(targets, nontargets) < _LEAST_TRIALS or false_accepts < LEAST_FALSE_ACCEPTS
        self.few_trials = (targets, nontargets) if is_few else None

    def cautions(self, *names: str) -> list[str]:
        """A sentence for each doubt about the named thresholds, such as too few trials."""
        if not (marks := self.thresholds) or not self.calibration:
            return []
        # The first release kept no counts, but neither kind can outnumber all the trials.
        total = len(self.calibration.fitted_on) or np.inf
        targets, nontargets = self.few_trials or (total / 2, total)
        trials = counted(len(self.calibration.fitted_on), "trial")
        if self.few_trials:
            trials = "{:,} target and {:,} non-target trials".format(*self.few_trials)
        found = []
        if "eer" in names and min(targets, nontargets) < _LEAST_TRIALS:
            found.append(f"the threshold eer rests on {trials}, too few to place it well")
        if "far" in names and nontargets * marks["far_rate"] < LEAST_FALSE_ACCEPTS:
            rate = marks["far_rate"]
            found.append(f"the threshold far rests on {trials}, too few to place a false-accept rate of {rate:g} well")
        if "far" in names and marks["far"] < marks["eer"] and marks["far"] != marks.get("default"):
            found.append(
                f"the threshold far ({marks['far']:.2f}) is looser than eer ({marks['eer']:.2f}), so it accepts more "
                "strangers; use eer, or fit with a lower --far"
            )
        return found

    def warn_once(self, topic: str, message: str) -> None:
        """Warn of each topic once while the back end is loaded, so that a service's log is not flooded."""
        if topic not in self.told:
            self.told.add(topic)
            log.warning("%s", message)

    def save(self, directory: Path) -> None:
        """Write the back end in place of an earlier one, with the transforms and PLDA in Kaldi's formats."""
        with scratch_directory(directory) as target:
            for number, step in enumerate(self.steps, 1):
                if step.array is not None:
                    write_object(target / _step_file(number, step.kind), step.array)
            if self.plda:
                write_plda(target / "plda", *self.plda)
            if self.cohort:
                write_object(target / "cohort.mat", self.cohort.vectors)
            record: dict[str, Any] = {
                "format_version": FORMAT_VERSION,
                "model": self.model,
                "dim": self.dim,
                "transforms": [step.kind for step in self.steps],
                "scorer": "plda" if self.plda else "cosine",
                "cohort": self.cohort and {"top_n": self.cohort.top_n, "cross_select": self.cohort.cross_select},
                "calibration": self.calibration and save_calibration(self.calibration, target),
                "quality": self.quality,
                "thresholds": self.thresholds,
            }
            if self.conditions:
                record["conditions"] = self.conditions.to_json()
            if self.few_trials:
                record["few_trials"] = self.few_trials
            if self.target_quantiles:
                record["target_quantiles"] = self.target_quantiles
            write_json(target / MANIFEST, record)
            install(target, directory, MANIFEST)

    @classmethod
    def load(cls, directory: Path) -> Self:
        if not (directory / MANIFEST).is_file():
            raise SubtoolsError(f"{directory} is not a back end: it has no {MANIFEST}. Run `subtools train-backend`")
        record = read_json(directory / MANIFEST, format_version=FORMAT_VERSION)
        try:
            backend = cls(dim=int(record["dim"]), model=record["model"], name=str(directory))
            for number, kind in enumerate(record["transforms"], 1):
                path = directory / _step_file(number, kind)
                rank = 1 if kind == "submean" else 2
                backend.steps.append(Step(kind, None if kind in LENGTH_NORMS else read_object(path, rank)))
            backend.plda = Plda(*read_plda(directory / "plda")) if record["scorer"] == "plda" else None
            if cohort := record["cohort"]:
                vectors = read_object(directory / "cohort.mat", 2).astype(np.float32)
                backend.cohort = Cohort(vectors, min(int(cohort["top_n"]), len(vectors)), bool(cohort["cross_select"]))
            backend.quality = tuple(QUALITIES[QUALITIES.index(name)] for name in record["quality"])
            if "conditions" in record or "conditions" in backend.quality:
                backend.conditions = FittedConditions.from_json(record["conditions"])
            if "few_trials" in record:
                targets, nontargets = map(int, record["few_trials"])
                backend.few_trials = targets, nontargets
            backend.target_quantiles = tuple(map(float, record.get("target_quantiles", ())))
            if record["calibration"]:
                inputs = 1 + sum(INPUTS if name == "conditions" else 2 for name in backend.quality)
                backend.calibration = load_calibration(record["calibration"], directory, inputs)
            backend.thresholds = {name: float(value) for name, value in record["thresholds"].items()}
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise SubtoolsError(f"{directory} is damaged ({error!r}); train it again") from error
        return backend


def _step_file(number: int, kind: str) -> str:
    return f"{number}.{kind}.{'vec' if kind == 'submean' else 'mat'}"


def save_calibration(calibration: Calibration, directory: Path) -> dict[str, Any]:
    """Write the marks of a calibration's trials, and return its weights for a manifest."""
    record = {"weights": calibration.weights.tolist(), "offset": calibration.offset}
    if not calibration.fitted_on.size:  # a published model's, which comes without them
        return record | {"marks": False}
    calibration.fitted_on.astype("<u8").tofile(directory / "calibration.trials")
    return record


def load_calibration(record: dict[str, Any], directory: Path, inputs: int | None = None) -> Calibration:
    weights, marks, has_marks = np.array(record["weights"], np.float64), np.empty(0, "<u8"), record.get("marks", True)
    if has_marks:
        note_input(directory / "calibration.trials")
        marks = np.fromfile(directory / "calibration.trials", "<u8")
    if weights.shape != (inputs or weights.size,) or (has_marks and not marks.size) or not np.isfinite(weights).all():
        raise ValueError("its calibration is not whole")
    return Calibration(weights, float(record["offset"]), marks)


def check_replaceable(directory: Path, manifest: str = MANIFEST) -> None:
    check_directory(directory, manifest, UNFINISHED)


def install(source: Path, directory: Path, manifest: str) -> None:
    """Replace a directory's own files, and leave any others. The manifest goes first and comes last."""
    check_replaceable(directory, manifest)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / UNFINISHED).touch()
    (directory / manifest).unlink(missing_ok=True)
    for path in [path for path in directory.iterdir() if _OWN_FILES.fullmatch(path.name)]:
        path.unlink()
    for path in sorted(source.iterdir(), key=lambda path: path.name == manifest):
        shutil.move(path, directory / path.name)
    (directory / UNFINISHED).unlink()
