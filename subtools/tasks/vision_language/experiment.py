"""A vision-language experiment. The defaults of `model` are the published ones."""

from typing import Any, Literal

from subtools.egs.settings import BatchSettings
from subtools.settings import Settings, option
from subtools.training.experiment import BaseExperiment


class SyntheticSettings(Settings):
    """The size of the generated scenes, which are used when there is no corpus."""

    train_images: int = option(1120, "Images of each task to train on.", ge=8)
    val_images: int = option(112, "Images of each task to validate on; 112 has each scene once.", ge=4)


class CorpusSettings(Settings):
    """Which entries of the task file are used, and how."""

    tasks: str | None = option(
        None,
        "The tasks' numbers, as 7-9 for TASK7 and TASK9. By default, all of grounding and retrieval.",
    )
    test_only: tuple[str, ...] = option((), "Prepare just these splits, such as val, to test a trained model on them.")
    changes: dict[str, dict[str, Any]] = option(
        {}, "Changes to the task file's entries, as in {TASK9: {batch_size: 64}}."
    )
    clean_sets: bool = option(True, "Leave the test images of every task out of training.")
    captions_dir: str | None = option(
        None, "A folder with captions_all_json.json, which adds the retrieval split `captions`."
    )


class TextSettings(Settings):
    """How sentences become tokens."""

    pretrained: str | None = option(
        None, "A Hugging Face BERT or its folder, for the tokenizer and the first text weights."
    )
    vocabulary: int = option(8000, "The most words to learn, without `pretrained`.", ge=1)


class LoaderSettings(BatchSettings):
    """The loader of a multi-task run, in which each batch comes from one task."""

    whole_step = True

    batch_size: int = option(0, "The examples in a whole step; 0 takes each task's own.", ge=0)
    cache: bool = option(False, "Keep the regions in memory once they are read.")
    hard_pool: int = option(100, "A hard negative is one of this many nearest images.", ge=2)


class ModelSettings(Settings):
    """The sizes of the text stream, the image stream and their co-attention."""

    text_width: int = option(768, "The width of the text stream.", ge=1)
    text_heads: int = option(12, "The attention heads of a text layer.", ge=1)
    text_hidden: int = option(3072, "The feed-forward width of a text layer.", ge=1)
    text_layers: int = option(12, "The layers of the text stream.", ge=1)
    image_width: int = option(1024, "The width of the image stream and the co-attention.", ge=1)
    image_heads: int = option(8, "The heads of an image layer and of the co-attention.", ge=1)
    image_hidden: int = option(1024, "The feed-forward width of an image layer.", ge=1)
    cross_layers: int = option(6, "How many of the last text layers follow a co-attention.", ge=1)
    dropout: float = option(0.1, "The dropout in all layers.", ge=0, le=1)
    task_embedding: bool = option(False, "Tell the model its task, by one more token.")

    def __post_init__(self) -> None:
        if self.text_width % self.text_heads or self.image_width % self.image_heads:
            raise ValueError("each width must be a multiple of its heads")
        if self.cross_layers > self.text_layers:
            raise ValueError("cross_layers cannot be more than text_layers")


class Experiment(BaseExperiment):
    """All the settings of the vision-language recipe, as its YAML file gives them."""

    TRAINING = (*BaseExperiment.TRAINING, "text")
    PATHS = (*BaseExperiment.PATHS, ("corpus", "captions_dir"))

    task: Literal["vision_language"] = "vision_language"
    synthetic: SyntheticSettings = SyntheticSettings()
    corpus: CorpusSettings = CorpusSettings()
    text: TextSettings = TextSettings()
    loader: LoaderSettings = LoaderSettings()
    model: ModelSettings = ModelSettings()
