"""`calibrate`: a copy of a model, with decisions that are fitted to a corpus."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from subtools.backend.backend import Backend
from subtools.backend.cross_validation import (
    DevelopmentSet,
    cross_validated,
    error_rates,
    fit_decisions,
    outcomes,
)
from subtools.backend.settings import BackendSettings
from subtools.backend.vectors import read_vectors
from subtools.corpora.pairing import make_trials
from subtools.egs.augmentation.degraded_data import Degradation, degrade_data
from subtools.errors import SubtoolsError, counted
from subtools.files.atomic import new_directory
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.trials import read_trials
from subtools.reports.text_table import aligned
from subtools.tasks.speaker.data.preparation import prepare_whole
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.embedding import MIN_SPEECH
from subtools.tasks.speaker.model.extraction import ExtractOptions, extract
from subtools.tasks.speaker.model.shipped import own_backend

log = logging.getLogger(__name__)

_LEAST_SPEAKERS = 4  # with two recordings
_LEAST_TO_MEASURE = 6  # speakers, so that enough are left to fit when two fifths are held out
_ENOUGH_COPIES, _MOST_COPIES = 600, 8  # in all, and of each recording
_MODEL_PARTS = ("config", "final.params", "model.onnx*")  # and not its checkpoints, vectors or results


def calibrate_model(
    model: ModelDescription, corpus: Path, out: Path, far: float, options: ExtractOptions, jobs: JobOptions
) -> str:
    """Write the model directory `out`. Returns a table of the errors before and after."""
    if not model.frontend.takes_audio:
        raise SubtoolsError("this model's features have no record, so it cannot start from audio; use train-backend")
    settings, own = BackendSettings(far=far), _own(model)
    with new_directory(out) as target:
        work = Path(tempfile.mkdtemp(prefix="subtools-calibrate-"))  # it stays after an error, for its logs
        data = prepare_whole(corpus, work / "data", Experiment(), [out, target])
        _require_speakers(sum(len(keys.split()) > 1 for keys in data.table("spk2utt").values()), corpus)
        copies = int(np.clip(_ENOUGH_COPIES // len(data.utterances), 1, _MOST_COPIES))
        # An impostor is likely to be of the speaker's gender, and other pairs would make the threshold too loose.
        trials = make_trials(data, same_gender=data.table("spk2gender").keys() >= set(data.utt2spk.values()))
        log.info("embedding %s, and %d degraded copies of each", counted(len(data.utterances), "recording"), copies)
        extract(model.directory.path, data, work / "data_xvectors", options, jobs)
        with _without_warnings():  # some copies are meant to lose their speech, and the user never sees them
            degrade_data(data, trials, {}, work / "copies", Degradation(copies, rate=model.frontend.rate), jobs)
            extract(model.directory.path, DataDir(work / "copies"), work / "copies_xvectors", options, jobs)
        dev = development_set(work / "data", work / "data_xvectors", work / "copies", work / "copies_xvectors")
        shutil.rmtree(work)
        for part in (part for pattern in _MODEL_PARTS for part in model.directory.path.glob(pattern)):
            (shutil.copytree if part.is_dir() else shutil.copyfile)(part, target / part.name)
        fit_decisions(dev, settings, own).save(target / "backend")
        return errors_text(dev, model, settings, own)


@contextmanager
def _without_warnings() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def development_set(data: Path, xvectors: Path, copies: Path, copies_xvectors: Path) -> DevelopmentSet:
    """Read a data directory and its `degrade-data` copies, with their vectors. A table utt2kind may name kinds."""
    recordings, degraded = DataDir(data), DataDir(copies)
    dev = DevelopmentSet.of(
        read_vectors(str(xvectors)),
        read_vectors(str(copies_xvectors)),
        read_trials(copies / "trials"),
        degraded.table("utt2uniq"),
        recordings.utt2spk,
        recordings.table("utt2kind"),
    )
    dev = dev.only(np.asarray(dev.vectors.conditions)[:, 0] >= MIN_SPEECH)  # the others never get a decision
    _require_speakers(_compared_speakers(dev), data)
    return replace(dev, vectors=replace(dev.vectors, name="the corpus"))


def _compared_speakers(dev: DevelopmentSet) -> int:
    return len(np.unique(dev.speakers[dev.left[dev.is_target & ~dev.is_copy[dev.left]]]))


def _require_speakers(count: int, corpus: Path) -> None:
    if count < _LEAST_SPEAKERS:
        raise SubtoolsError(
            f"{corpus} has {counted(count, 'speaker')} with two recordings of speech to compare, and calibration "
            f"needs {_LEAST_SPEAKERS}; 10 to 20 are better"
        )


def _own(model: ModelDescription) -> Backend | None:
    """The model's back end, if it has one for these weights."""
    folder = own_backend(model.directory.path)
    backend = Backend.load(folder) if folder else None
    return backend if backend and backend.model in (None, model.identity()) else None


def errors_text(dev: DevelopmentSet, model: ModelDescription, settings: BackendSettings, kept: Backend | None) -> str:
    """For each kind of speech, the errors with the model's own back end, and after `fit_decisions`."""
    if _compared_speakers(dev) < _LEAST_TO_MEASURE:
        return f"With under {_LEAST_TO_MEASURE} speakers, the errors cannot be measured, and the threshold is a guess."
    before, after = outcomes(dev, _own(model) or Backend()), cross_validated(dev, settings, kept)
    kinds = np.unique(dev.kinds).tolist()
    rows = [["", "false accepts %", "misses %", "Cllr", "EER %"]]
    for kind in kinds:
        for name, found in (("before", before), ("after", after)):
            rates = error_rates(dev, found, dev.among((dev.kinds == kind) & ~dev.is_copy))
            rows.append([name if len(kinds) == 1 else f"{kind}, {name}", *error_cells(rates)])
    speakers = counted(dev.speakers.max() + 1, "speaker")
    title = f"Errors on {speakers}, each held out of the fit in turn, with 95% intervals:"
    return "\n".join([title, *aligned(rows, numbers=True)])


def error_cells(rates: dict[str, tuple[float, ...]]) -> list[str]:
    """The false accepts, misses, Cllr and EER as text. A dash stands for what needs a threshold."""
    cells = []
    for name, digits in (("false_accepts", 1), ("misses", 1), ("cllr", 2), ("eer", 1)):
        value, *interval = [f"{number:.{digits}f}" for number in rates.get(name, ())] or ["-"]
        cells.append(f"{value} ({interval[0]} to {interval[1]})" if interval else value)
    return cells
