"""A data directory with its trials and its x-vectors."""

from pathlib import Path

from subtools.backend.scoring import enrolled
from subtools.backend.settings import BackendSettings
from subtools.backend.vectors import Vectors, read_vectors
from subtools.corpora.leakage import require_rivals
from subtools.egs.augmentation.degraded_data import Degradation
from subtools.errors import SubtoolsError, counted, first_few
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.enrollment import ENROLL_MAP, read_enrollment, speakers_with_models
from subtools.kaldi.skips import known_skips
from subtools.kaldi.trials import Pairs, read_trials
from subtools.metrics.measures import is_target
from subtools.tasks.speaker.evaluation.vector_sets import degraded, embedded
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.model.extraction import ExtractOptions


class TrialSet:
    """A data directory with its x-vectors from one system."""

    def __init__(self, data: DataDir, folder: Path, vectors: Vectors | None = None) -> None:
        self.data, self.folder, self.test = data, folder, vectors or read_vectors(str(folder / "xvector.scp"))
        self.enroll: Vectors = self.test
        self.utt2spk: dict[str, str] = speakers_with_models(data)
        self._models = read_enrollment(data.path / ENROLL_MAP) if data.has(ENROLL_MAP) else {}
        if models := self._models:
            self.enroll = enrolled(self.test, models, str(data.path / ENROLL_MAP), allow_missing=True)
        self._known = {*self.utt2spk, *known_skips(folder)}
        self._from_audio: TrialSet | None = None
        self._copies: dict[int, tuple[Pairs, Vectors]] = {}

    def for_backend(self, recipe: BackendSettings, experiment: Experiment) -> "TrialSet":
        """The set with its conditions, if the back end uses them. Stored features give none, so audio is embedded."""
        if "conditions" not in recipe.measures or self.test.measured() is not None or not self.data.has("wav.scp"):
            return self
        if self._from_audio is None:
            vectors = embedded(self.data, self.test, str(self.data.path), _from_audio(experiment))
            self._from_audio = TrialSet(self.data, self.folder, vectors)
        return self._from_audio

    def degraded(self, copies: int, experiment: Experiment) -> tuple[Pairs, Vectors]:
        """Trials and vectors of degraded copies, made with any noises and rooms that training has."""
        if copies not in self._copies:
            plan = Degradation(copies, experiment.augment.noise, experiment.augment.rirs, seed=experiment.seed)
            trials, options = self.trials("trials"), _from_audio(experiment)
            self._copies[copies] = degraded(self.data, trials, self._models, self.test, plan, options)
        return self._copies[copies]

    def lists(self) -> list[str]:
        if not (names := [name for name in self.data.files() if self.data.kind(name) == "trials"]):
            raise SubtoolsError(
                f"{self.data.path} has no trials; run `subtools make-trials {self.data.path} {self.data.path}/trials`"
            )
        return sorted(names, key=lambda name: name not in ("trials", "trials_o"))

    def trials(self, name: str) -> Pairs:
        """Read a list of trials. It may name utterances that a stage skipped, but not ids that the data never had."""
        trials = read_trials(self.data.path / name)
        target = is_target(trials)
        if target.any() and not self._models:
            distinct = int((trials.enroll != trials.test)[target].sum())
            require_rivals(distinct, self.data.path / name, "each target trial pairs an utterance with itself")
        places = trials.positions_in(list(self._known))
        if unknown := [key for key, place in zip(trials.ids, places, strict=True) if place < 0]:
            raise SubtoolsError(
                f"{self.data.path / name} names {counted(len(unknown), 'unknown id')}: {first_few(unknown)}"
            )
        return trials


def _from_audio(experiment: Experiment) -> ExtractOptions:
    return ExtractOptions(source="audio", detect_speech=experiment.extract.detect_speech)
