"""A recognition experiment. The defaults of `features` and `model` are the published ones."""

from typing import Literal, Self

from pydantic import Field, model_validator

from subtools.egs.settings import BatchSettings
from subtools.features.spectrogram import SpectrogramSettings
from subtools.settings import Settings, Share
from subtools.training.experiment import BaseExperiment


class SyntheticSettings(Settings):
    train_speakers: int = Field(default=100, ge=1)
    dev_speakers: int = Field(default=5, ge=0)
    test_speakers: int = Field(default=20, ge=1)
    utts_per_speaker: int = Field(default=6, ge=2)
    seconds: float = Field(default=1.2, ge=0.5, le=600)


class CorpusSettings(Settings):
    """The shares of the utterances that are held out of a corpus that lacks these parts."""

    dev_share: float = Field(default=0.05, ge=0, lt=0.5)
    test_share: float = Field(default=0.1, gt=0, lt=0.5)


class TextSettings(Settings):
    units: Literal["english", "characters", "phones"] = "english"
    symbols: str | None = None  # a word_index_dict.txt; None: ARPAbet for english, else those of the training text
    lexicon: str | None = None  # lines of `word phone ...`, which come before the pronouncing dictionary


class FeatureSettings(SpectrogramSettings):
    rate: int = Field(default=24000, ge=1000)
    fft_size: int = Field(default=2048, ge=2, le=2**16)
    window: int = Field(default=1200, ge=2)
    hop: int = Field(default=300, ge=1)
    mean: float = -4.0
    deviation: float = Field(default=4.0, gt=0)


class EgsSettings(Settings):
    max_seconds: float = Field(default=35.0, gt=0)  # longer utterances are not trained on


class LoaderSettings(BatchSettings):
    bucket_batches: int = Field(default=16, ge=1)  # this many batches are sorted by length together; 1 turns it off


class ModelSettings(Settings):
    cepstra: int = Field(default=40, ge=1)
    hidden_dim: int = Field(default=256, ge=8, multiple_of=8)
    blocks: int = Field(default=6, ge=1)
    token_embedding_dim: int = Field(default=256, ge=1)
    location_filters: int = Field(default=32, ge=1)
    location_kernel: int = Field(default=63, ge=1)
    dropout: Share = 0.2
    output_dropout: Share = 0.5
    unknown_share: Share = 0.1  # of the decoder's inputs in training


class Experiment(BaseExperiment):
    PATHS = (*BaseExperiment.PATHS, ("text", "symbols"), ("text", "lexicon"))

    task: Literal["asr"] = "asr"
    synthetic: SyntheticSettings = SyntheticSettings()
    corpus: CorpusSettings = CorpusSettings()
    text: TextSettings = TextSettings()
    features: FeatureSettings = FeatureSettings()
    egs: EgsSettings = EgsSettings()
    loader: LoaderSettings = LoaderSettings()
    model: ModelSettings = ModelSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model.cepstra > self.features.bins:
            raise ValueError(f"model.cepstra cannot be more than the {self.features.bins} of features.bins")
        if self.model.location_kernel % 2 == 0:
            raise ValueError("model.location_kernel must be odd")
        return self
