"""`test-model`: any model on any corpus, to results.json and the report. Nothing is trained or fitted."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from subtools.backend.backend import Backend
from subtools.errors import SubtoolsError, counted, first_few
from subtools.files.guard import check_directory
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.tables import read_rows
from subtools.kaldi.trials import Pairs
from subtools.recipes.fingerprints import Dependencies
from subtools.recipes.stage_records import StageRecord
from subtools.recipes.staleness import judge
from subtools.tasks.speaker.data.preparation import prepare_test
from subtools.tasks.speaker.evaluation.results import Results
from subtools.tasks.speaker.evaluation.trial_sets import TrialSet
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.extraction import ExtractOptions, extract
from subtools.tasks.speaker.model.shipped import own_backend

log = logging.getLogger(__name__)

_SOURCES = ("wav.scp", "segments", "utt2channel", "utt2spk", "feats.scp", "vad.scp")


def measure_model(
    model_dir: Path,
    corpus: Path,
    out: Path,
    experiment: Experiment,
    *,
    trials: Path | None = None,
    backends: Mapping[str, Backend] | None = None,
    options: ExtractOptions | None = None,
    jobs: JobOptions | None = None,
) -> dict[str, Any]:
    """Write out/results.json and out/report.html, and return the former. Nothing is written in the model directory.

    `backends` are by name, the headline first. By default they are the model's `own`, if it has one, and `cosine`.
    Of the experiment, only the seed, the section `corpus` and the metrics of `score` count.
    """
    model, options = ModelDescription(model_dir), options or ExtractOptions()
    position = model.position(options.position)
    identity = model.identity(options.epoch, position)
    backends = backends or usual_backends(model_dir, identity)
    for backend in backends.values():  # before the long work
        if backend.model not in (None, identity):
            raise SubtoolsError(f"{backend.name} was fitted to other weights, or another position, than those to test")
    check_directory(out, names=())
    data, lists = prepare_test(corpus, out / "test_data", experiment, trials, ignore=[out])
    extract_if_stale(model, data, out / "test_xvectors", options, jobs or JobOptions())
    test, cautions = TrialSet(data, out / "test_xvectors"), _seen_speakers(model, data)
    as_run = replace(experiment, extract=replace(experiment.extract, detect_speech=options.detect_speech))
    results, system = Results(model, as_run, fitted=False), f"{position}_epoch_{options.epoch}"
    for file in lists:
        listed = test.trials(file)
        for name, backend in backends.items():
            results.add(f"test/{file}", system, name, fair_on(listed, backend), test, listed, cautions)
    return results.save(out)


def usual_backends(model_dir: Path, identity: str) -> dict[str, Backend]:
    if folder := own_backend(model_dir):
        own = Backend.load(folder)
        if own.model in (None, identity):
            return {"own": own, "cosine": Backend()}
        log.warning("%s is left out, as it was fitted to other weights, or another position", own.name)
    return {"cosine": Backend()}


def extract_if_stale(
    model: ModelDescription, data: DataDir, folder: Path, options: ExtractOptions, jobs: JobOptions
) -> None:
    """Extract into `folder`, unless its x-vectors are already those of this model and this audio."""
    if options.source == "auto" and data.has("wav.scp") and model.frontend.takes_audio:
        options = replace(options, source="audio")  # stored features are likely to be another model's
    identity = model.identity(options.epoch, model.position(options.position))
    record, tables = StageRecord(folder.with_name(f".{folder.name}.json")), [data.path / name for name in _SOURCES]
    settings = {name: getattr(options, name) for name in ("source", "unrecorded", "detect_speech")}
    now = Dependencies(settings | {"model": identity}, tables)
    if judge(record, now).state == "current":
        log.info("the x-vectors in %s are current", folder)
        return
    record.begin(now, [folder / "xvector.scp"])
    extract(model.directory.path, data, folder, options, jobs)
    record.finish()


def _seen_speakers(model: ModelDescription, data: DataDir) -> list[str]:
    """A caution if test speakers have the names of the model's training speakers."""
    classes = model.directory.config / "classes"
    trained = {name for _, name, _ in read_rows(classes)} if classes.is_file() else set()
    if not (seen := sorted(trained & set(data.utt2spk.values()))):
        return []
    return [
        f"the model was trained on {counted(len(seen), 'speaker')} with the names of these ({first_few(seen)}). "
        "If they are the same people, the error rate is too low"
    ]


def fair_on(trials: Pairs, backend: Backend) -> Backend:
    """The back end, less a calibration that was fitted on some of these trials."""
    try:
        if backend.calibration:
            backend.calibration.refuse_overlap(trials, "")
    except SubtoolsError:
        log.warning("%s was calibrated on some of these trials, so it scores them without calibration", backend.name)
        return replace(backend, calibration=None, thresholds={})
    return backend
