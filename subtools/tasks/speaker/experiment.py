"""A speaker experiment: every setting of stages -1 to 5, from one YAML file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from subtools.backend.settings import ScoreSettings
from subtools.corpora.pairing import MAX_TRIALS
from subtools.egs.settings import AugmentSettings, EgsSettings, LoaderSettings
from subtools.egs.table import EgsDir
from subtools.errors import SubtoolsError
from subtools.features.frontend import Frontend
from subtools.features.settings import FeatureSettings
from subtools.models.directory import ModelDir
from subtools.nnet.settings import LossSettings, ModelSettings, Position, StepSettings
from subtools.nnet.trust import require_trust
from subtools.settings import Settings, option, read_yaml, validated
from subtools.tasks.speaker.published.cache import cached_directory, is_name
from subtools.training.experiment import BaseExperiment
from subtools.training.settings import TransferSettings


class CorpusSettings(Settings):
    test_speakers: int | None = option(
        None, "Speakers held out of a corpus with no test part. By default a fifth, up to 40.", ge=2
    )
    dev_speakers: int | None = option(
        None,
        "Speakers held out for calibration, or 0 for none. By default about a tenth, up to 40, if the "
        "corpus has no development part and can spare them.",
        ge=0,
    )
    max_trials: int = option(MAX_TRIALS, "The most trials to draw for a set.", ge=2)
    same_gender: bool = option(False, "Draw only trials whose two speakers have one gender.")
    columns: dict[str, str] = option({}, "A manifest's own heading for each of our columns, as in {speaker: actor}.")
    encoding: str = option("cp1252", "The encoding of the corpus's lists, if they are not Unicode.")


class SyntheticSettings(Settings):
    train_speakers: int = option(160, "Generated voices to train on.", ge=2)
    dev_speakers: int = option(16, "Generated voices for calibration.", ge=0)
    test_speakers: int = option(24, "Generated voices to test on.", ge=2)
    utts_per_speaker: int = option(8, "Utterances of each voice.", ge=2)
    seconds: float = option(3.0, "The rough length of an utterance.", ge=0.5, le=600)


class DevSettings(Settings):
    data: str | None = option(None, "A data directory whose EER is logged after each epoch.")
    trials: str | None = option(None, "Its trials. By default the file `trials` in it.")


class ExtractSettings(Settings):
    positions: tuple[Position, ...] = option(
        (), "The layers that stage 4 extracts. By default model.extracted_embedding."
    )
    epochs: tuple[int, ...] = option((), "The epochs whose weights it uses. By default final.params.", ge=1)
    detect_speech: bool = option(
        True, "Cut long pauses and digital silence out of audio before it is embedded.", later=True
    )


class Experiment(BaseExperiment):
    """All the settings of a speaker recipe. Read one with `load_experiment`."""

    TRAINING = (*BaseExperiment.TRAINING, "augment", "loss", "step_params")
    CONF_FILES = (("features", "config"), ("features", "vad_config"))
    PATHS = (
        *BaseExperiment.PATHS,
        *(("augment", "noise"), ("augment", "rirs"), ("augment", "babble")),
        *(("model", "blueprint"), ("loss", "blueprint"), ("dev", "data"), ("dev", "trials")),
    )

    task: Literal["speaker"] = "speaker"
    corpus: CorpusSettings = CorpusSettings()
    synthetic: SyntheticSettings = SyntheticSettings()
    features: FeatureSettings = FeatureSettings()
    egs: EgsSettings = EgsSettings()
    loader: LoaderSettings = LoaderSettings()
    augment: AugmentSettings = AugmentSettings()
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
    step_params: StepSettings = StepSettings()
    transfer: TransferSettings = TransferSettings()
    dev: DevSettings = DevSettings()
    extract: ExtractSettings = ExtractSettings()
    score: ScoreSettings = ScoreSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.egs.from_audio and self.features.vad and self.features.vad_type == "energy":
            raise ValueError(
                "features.vad cannot be used with wav egs or shards and the energy detector: chunks would lose "
                "different numbers of frames. With features.vad_type=silero, chunks are cut from the speech"
            )
        features = self.features
        if self.model.pretrained and (features.type != "waveform" or features.options.get("rate", 16000) != 16000):
            raise ValueError("model.pretrained reads samples at 16 kHz, so it needs `features: {type: waveform}`")
        if self.augment.channel and not (features.type == "fbank" and features.options.get("use_log_fbank", True)):
            raise ValueError("augment.channel works on log filterbanks only; use those, or set it to null")
        for position in self.extract.positions:
            self.model.check_position(position)

    @classmethod
    def load(cls, path: str | Path | None, overrides: Sequence[str] = ()) -> "Experiment":
        return load_experiment(path, overrides)

    @classmethod
    def resolve_model(cls, name: str, folder: Path) -> str:
        """A published model stays a name until it is in the cache, as reading settings fetches nothing."""
        path = super().resolve_model(name, folder)
        if not is_name(name) or Path(path).exists():
            return path
        return str(cached_directory(name)) if cached_directory(name).exists() else name

    @property
    def awaited_model(self) -> str | None:
        """The published model to start from, if it has yet to be downloaded. Till then, nothing is inherited."""
        name = self.transfer.exist_model
        return name if name and is_name(name) else None

    def loads_audio(self, egs: Path) -> bool:
        return EgsDir(egs).train.is_wav

    def training_inputs(self) -> dict[str, list[Path]]:
        inputs = {name: paths for name, paths in super().training_inputs().items() if not name.startswith("dev.")}
        if self.egs.teacher and Path(self.egs.teacher).is_dir():
            inputs["egs.teacher"] = [Path(self.egs.teacher, name) for name in ("final.params", "model.onnx")]
        return inputs

    def used_with(self, sections: Sequence[str]) -> Sequence[str]:
        return [*sections, "augment.speeds"] if self.egs.teacher and "egs" in sections else sections

    def derived(self) -> dict[str, list[str]]:
        return {"systems": self.systems(), "backends": [name for name, given in self.score.backends.items() if given]}

    def frontend(self) -> Frontend:
        """The whole front end that the settings ask for."""
        return self.features.frontend(with_vad=self.egs.type == "feats" and self.features.vad is not False)

    def systems(self) -> list[str]:
        """The folders of x-vectors that stage 4 makes in the model directory, as <position>_epoch_<epoch>."""
        final = "final" if min(self.train.average_last, self.train.epochs) > 1 else self.train.epochs
        positions = self.extract.positions or (self.model.extracted_embedding,)
        return [f"{position}_epoch_{epoch}" for position in positions for epoch in self.extract.epochs or (final,)]


def load_experiment(path: str | Path | None, overrides: Sequence[str] = ()) -> Experiment:
    """Read an experiment. Option files are read into it, so that what a model directory keeps stands alone."""
    tree, source = Experiment.read_tree(path, overrides)
    if tree.get("task", "speaker") != "speaker":
        raise SubtoolsError(f"{source} is an experiment of the task {tree['task']}, and this tool is for speakers")
    given = validated(Experiment, tree, source)
    if not given.awaited_model:
        tree = _inherited(tree, given.transfer)
    features = validated(Experiment, tree, source).features.inlined(tree.get("features") or ())
    return validated(Experiment, tree | {"features": features}, source)


def _inherited(tree: dict[str, Any], transfer: TransferSettings) -> dict[str, Any]:
    """With the network and the front end of the model to fine-tune."""
    origin = Path(transfer.exist_model or "")
    config = (origin if origin.is_dir() else origin.parent) / "config"
    if not (transfer.exist_model and (config / "experiment.yaml").is_file()):
        if transfer.inherit:
            raise SubtoolsError(
                f"transfer.inherit needs transfer.exist_model to be a model directory, and {origin} is none"
            )
        return tree
    names = [
        name for name in ("model", "features") if transfer.inherit or (transfer.inherit is None and name not in tree)
    ]
    base = {name: section for name, section in read_yaml(config / "experiment.yaml").items() if name in names}
    if base.get("model", {}).get("blueprint"):
        base["model"]["blueprint"] = str(config / "blueprint.py")
        require_trust(config / "blueprint.py", False, "name it as model.blueprint in a section `model` of your own")
    if base.get("model", {}).get("pretrained"):
        base["model"]["pretrained"]["design"] = ModelDir(config.parent).manifest().get("pretrained", {})
    return tree | base
