"""`train-backend`: a back end that is fitted, and perhaps calibrated, from files of vectors."""

import logging
from dataclasses import dataclass
from pathlib import Path

from subtools.backend.backend import Backend, check_replaceable
from subtools.backend.fitting import Labelled, calibrate, fit_backend
from subtools.backend.scoring import enrolled
from subtools.backend.settings import BackendSettings
from subtools.backend.vectors import Vectors, read_vectors
from subtools.egs.augmentation.degraded_data import Degradation
from subtools.files import absolute
from subtools.kaldi.enrollment import read_enrollment
from subtools.kaldi.tables import read_table
from subtools.kaldi.trials import Pairs, read_trials
from subtools.tasks.speaker.evaluation.vector_sets import data_behind, degraded, vectors_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Development:
    """The files that a back end is calibrated on."""

    vectors: str  # or a data directory
    trials: Path
    enroll_map: Path | None = None
    noise: Path | None = None  # for degraded copies; by default, noises and rooms are generated
    rirs: Path | None = None
    far_is_asked: bool = False


def train_backend(
    xvectors: str,
    utt2spk: Path,
    out: Path,
    settings: BackendSettings,
    *,
    adapt: str | None = None,
    cohort: str | None = None,
    dev: Development | None = None,
) -> tuple[Backend, int]:
    """Fit a back end and save it in `out`. Returns it, and the number of vectors that trained it.

    `adapt` and `cohort` name vectors, or data directories to embed with the model that made `xvectors`.
    """
    check_replaceable(out)
    trials = read_trials(dev.trials) if dev else None  # before the long work
    vectors = read_vectors(xvectors)
    train = Labelled.of(vectors, read_table(utt2spk, one_word=True), str(utt2spk))
    members = _cohort(cohort, vectors) if cohort else None
    backend = fit_backend(settings, train, in_domain=vectors_of(adapt, vectors)[0] if adapt else None, cohort=members)
    if dev and trials:
        _calibrate(backend, settings, dev, trials, vectors)
    backend.save(out)
    return backend, len(train.labels)


def _cohort(name: str, known: Vectors) -> Labelled:
    members, speakers = vectors_of(name, known)
    if speakers.keys().isdisjoint(members.keys):  # a utt2spk beside an archive may be another set's
        log.info("%s has no utt2spk, so each of its vectors is a member of the cohort", name)
        speakers = {key: key for key in members.keys}
    return Labelled.of(members, speakers, name)


def _calibrate(backend: Backend, settings: BackendSettings, dev: Development, trials: Pairs, known: Vectors) -> None:
    models = read_enrollment(dev.enroll_map) if dev.enroll_map else {}
    if settings.degrade:
        plan = Degradation(settings.degrade, _sources(dev.noise), _sources(dev.rirs))
        copies, vectors = degraded(data_behind(dev.vectors), trials, models, known, plan)
        calibrate(
            backend,
            settings,
            copies,
            vectors,
            vectors,
            allow_missing=True,
            originals=trials,
            far_is_asked=dev.far_is_asked,
        )
    else:
        vectors = vectors_of(dev.vectors, known, measured="conditions" in settings.quality)[0]
        enroll = enrolled(vectors, models, str(dev.enroll_map)) if dev.enroll_map else vectors
        calibrate(backend, settings, trials, enroll, vectors, far_is_asked=dev.far_is_asked)


def _sources(path: Path | None) -> list[str]:
    return [str(absolute(path))] if path else []
