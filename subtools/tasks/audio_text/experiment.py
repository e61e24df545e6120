"""An audio-text experiment. The defaults of `audio` and `features` are the published ones."""

from typing import Any, Literal

from subtools.egs.settings import BatchSettings
from subtools.errors import SubtoolsError
from subtools.features.extractors.spectrogram import SpectrogramOptions
from subtools.nnet.settings import ModelSettings as EncoderSettings
from subtools.settings import Settings, one_or_more, option
from subtools.training.experiment import BaseExperiment


def with_slot(templates: Any) -> Any:
    """Refuse a template, or any of a list, that has no {} to fill."""
    for template in one_or_more(templates):
        if "{}" not in str(template):
            raise SubtoolsError(f"{template!r} needs a {{}}, which a name will replace")
    return templates


class SyntheticSettings(Settings):
    """The size of the generated corpus, which is used when no other is given."""

    train_clips: int = option(1000, "Clips to train on.", ge=2)
    dev_clips: int = option(72, "Clips to validate on.", ge=0)
    test_clips: int = option(144, "Clips to test on; 144 has each description once.", ge=2)


class CorpusSettings(Settings):
    """How a corpus is read and split. The settings from `datasets` on are for shards."""

    type: Literal["auto", "webdataset", "csv", "toy", "folder"] = option(
        "auto", "The corpus's layout; toy is an HDF5 index. auto also detects ESC-50, Clotho and AudioCaps."
    )
    audio: str | None = option(
        None, "The folder of ESC-50's, Clotho's or AudioCaps' sounds, if it is outside the corpus."
    )
    dev: str | None = option(None, "A second table, index or folder, to validate on.")
    test: str | tuple[str, ...] | None = option(
        None, "Another table, index or folder to test on, or a list. Each is scored by itself."
    )
    dev_share: float = option(0.05, "The share of clips held out if there is no dev part.", ge=0, lt=0.5)
    test_share: float = option(0.1, "The share of clips held out if there is no test part.", gt=0, lt=0.5)
    encoding: str = option("cp1252", "The encoding of the corpus's lists, if they are not Unicode.")
    test_fold: Literal[1, 2, 3, 4, 5, "all"] = option(
        5, "The fold to test on, for files named as ESC-50's. With all, nothing is left to train on."
    )
    dev_fold: int | None = option(None, "The fold to validate on, for such files.", ge=1, le=5)
    class_map: str | None = option(None, "A JSON file that gives each class name's index.")
    templates: tuple[str, ...] = option(
        (
            "The sound of {}.",
            "This is a recording of {}.",
            "{} can be heard.",
        ),
        "The captions that are made from a class, with {} for its name.",
        empty=False,
        parse=with_slot,
    )
    separator: str | None = option(None, "The character between a table's cells. By default it is told from the table.")
    audio_column: str | None = option(None, "A table's column of audio, if its name is unusual.")
    caption_column: str | None = option(None, "A table's column of captions, if its name is unusual.")
    datasets: tuple[str, ...] = option((), "The folders of shards to use. By default, all in the corpus.")
    train_splits: tuple[str, ...] = option(
        ("train", "unbalanced_train", "balanced_train"), "The splits of each dataset to train on."
    )
    dev_splits: tuple[str, ...] = option(("valid",), "The splits of each dataset to validate on.")
    test_splits: tuple[str, ...] = option(("test", "eval"), "The splits of each dataset to test on.")
    train_whole: tuple[str, ...] = option((), "The datasets whose every split is trained on.")
    exclude_eval: tuple[str, ...] = option((), "The datasets that are neither validated nor tested on.")
    proportion: float = option(1.0, "The share of the training shards to use.", gt=0, le=1)
    fetch: str | None = option(
        None, "A command that prints a remote shard, with {} for <dataset>/<split>/<name>.", parse=with_slot
    )
    sizes: str | None = option(None, "A file to read in place of each folder's sizes.json.")
    samples: int | None = option(None, "The samples in a folder of shards, if no file there gives a count.", ge=1)


class TextSettings(Settings):
    """How captions are chosen and become tokens."""

    mode: Literal["none", "all", "augment_only"] = option(
        "none", "Where training draws a caption: text (none), text_augment_all (all) or text_augment_t5."
    )
    pretrained: str | None = option(
        None, "A Hugging Face model or its folder. Without one, a small transformer is trained."
    )
    length: int = option(77, "The most tokens of a caption.", ge=3)
    vocabulary: int = option(8000, "The most words to learn, without `pretrained`.", ge=1)


