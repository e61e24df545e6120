"""An active-speaker experiment. The defaults of `faces`, `egs`, `augment` and `model` are the published ones."""

from typing import Literal

from pydantic import Field

from subtools.settings import Settings, Share
from subtools.training.experiment import BaseExperiment


class SceneSettings(Settings):
    """How many are generated, or composed from GRID."""

    train: int = Field(default=160, ge=1)
    val: int = Field(default=10, ge=0)
    test: int = Field(default=40, ge=1)


class CorpusSettings(Settings):
    videos: str | None = None  # the folder of the films; None: anywhere in the corpus


class FaceSettings(Settings):
    size: int = Field(default=112, ge=16, le=512)  # pixels


class EgsSettings(Settings):
    clip_length: int = Field(default=200, ge=2)  # frames; a longer track is cut into equal windows
    min_frames: int = Field(default=2, ge=2)  # shorter tracks are not trained on


class AugmentSettings(Settings):
    faces: bool = True  # flip, crop or rotate each track, or leave it, with equal chances
    mix_prob: Share = 0.5  # of adding another track's sound
    mix_snr: tuple[float, float] = (-5, 5)


class ModelSettings(Settings):
    slots: int = Field(default=3, ge=1)  # the target and its context faces
    width: int = Field(default=128, ge=8, multiple_of=8)  # of each modality
    audio_channels: int = Field(default=64, ge=1)  # of VGGish's first layer
    video_channels: int = Field(default=64, ge=1)  # of the ResNet's first stage
    video_blocks: int = Field(default=2, ge=1)  # in each of its four stages
    temporal_blocks: int = Field(default=5, ge=0)
    context_blocks: int = Field(default=3, ge=0)
    heads: Literal[1, 2, 4, 8] = 8
    dropout: Share = 0.1
    single_weight: float = Field(default=0.4, ge=0)  # of the audio head's loss, and of the video head's
    vggish: str | None = None  # a file of VGGish's weights in torch's format, to start the audio from


class ScoreSettings(Settings):
    allow_missing: bool = False  # leave out the tracks that could not be read; the result is then not official
    pictures: int = Field(default=3, ge=0)  # videos to draw


class Experiment(BaseExperiment):
    TRAINING = (*BaseExperiment.TRAINING, "augment", "faces", "egs")
    PATHS = (*BaseExperiment.PATHS, ("corpus", "videos"), ("model", "vggish"))

    task: Literal["active_speaker"] = "active_speaker"
    scenes: SceneSettings = SceneSettings()
    corpus: CorpusSettings = CorpusSettings()
    faces: FaceSettings = FaceSettings()
    egs: EgsSettings = EgsSettings()
    augment: AugmentSettings = AugmentSettings()
    model: ModelSettings = ModelSettings()
    score: ScoreSettings = ScoreSettings()
