"""An active-speaker experiment. The defaults of `faces`, `egs`, `augment` and `model` are the published ones."""

from typing import Literal

from subtools.settings import Settings, option
from subtools.training.experiment import BaseExperiment


class SceneSettings(Settings):
    """How many scenes are drawn, or composed from GRID's clips."""

    train: int = option(160, "Scenes to train on.", ge=1)
    val: int = option(10, "Scenes to validate on.", ge=0)
    test: int = option(40, "Scenes to test on.", ge=1)


class CorpusSettings(Settings):
    """Where the parts of a corpus are."""

    videos: str | None = option(None, "The folder of the videos, if they are not in the corpus.")


class FaceSettings(Settings):
    """How faces are stored."""

    size: int = option(112, "The side of a face, in pixels.", ge=16, le=512)
    antialias: bool = option(True, "Smooth a face that is scaled down. LoCoNet's own code does not.", later=True)


class EgsSettings(Settings):
    """How tracks become examples."""

    clip_length: int = option(200, "The most frames in a window of a track.", ge=2)
    min_frames: int = option(2, "Shorter tracks are not trained on.", ge=2)


class AugmentSettings(Settings):
    """What is done to training examples."""

    faces: bool = option(True, "Flip, crop, turn or leave each track, with equal chances.")
    mix_prob: float = option(0.5, "The chance of adding the sound of another video.", ge=0, le=1)
    mix_snr: tuple[float, float] = option((-5, 5), "The lowest and highest SNR of that mix, in dB.")


class ModelSettings(Settings):
    """The sizes of LoCoNet, and the weights of its losses."""

    original: bool = option(False, "The network exactly as LoCoNet's checkpoints need it.", later=True)
    slots: int = option(3, "The faces seen together: the target and its context.", ge=1)
    width: int = option(128, "The width of the audio and video streams.", ge=8, multiple_of=8)
    audio_channels: int = option(64, "The channels of VGGish's first layer.", ge=1)
    video_channels: int = option(64, "The channels of the ResNet's first stage.", ge=1)
    video_blocks: int = option(2, "The blocks in each of the ResNet's four stages.", ge=1)
    temporal_blocks: int = option(5, "The convolutions along a track after the ResNet.", ge=0)
    context_blocks: int = option(3, "The blocks that compare the faces with each other.", ge=0)
    heads: Literal[1, 2, 4, 8] = option(8, "The number of attention heads.")
    dropout: float = option(0.1, "The dropout in the attention layers.", ge=0, le=1)
    single_weight: float = option(0.4, "The weight of the audio and video heads' losses.", ge=0)
    vggish: str | None = option(None, "VGGish's weights in torch's format, to start from.")


class ScoreSettings(Settings):
    """How predictions are scored and shown."""

    allow_missing: bool = option(False, "Leave out tracks with no predictions. The result is then not official.")
    pictures: int = option(3, "The number of videos whose scores are drawn.", ge=0)


class Experiment(BaseExperiment):
    """All the settings of the active-speaker recipe, as its YAML file gives them."""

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
