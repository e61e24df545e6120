"""An audio-text experiment. The defaults of `audio` and `features` are the published ones."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from subtools.egs.settings import BatchSettings
from subtools.features.spectrogram import SpectrogramSettings
from subtools.nnet.settings import ModelSettings as EncoderSettings
from subtools.settings import Settings, Share, one_or_more
from subtools.training.experiment import BaseExperiment


def _has_slot(template: str) -> str:
    if "{}" not in template:
        raise ValueError(f"{template!r} needs a {{}}")
    return template


Names = Annotated[tuple[str, ...], BeforeValidator(one_or_more)]
Template = Annotated[str, AfterValidator(_has_slot)]


class SyntheticSettings(Settings):
    train_clips: int = Field(default=1000, ge=2)
    dev_clips: int = Field(default=72, ge=0)
    test_clips: int = Field(default=144, ge=2)  # 144 has each description once


class CorpusSettings(Settings):
    type: Literal["auto", "webdataset", "csv", "toy", "folder"] = "auto"
    dev: str | None = None  # a second table, index or folder
    test: str | None = None
    dev_share: float = Field(default=0.05, ge=0, lt=0.5)  # held out of a corpus with no such part
    test_share: float = Field(default=0.1, gt=0, lt=0.5)
    test_fold: int = Field(default=5, ge=1, le=5)  # for files named as ESC-50's
    dev_fold: int | None = Field(default=None, ge=1, le=5)
    class_map: str | None = None  # JSON: name to index
    templates: Annotated[tuple[Template, ...], BeforeValidator(one_or_more), Field(min_length=1)] = (
        "The sound of {}.",
        "This is a recording of {}.",
        "{} can be heard.",
    )
    # Tables:
    separator: Annotated[str, Field(min_length=1, max_length=1)] | None = None  # None: a tab, or else what fits
    audio_column: str | None = None  # None: by its usual names
    caption_column: str | None = None
    # Shards:
    datasets: Names = ()  # none: all folders of the corpus
    train_splits: Names = ("train", "unbalanced_train", "balanced_train")
    dev_splits: Names = ("valid",)
    test_splits: Names = ("test", "eval")
    train_whole: Names = ()  # datasets whose every split is trained on
    exclude_eval: Names = ()  # datasets that are neither validated nor tested on
    proportion: float = Field(default=1.0, gt=0, le=1)  # of the training shards
    fetch: Template | None = None  # a command that prints the remote shard <dataset>/<split>/<name> put in for {}
    sizes: str | None = None  # in place of each sizes.json
    samples: int | None = Field(default=None, ge=1)  # in a folder of shards, if nothing else gives a count


class TextSettings(Settings):
    mode: Literal["none", "all", "augment_only"] = "none"
    pretrained: str | None = None  # a model of the Hugging Face hub, or its folder; None: a small one of our own
    length: int = Field(default=77, ge=3)  # tokens
    vocabulary: int = Field(default=8000, ge=1)  # words, without `pretrained`


class AudioSettings(Settings):
    seconds: float = Field(default=10.0, ge=0.1)
    fill: Literal["pad", "repeat", "repeatpad"] = "repeatpad"
    truncation: Literal["rand_trunc", "fusion"] = "rand_trunc"
    shift: bool = False  # in training, turn the clip round by a random time
    crop: float | None = Field(default=None, ge=0.1)  # in training, first take this many seconds of it


class FeatureSettings(SpectrogramSettings):
    rate: int = Field(default=48000, ge=1000)
    fft_size: int = Field(default=1024, ge=2, le=2**16)
    window: int = Field(default=1024, ge=2)
    hop: int = Field(default=480, ge=1)
    bins: int = Field(default=64, ge=1, le=4096)
    low_freq: float = Field(default=50.0, ge=0)
    high_freq: float | None = 14000.0
    log_offset: float | None = Field(default=None, gt=0)


class EgsSettings(Settings):
    type: Literal["table", "shards"] = "table"  # for a data directory; shards that are given stay as they are
    shard_size: int = Field(default=512, ge=1)


class LoaderSettings(BatchSettings):
    batch_size: int = Field(default=32, ge=2)
    balanced: bool | None = None  # draw each class equally often; None: if the captions were made from labels


class ModelSettings(Settings):
    embd_dim: int = Field(default=512, ge=1)
    encoder: EncoderSettings = EncoderSettings()  # one of the speaker networks
    htsat: dict[str, Any] | None = None  # in its place: arguments of transformers' ClapAudioConfig
    htsat_pretrained: str | None = None  # a CLAP model of the hub, or its folder, to start that from
    time_masks: tuple[int, int] = (2, 64)  # how many, and the widest
    frequency_masks: tuple[int, int] = (2, 8)
    text_width: int = Field(default=128, ge=4, multiple_of=4)  # of our own text encoder
    text_layers: int = Field(default=2, ge=0)
    text_dropout: Share = 0.1


class ScoreSettings(Settings):
    prompt: Template = "This is a sound of {}."


class Experiment(BaseExperiment):
    TRAINING = (*BaseExperiment.TRAINING, "text", "audio", "features")
    PATHS = (*BaseExperiment.PATHS, *(("corpus", name) for name in ("dev", "test", "class_map", "sizes")))

    task: Literal["audio_text"] = "audio_text"
    synthetic: SyntheticSettings = SyntheticSettings()
    corpus: CorpusSettings = CorpusSettings()
    text: TextSettings = TextSettings()
    audio: AudioSettings = AudioSettings()
    features: FeatureSettings = FeatureSettings()
    egs: EgsSettings = EgsSettings()
    loader: LoaderSettings = LoaderSettings()
    model: ModelSettings = ModelSettings()
    score: ScoreSettings = ScoreSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model.encoder.blueprint:
            raise ValueError("model.encoder must be one of the built-in networks")
        if self.model.htsat_pretrained and self.model.htsat is None:
            raise ValueError("model.htsat_pretrained needs model.htsat, which may be {}")
        if self.corpus.dev_fold == self.corpus.test_fold:
            raise ValueError("corpus.dev_fold and corpus.test_fold must differ")
        return self
