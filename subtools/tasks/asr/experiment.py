"""A recognition experiment. The defaults of `features` and `model` are the published ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from subtools.egs.settings import BatchSettings
from subtools.errors import SubtoolsError, first_few
from subtools.features.extractors.spectrogram import SpectrogramOptions
from subtools.features.frontend import Frontend
from subtools.settings import Settings, merged, option, read_yaml, recorded, validated
from subtools.tasks.asr.spelling import LEXICON, Speller
from subtools.tasks.asr.symbols import SYMBOLS, space_is_blank
from subtools.training.experiment import BaseExperiment
from subtools.training.settings import StartSettings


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

    units: Literal["english", "ipa", "characters", "phones"] = option(
        "english", "The symbols: ARPAbet by a dictionary, StyleTTS's IPA, characters, or the transcripts' own phones."
    )
    symbols: str | None = option(
        None, "A word_index_dict.txt to use in place of ARPAbet or the training text's symbols."
    )
    lexicon: str | None = option(None, "Lines of `word phone ...` that override the dictionary.")
    blank: Literal["pad", "space"] = option(
        "pad", "CTC's blank: a symbol of its own, or the space as in AuxiliaryASR. ipa takes the space.", later=True
    )

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"blank": "space"} if given.get("units") == "ipa" else given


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
    stored_dct: bool = option(False, "Keep the cepstra's matrix among the weights, as an import does.", later=True)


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

    @classmethod
    def load(cls, path: str | Path | None, overrides: Sequence[str] = ()) -> Self:
        """With an aligner to start from, its features, model and text stand in for the defaults."""
        tree, source = cls.read_tree(path, overrides)
        given = validated(cls, tree, source)
        if not (config := aligner_config(given.transfer)):
            return given
        frontend = Frontend.load(config)
        text = {"units": Speller.load(config).units, "symbols": str(config / SYMBOLS), "blank": "space"}
        text |= {"lexicon": str(config / LEXICON)} if (config / LEXICON).exists() else {}
        model = read_yaml(config / "experiment.yaml").get("model")
        inherited = {"features": recorded(frontend.options), "model": model, "text": text}
        tree = {name: section for name, section in tree.items() if section is not None}  # a heading with no lines
        experiment = validated(cls, merged(inherited, tree), source)
        changes = frontend.conflicts(Frontend(experiment.features))
        if changes and experiment.transfer.on_mismatch == "error":
            raise SubtoolsError(
                f"{source} has other features than {config.parent} learned on: {first_few(changes)}. Leave out the "
                "sections features and model, as the recipe's finetune.yaml does. To change them all the same, set "
                "transfer.on_mismatch=partial"
            )
        return experiment


def aligner_config(transfer: StartSettings) -> Path | None:
    """The config/ folder of the model to start from, if that is an aligner in AuxiliaryASR's convention."""
    if not transfer.exist_model:
        return None
    origin = Path(transfer.exist_model)
    config = (origin if origin.is_dir() else origin.parent) / "config"
    if origin.match("epoch_*.pth") or (any(origin.glob("*.pth")) and not config.is_dir()):
        raise SubtoolsError(
            f"transfer.exist_model is AuxiliaryASR's; give what `subtools import-model` makes of {origin}"
        )
    return config if space_is_blank(config) else None
