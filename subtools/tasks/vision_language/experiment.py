"""A vision-language experiment. The defaults of `model` are the published ones."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from subtools.egs.settings import BatchSettings
from subtools.settings import Settings, Share
from subtools.training.experiment import BaseExperiment


class SyntheticSettings(Settings):
    train_images: int = Field(default=1120, ge=8)  # of each task
    val_images: int = Field(default=112, ge=4)  # 112 has each arrangement of the retrieval task once


class CorpusSettings(Settings):
    tasks: Annotated[str | None, BeforeValidator(lambda value: value and str(value))] = None  # as 7-9; None: all
    changes: dict[str, dict[str, Any]] = Field(default_factory=dict)  # to the task file, as TASK9.batch_size
    clean_sets: bool = True  # leave the test images of every task out of training
    captions_dir: str | None = None  # with captions_all_json.json, for a split `captions` of each retrieval task


class TextSettings(Settings):
    pretrained: str | None = None  # a BERT of the Hugging Face hub, or its folder: its tokenizer, and first weights
    vocabulary: int = Field(default=8000, ge=1)  # words, without `pretrained`


class LoaderSettings(BatchSettings):
    whole_step = True

    batch_size: int = Field(default=0, ge=0)  # 0: each task's own
    cache: bool = False  # keep the regions in memory once they are read
    hard_pool: int = Field(default=100, ge=2)  # nearest images, with itself, to draw a hard negative from


class ModelSettings(Settings):
    text_width: int = Field(default=768, ge=1)
    text_heads: int = Field(default=12, ge=1)
    text_hidden: int = Field(default=3072, ge=1)
    text_layers: int = Field(default=12, ge=1)
    image_width: int = Field(default=1024, ge=1)  # also of the co-attention and the pooled pair
    image_heads: int = Field(default=8, ge=1)
    image_hidden: int = Field(default=1024, ge=1)
    cross_layers: int = Field(default=6, ge=1)  # each comes before one of the last text layers, and an image layer
    dropout: Share = 0.1
    task_embedding: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.text_width % self.text_heads or self.image_width % self.image_heads:
            raise ValueError("each width must be a multiple of its heads")
        if self.cross_layers > self.text_layers:
            raise ValueError("cross_layers cannot be more than text_layers")
        return self


class Experiment(BaseExperiment):
    TRAINING = (*BaseExperiment.TRAINING, "text")
    PATHS = (*BaseExperiment.PATHS, ("corpus", "captions_dir"))

    task: Literal["vision_language"] = "vision_language"
    synthetic: SyntheticSettings = SyntheticSettings()
    corpus: CorpusSettings = CorpusSettings()
    text: TextSettings = TextSettings()
    loader: LoaderSettings = LoaderSettings()
    model: ModelSettings = ModelSettings()
