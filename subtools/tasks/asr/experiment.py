"""A recognition experiment. The defaults of `features` and `model` are the published ones."""

from typing import Literal

from subtools.egs.settings import BatchSettings
from subtools.features.extractors.spectrogram import SpectrogramOptions
from subtools.settings import Settings, option
from subtools.training.experiment import BaseExperiment


class SyntheticSettings(Settings):
    """The size of the synthetic speech, which is used when there is no corpus."""

    train_speakers: int = option(100, "Speakers to train on.", ge=1)
    dev_speakers: int = option(5, "Speakers to validate on.", ge=0)
    test_speakers: int = option(20, "Speakers to test on.", ge=1)
    utts_per_speaker: int = option(6, "Utterances of each speaker.", ge=2)
    seconds: float = option(1.2, "The usual length of an utterance.", ge=0.5, le=600)


class CorpusSettings(Settings):
    """How a corpus is read, and what is held out of one that lacks a dev or test part."""

    dev_share: float = option(0.05, "The share of utterances held out for validation.", ge=0, lt=0.5)
    test_share: float = option(0.1, "The share of utterances held out for the test.", gt=0, lt=0.5)
    encoding: str = option("cp1252", "The encoding of the corpus's lists, if they are not Unicode.")


class TextSettings(Settings):
    """How transcripts become symbols."""

    units: Literal["english", "characters", "phones"] = option(
        "english", "The symbols: ARPAbet by a dictionary, characters, or the transcripts' own phones."
    )
    symbols: str | None = option(
        None, "A word_index_dict.txt to use in place of ARPAbet or the training text's symbols."
    )
    lexicon: str | None = option(None, "Lines of `word phone ...` that override the dictionary.")


class EgsSettings(Settings):
    """Which utterances are trained on."""

    max_seconds: float = option(35.0, "Longer utterances are not trained on.", gt=0)


class LoaderSettings(BatchSettings):
    """Batches of utterances of similar lengths."""

    bucket_batches: int = option(16, "Batches sorted by length together; 1 sorts none.", ge=1)


class ModelSettings(Settings):
    """The sizes of the encoder and the attention decoder."""

    cepstra: int = option(40, "The cepstral coefficients that the encoder takes.", ge=1)
    hidden_dim: int = option(256, "The width of the encoder.", ge=8, multiple_of=8)
    blocks: int = option(6, "The encoder's blocks, each of three dilated units.", ge=1)
    token_embedding_dim: int = option(256, "The width of the decoder's symbol embeddings.", ge=1)
    location_filters: int = option(32, "The filters over the earlier attention weights.", ge=1)
    location_kernel: int = option(63, "The length of those filters, which must be odd.", ge=1)
    dropout: float = option(0.2, "The dropout in the encoder.", ge=0, le=1)
    output_dropout: float = option(0.5, "The dropout before the decoder's last layer.", ge=0, le=1)
    unknown_share: float = option(0.1, "The share of the decoder's inputs that training hides.", ge=0, le=1)


class Experiment(BaseExperiment):
    """All the settings of the recognition recipe, as its YAML file gives them."""

    PATHS = (*BaseExperiment.PATHS, ("text", "symbols"), ("text", "lexicon"))

    task: Literal["asr"] = "asr"
    synthetic: SyntheticSettings = SyntheticSettings()
    corpus: CorpusSettings = CorpusSettings()
    text: TextSettings = TextSettings()
    features: SpectrogramOptions = option(
        {"rate": 24000, "fft_size": 2048, "window": 1200, "hop": 300, "mean": -4, "deviation": 4},
        "The spectrogram, with AuxiliaryASR's defaults.",
    )
    egs: EgsSettings = EgsSettings()
    loader: LoaderSettings = LoaderSettings()
    model: ModelSettings = ModelSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model.cepstra > self.features.bins:
            raise ValueError(f"model.cepstra cannot be more than the {self.features.bins} of features.bins")
        if self.model.location_kernel % 2 == 0:
            raise ValueError("model.location_kernel must be odd")