class AudioSettings(Settings):
    """How a clip of any length is brought to the model's."""

    seconds: float = option(10.0, "The length of audio that the model takes.", ge=0.1)
    fill: Literal["pad", "repeat", "repeatpad"] = option(
        "repeatpad", "A shorter clip gets zeros, is looped, or gets whole repeats and then zeros."
    )
    truncation: Literal["rand_trunc", "fusion"] = option(
        "rand_trunc", "A longer clip is cropped (rand_trunc), or seen shrunk and in three crops (fusion)."
    )
    shrink: Literal["mean", "linear"] = option(
        "mean", "How fusion shrinks a clip: by means of frames, or linearly as transformers does."
    )
    shift: bool = option(False, "In training, shift each clip circularly by a random time.")
    crop: float | None = option(None, "In training, first crop to this many seconds.", ge=0.1)


class EgsSettings(Settings):
    """How the training clips are stored."""

    type: Literal["table", "shards"] = option(
        "table", "Whether a data directory stays a table or is packed. Shards that are given stay shards."
    )
    shard_size: int = option(512, "The clips in each shard.", ge=1)


class LoaderSettings(BatchSettings):
    """Batches, in which the other clips and captions are the negatives."""

    batch_size: int = option(32, "The clips in a batch of each process.", ge=2)
    balanced: bool | None = option(
        None, "Draw each class equally often. By default, if the captions were made from labels."
    )


class ModelSettings(Settings):
    """The audio tower, the text tower and the space that they share."""

    embd_dim: int = option(512, "The size of the shared embeddings.", ge=1)
    encoder: EncoderSettings = EncoderSettings()  # one of the speaker networks
    htsat: dict[str, Any] | None = option(
        None, "Arguments of transformers' ClapAudioConfig, to use HTS-AT in place of `encoder`."
    )
    htsat_pretrained: str | None = option(
        None, "A CLAP model or its folder, to start HTS-AT from; if `text.pretrained` too, it is loaded whole."
    )
    time_masks: tuple[int, int] = option((2, 64), "SpecAugment's count and most frames.")
    frequency_masks: tuple[int, int] = option((2, 8), "SpecAugment's count and most bins.")
    text_width: int = option(128, "The width of the small text transformer.", ge=4, multiple_of=4)
    text_layers: int = option(2, "The layers of the small text transformer.", ge=0)
    text_dropout: float = option(0.1, "The dropout in the small text transformer.", ge=0, le=1)


class ScoreSettings(Settings):
    """Classifying by prompts."""

    prompt: str = option("This is a sound of {}.", "The sentence for a class, with {} for its name.", parse=with_slot)


class Experiment(BaseExperiment):
    """All the settings of the audio-text recipe, as its YAML file gives them."""

    TRAINING = (*BaseExperiment.TRAINING, "text", "audio", "features")
    PATHS = (*BaseExperiment.PATHS, *(("corpus", name) for name in ("audio", "dev", "test", "class_map", "sizes")))

    task: Literal["audio_text"] = "audio_text"
    synthetic: SyntheticSettings = SyntheticSettings()
    corpus: CorpusSettings = CorpusSettings()
    text: TextSettings = TextSettings()
    audio: AudioSettings = AudioSettings()
    features: SpectrogramOptions = option(
        {
            "rate": 48000,
            "fft_size": 1024,
            "window": 1024,
            "hop": 480,
            "bins": 64,
            "low_freq": 50,
            "high_freq": 14000,
            "log_offset": None,
        },
        "The spectrogram, with CLAP's defaults.",
    )
    egs: EgsSettings = EgsSettings()
    loader: LoaderSettings = LoaderSettings()
    model: ModelSettings = ModelSettings()
    score: ScoreSettings = ScoreSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.features.channel != -1:
            raise ValueError("features.channel cannot be chosen: this recipe mixes all channels")
        if len(self.corpus.separator or ",") > 1:
            raise ValueError("corpus.separator must be one character")
        if self.model.encoder.pretrained:
            raise ValueError("model.encoder.pretrained is for speaker models")
        if self.model.encoder.blueprint:
            raise ValueError("model.encoder must be one of the built-in networks")
        if self.model.htsat_pretrained and self.model.htsat is None:
            raise ValueError("model.htsat_pretrained needs model.htsat, which may be {}")
        if self.corpus.dev_fold == self.corpus.test_fold:
            raise ValueError("corpus.dev_fold and corpus.test_fold must differ")
