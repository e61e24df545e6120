"""Stage 5: each back end of an experiment on each list of trials."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

from subtools.backend.backend import Backend
from subtools.backend.fitting import Labelled, calibrate, fit_backend
from subtools.backend.settings import BackendSettings
from subtools.backend.vectors import read_vectors
from subtools.errors import SubtoolsError
from subtools.files.guard import check_directory, move_aside
from subtools.kaldi.datadir import DataDir
from subtools.settings import merged, recorded, validated
from subtools.tasks.speaker.evaluation.results import Results
from subtools.tasks.speaker.evaluation.trial_sets import TrialSet
from subtools.tasks.speaker.experiment import Experiment, load_experiment
from subtools.tasks.speaker.model.description import ModelDescription


def experiment_to_evaluate(model_dir: Path, config: str | None, overrides: Sequence[str]) -> Experiment:
    """The model's own settings with the changes asked for, unless `config` is a whole experiment."""
    if config and Experiment.read_tree(config, ())[0].keys() - {"extract", "score"}:
        return load_experiment(config, overrides)
    model = ModelDescription(model_dir)
    path, own = model.directory.experiment, recorded(model.experiment(Experiment))
    changes, source = Experiment.read_tree(config, overrides)
    if config:  # its back ends replace the model's, and do not join them
        own.pop("score", None)
    return validated(Experiment, merged(own, changes), f"{path} with {source}" if source else str(path))


def evaluate(
    model_dir: Path, root: Path, out: Path, experiment: Experiment, backend_set: str, test_sets: Sequence[str]
) -> None:
    """Write out/results.json and out/report.html, with copies in the model directory."""
    if "dev" in test_sets:
        raise SubtoolsError("dev calibrates the back ends, so it cannot be a test set too; give it another name")
    model = ModelDescription(model_dir)
    recipes = {name: recipe for name, recipe in experiment.score.backends.items() if recipe}
    own = model.identity("final", model.position(None)) if model.directory.final.exists() else None
    results = Results(model, experiment)
    told: set[str] = set()  # the back ends share their warnings, as they share their data
    check_directory(out, names=())
    users_backend = _is_users(model_dir / "backend")  # now, while the copies of the last evaluation are there
    for system in _extracted(model_dir, experiment, backend_set):
        folder = model_dir / system
        vectors, data = read_vectors(str(folder / backend_set / "xvector.scp")), DataDir(root / backend_set)
        position, _, epoch = system.rpartition("_epoch_")
        if vectors.model != model.identity(epoch, position):
            raise SubtoolsError(f"{vectors.name} is older than {model.params(epoch)}; extract again")
        train = Labelled.of(vectors, data.utt2spk, str(data.path / "utt2spk"))
        dev = TrialSet(DataDir(root / "dev"), folder / "dev") if (root / "dev" / "trials").is_file() else None
        tests = {name: TrialSet(DataDir(root / name), folder / name) for name in test_sets}
        lists = [(f"{name}/{file}", test, test.trials(file)) for name, test in tests.items() for file in test.lists()]
        for name, recipe in recipes.items():
            try:
                backend = fitted_backend(recipe, train, dev, experiment, told)
            except SubtoolsError as error:
                if not results.rows:
                    raise
                for title, *_ in lists:
                    results.add_failure(title, system, name, error)
                continue
            backend.save(folder / f"backend_{name}")
            if name == next(iter(recipes)) and backend.model == own:
                if users_backend:
                    move_aside([model_dir / "backend"], "evaluate did not fit it")
                    users_backend = False
                backend.save(model_dir / "backend")
            for title, test, listed in lists:
                results.add(title, system, name, backend, test.for_backend(recipe, experiment), listed)
    results.save(out, copy=model_dir)


def _extracted(model_dir: Path, experiment: Experiment, backend_set: str) -> list[str]:
    """The experiment's folders of x-vectors. An imported model has no epochs, so <position>_epoch_final also counts."""
    systems = []
    for system in experiment.systems():
        names = [system] if experiment.extract.epochs else [system, f"{system.rpartition('_')[0]}_final"]
        if not (found := [name for name in names if (model_dir / name / backend_set).is_dir()]):
            raise SubtoolsError(
                f"{model_dir / names[-1] / backend_set} does not exist; write the x-vectors of each set there with "
                "`subtools extract`. To test a model without fitting back ends, run `subtools test-model`"
            )
        systems.append(found[0])
    return systems


def _is_users(backend: Path) -> bool:
    """Whether the user put a model's back end there. One that `evaluate` wrote has a twin beside the x-vectors."""
    names = [path.name for path in backend.glob("[!.]*")]
    twins = backend.parent.glob("*_epoch_*/backend_*")
    return bool(names) and not any(filecmp.cmpfiles(backend, twin, names, shallow=False)[0] == names for twin in twins)


def fitted_backend(
    recipe: BackendSettings, train: Labelled, dev: TrialSet | None, experiment: Experiment, told: set[str]
) -> Backend:
    """Fit a back end. The development set, never the test set, serves for adaptation and calibration."""
    if dev is None and (recipe.adaptation != "none" or recipe.measures):
        raise SubtoolsError("adaptation and quality measures need a development set, data/dev with trials")
    backend = fit_backend(recipe, train, in_domain=dev.test if dev and recipe.adaptation != "none" else None)
    backend.told = told
    if dev and recipe.degrade:
        copies, vectors = dev.degraded(recipe.degrade, experiment)
        calibrate(backend, recipe, copies, vectors, vectors, allow_missing=True, originals=dev.trials("trials"))
    elif dev:
        dev = dev.for_backend(recipe, experiment)
        calibrate(backend, recipe, dev.trials("trials"), dev.enroll, dev.test, allow_missing=True)
    return backend
