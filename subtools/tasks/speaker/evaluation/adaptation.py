"""The end of egs/finetune: choose a network and a back end on development speakers, and test them once."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from subtools.backend.backend import Backend
from subtools.backend.fitting import Labelled, calibrate
from subtools.backend.scoring import score_trials
from subtools.backend.settings import BackendSettings
from subtools.backend.vectors import read_vectors
from subtools.errors import SubtoolsError
from subtools.files.atomic import new_directory
from subtools.files.guard import check_directory, move_aside
from subtools.kaldi.datadir import DataDir
from subtools.metrics.measures import is_target
from subtools.metrics.roc import Roc
from subtools.tasks.speaker.evaluation.compare_runs import Comparison
from subtools.tasks.speaker.evaluation.evaluate import fitted_backend
from subtools.tasks.speaker.evaluation.results import Results
from subtools.tasks.speaker.evaluation.saved_runs import read_run
from subtools.tasks.speaker.evaluation.test_model import fair_on, usual_backends
from subtools.tasks.speaker.evaluation.trial_sets import TrialSet
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.model.description import ModelDescription

log = logging.getLogger(__name__)

_FEW_SPEAKERS = 8  # for development


class _Choice(NamedTuple):
    dev_eer: float
    name: str
    backend: Backend


class _Network:
    """A model, with a folder that has its x-vectors of the pieces and of each set."""

    def __init__(self, model_dir: Path, folder: Path, root: Path, experiment: Experiment) -> None:
        self.model, self._folder, self._root, self._experiment = ModelDescription(model_dir), folder, root, experiment
        self._pieces = read_vectors(str(folder / "pieces"))
        if self._pieces.model != self.model.identity():
            raise SubtoolsError(f"{self._pieces.name} was not extracted with {model_dir} as it is now; extract again")

    def _set(self, name: str) -> TrialSet:
        return TrialSet(DataDir(self._root / name), self._folder / name)

    def usual(self) -> dict[str, Backend]:
        return usual_backends(self.model.directory.path, self.model.identity())

    def best(self, pieces: DataDir, own: Backend | None = None) -> _Choice:
        """The back end with the lowest development EER, and of equals the first.

        The original's `own` is tried with both networks, as gentle tuning leaves the embeddings near where they were.
        """
        dev, choices = self._set("dev"), []
        listed = dev.trials("trials")
        for name, backend in self._candidates(pieces, dev, own):
            trials, scores = score_trials(backend, listed, dev.enroll, dev.test, calibrated=False, allow_missing=True)
            choices.append(_Choice(Roc(scores, is_target(trials)).eer(), name, backend))
        if not choices:
            raise SubtoolsError("none of score.backends could be fitted; add `raw: {transforms: none}`")
        figures = ", ".join(f"{choice.name} {choice.dev_eer:.2f}%" for choice in choices)
        log.info("development EER of the %s network: %s", self._folder.name, figures)
        return min(choices, key=lambda choice: choice.dev_eer)

    def _candidates(self, pieces: DataDir, dev: TrialSet, own: Backend | None) -> Iterator[tuple[str, Backend]]:
        told: set[str] = set()
        if own:
            backend = replace(own, model=self._pieces.model, calibration=None, thresholds={}, told=told)
            calibrate(backend, BackendSettings(), dev.trials("trials"), dev.enroll, dev.test, allow_missing=True)
            yield "own-recalibrated", backend
        train = Labelled.of(self._pieces, pieces.utt2spk, str(pieces.path / "utt2spk"))
        for name, recipe in self._experiment.score.backends.items():
            try:
                if recipe:
                    yield name, fitted_backend(recipe, train, dev, self._experiment, told)
            except SubtoolsError as error:
                log.warning("the back end %s is left out: %s", name, error)

    def tested(self, backends: dict[str, Backend], sets: Sequence[str], model: Path | None = None) -> Results:
        """The results, as those of `model` if that is a copy of this one."""
        results = Results(ModelDescription(model) if model else self.model, self._experiment)
        for set_name in sets:
            test = self._set(set_name)
            for file in test.lists():
                listed = test.trials(file)
                for name, backend in backends.items():
                    results.add(f"{set_name}/{file}", self._folder.name, name, fair_on(listed, backend), test, listed)
        return results


def choose_adaptation(
    original_dir: Path, tuned_dir: Path, work: Path, root: Path, out: Path, experiment: Experiment, sets: Sequence[str]
) -> Comparison:
    """Write the model out/adapted with its results, and those of out/before, out/backend_only and out/tuned.

    `work` has the data directory `pieces`, and the x-vectors in original/<set> and tuned/<set>.
    """
    if "dev" in sets:
        raise SubtoolsError("dev chooses the back end, so it cannot be a test set too; give it another name")
    check_directory(out, names=())
    original = _Network(original_dir, work / "original", root, experiment)
    tuned = _Network(tuned_dir, work / "tuned", root, experiment)
    pieces, usual = DataDir(work / "pieces"), original.usual()
    networks = {"backend_only": original, "tuned": tuned}
    choices = {name: network.best(pieces, usual.get("own")) for name, network in networks.items()}
    chosen = min(choices, key=lambda name: choices[name].dev_eer)  # before any test trial is scored
    _install(networks[chosen].model, choices[chosen].backend, out / "adapted")

    original.tested({f"{name}-as-published": backend for name, backend in usual.items()}, sets).save(out / "before")
    for name, choice in choices.items():
        networks[name].tested({choice.name: choice.backend}, sets).save(out / name)
    comparison = Comparison([replace(read_run(str(out / name))[0], name=name) for name in ("before", *choices)])
    comparison.save_report(out / "comparison.html")

    what = "the tuned network" if chosen == "tuned" else "the original network, as tuning gained nothing there,"
    notes = [f"The development speakers chose {what} with the back end {choices[chosen].name}."]
    if (speakers := len(set(DataDir(root / "dev").utt2spk.values()))) < _FEW_SPEAKERS:
        notes.append(f"They are only {speakers}, so that choice and the calibration are rough.")
    runs = {run["name"]: run for run in comparison.record["runs"]}
    notes.append(verdict(runs["before"]["eer"], runs[chosen]["eer"], runs[chosen].get("eer_change", {}).get("verdict")))
    notes.append(f"A new back end alone gives {runs['backend_only']['eer']:.2f}%.")
    final = networks[chosen].tested({choices[chosen].name: choices[chosen].backend}, sets, out / "adapted")
    final.save(out, copy=out / "adapted", notes=notes)
    return comparison


def verdict(before: float, after: float, paired: str | None) -> str:
    """Whether adapting helped, from the test EERs and the paired bootstrap's verdict, if it has one."""
    change = f"the test EER went from {before:.2f}% to {after:.2f}%"
    if after >= before:
        return f"Adapting did not help: {change}. Keep the original model."
    if paired == "better":
        return f"Adapting helped: {change}."
    doubt = "which may be chance" if paired else "but the test speakers are too few to tell that from chance"
    return f"Adapting did not clearly help: {change}, {doubt}."


def _install(model: ModelDescription, backend: Backend, out: Path) -> None:
    """Make `out` a copy of the model's final weights, with this back end. An earlier one goes to the backup."""
    if out.resolve() == model.directory.path.resolve():
        raise SubtoolsError(f"{out} is also an input; give another work directory")
    move_aside([out] if out.exists() else [])
    with new_directory(out) as target:
        for folder in filter(Path.is_dir, (model.directory.config, model.directory.log)):
            shutil.copytree(folder, target / folder.name)
        shutil.copyfile(model.params(), target / "final.params")
        backend.save(target / "backend")
