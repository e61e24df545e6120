"""The spectrogram extractor as a section of an experiment, for the tasks that take no other features."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from subtools.arrays import Array
from subtools.errors import DataError, SubtoolsError
from subtools.features.extractors.spectrogram import SpectrogramOptions
from subtools.features.frontend import FORMAT_VERSION, Frontend
from subtools.files.records import read_json, write_json
from subtools.kaldi.datadir import FRONTEND
from subtools.settings import Settings, validated

SPECTROGRAM = "spectrogram"


def _like(name: str) -> Any:
    option = SpectrogramOptions.__dataclass_fields__[name]
    return Field(default=option.default, description=option.metadata["help"])


class SpectrogramSettings(Settings):
    """The fields of SpectrogramOptions, which has their defaults, their help and their rules."""

    rate: int = _like("rate")
    fft_size: int = _like("fft_size")
    window: int = _like("window")
    hop: int = _like("hop")
    center: bool = _like("center")
    bins: int = _like("bins")
    low_freq: float = _like("low_freq")
    high_freq: float | None = _like("high_freq")
    filters: Literal["htk", "htk-mel", "slaney"] = _like("filters")
    power: Literal[1, 2] = _like("power")
    full_scale: float = _like("full_scale")
    log_offset: float | None = _like("log_offset")
    mean: float = _like("mean")
    deviation: float = _like("deviation")

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            self.frontend()
        except SubtoolsError as error:
            raise ValueError(str(error)) from None
        return self

    def frontend(self) -> Frontend:
        return Frontend(SpectrogramOptions(**self.model_dump()))

    def save(self, directory: Path) -> None:
        features = {"type": SPECTROGRAM, **self.model_dump()}
        write_json(directory / FRONTEND, {"format_version": FORMAT_VERSION, "features": features})

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / FRONTEND
        features = read_json(path, format_version=FORMAT_VERSION).get("features") if path.is_file() else None
        if not isinstance(features, dict) or features.pop("type", None) != SPECTROGRAM:
            raise SubtoolsError(f"{directory} has no spectrograms; run `subtools make-spectrograms`")
        return validated(cls, features, str(path))


class Spectrogram:
    """Gives the [frames, bins] of samples on the scale of int16."""

    def __init__(self, settings: SpectrogramSettings) -> None:
        self.settings, self._frontend = settings, settings.frontend()

    def __call__(self, samples: Array) -> Array:
        features = self._frontend.extract([samples]).features
        if not len(features):
            raise DataError(f"it has {len(samples)} samples, too few for one frame")
        return features
