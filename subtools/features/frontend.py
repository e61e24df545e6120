"""The front end: every step from audio to a network's input, and frontend.json, which records them."""

import logging
import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from subtools.arrays import Array
from subtools.errors import DataError, SubtoolsError
from subtools.features.cmn import CmnOptions, sliding_cmn
from subtools.features.detectors import DETECTORS
from subtools.features.detectors.base import Detector, Utterance
from subtools.features.detectors.energy import VadOptions
from subtools.features.extractors import EXTRACTORS
from subtools.features.extractors.base import Extractor, FeatureOptions, Frames
from subtools.files.records import read_json, write_json
from subtools.kaldi.datadir import FRONTEND
from subtools.kaldi.options import load_options
from subtools.settings import recorded

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
USUAL_DETECTOR = "energy"  # a record names only the others
# These say how a corpus was read. They do not change what a model expects.
_READING = ("dither", "channel", "min_duration", "allow_downsample", "allow_upsample", "omit_unvoiced_utts")

Audio = Callable[[], Iterable[Array]]  # reads a signal in consecutive pieces, at the front end's rate


@dataclass(frozen=True)
class Frontend:
    """An extractor, then CMN, then a speech detector's choice of frames. None is a step that is absent or unknown.

    Stage 0, the loaders, extraction, the API and export all compute features through this object. It is saved as
    frontend.json, which travels from the data to the egs and the model.

        frontend = Frontend.load(Path("exp/model/config"))
        features = frontend.apply(samples)  # at frontend.rate, on the scale of int16
    """

    features: FeatureOptions | None = None
    cmn: CmnOptions | None = None
    vad: Detector | None = None  # how vad.scp was computed
    voiced_only: bool = False  # unvoiced frames have been dropped

    @property
    def is_raw(self) -> bool:
        return self.cmn is None and not self.voiced_only

    @property
    def takes_audio(self) -> bool:
        """False for features with no record, such as Kaldi's. Then `options`, `rate` and `dim` are unknown."""
        return self.features is not None

    @property
    def options(self) -> FeatureOptions:
        if self.features is None:
            raise SubtoolsError(f"the features have no {FRONTEND}, so it is not known how to make them from audio")
        return self.features

    @property
    def rate(self) -> int:
        return self.options.rate

    @property
    def dim(self) -> int:
        return self.options.dim

    @property
    def channel(self) -> int:
        """The channel to read where the data names none; -1 is the first, with a warning if there are more."""
        return self.options.channel

    @property
    def dithers(self) -> bool:
        return self.takes_audio and self.options.dither > 0

    @property
    def frame_seconds(self) -> float:
        return self.features.frame_seconds if self.features else 0.01

    @property
    def detector(self) -> Detector:
        return self.vad or VadOptions()

    def num_samples(self, frames: int) -> int:
        """The length of audio that gives exactly `frames` frames."""
        return self.options.num_samples(frames)

    def apply(self, samples: Array) -> Array:
        """Every step, from a signal to [frames, dim]."""
        frames = self.extract([samples])
        if not len(frames.features):
            raise DataError(f"it has {len(samples)} samples, too few for one frame")
        return self.finish(frames, lambda: [samples])

    def extract(self, pieces: Iterable[Array], dither: np.random.Generator | None = None) -> Frames:
        """The first step, on a signal in consecutive pieces. Dither is added only with a generator."""
        return _extractor(self.options, threading.get_ident())(pieces, dither)

    def detect(self, frames: Frames, audio: Audio) -> Array:
        """For each of the frames that `extract` gave for `audio`, whether it is speech."""
        rate = self.rate if self.takes_audio else 0
        utterance = Utterance(audio, lambda: frames.log_energy, rate, len(frames.features), self.frame_seconds)
        return self.detector.detect(utterance)

    def finish(self, frames: Frames, audio: Audio = tuple) -> Array:
        """Apply the steps after `extract`. The energy detector needs no `audio`."""
        return self.normalize(frames.features, self.detect(frames, audio) if self.voiced_only else None)

    def normalize(self, features: Array, voiced: Array | None = None) -> Array:
        """Apply CMN, then keep the `voiced` frames, as far as this front end has those steps."""
        if not np.isfinite(features).all():
            raise DataError("its features have NaN or infinite values")
        if self.cmn:
            features = sliding_cmn(features, self.cmn)
        if self.voiced_only and voiced is not None:
            if voiced.shape != (len(features),):
                raise DataError(f"it has {len(features)} frames and {len(voiced)} VAD decisions; run compute-vad again")
            if not voiced.any():
                raise NoSpeechError
            features = features[voiced != 0]
        return features

    def raw(self) -> "Frontend":
        """The extractor alone."""
        return Frontend(self.features)

    def describe(self) -> str:
        steps = ["features with no record"]
        if self.features:
            steps = [f"{self.dim}-dimensional {kind_of(self.features)} at {self.rate} Hz"]
        if self.cmn:
            steps.append("CMN")
        if self.voiced_only:
            steps.append("voiced frames only")
        return ", ".join(steps)

    def conflicts(self, given: "Frontend") -> list[str]:
        """Why features that went through `given` cannot be brought to this front end. Empty if they can."""
        found = _differences(self.features, given.features) if self.features and given.features else []
        if given.cmn:
            found += _differences(self.cmn, given.cmn) if self.cmn else ["CMN was applied"]
        if given.voiced_only:
            if not self.voiced_only:
                found.append("unvoiced frames were dropped")
            elif self.cmn and not given.cmn:
                found.append("unvoiced frames were dropped before CMN")
            elif self.vad and given.vad:
                found += _differences(self.vad, given.vad)
        return found

    def shares_vad(self, given: "Frontend") -> bool:
        """Whether the vad.scp of `given` serves this front end."""
        return not (self.vad and given.vad and _differences(self.vad, given.vad))

    def lacking_in(self, given: "Frontend") -> "Frontend":
        """The steps still to apply to features that went through `given`."""
        return replace(
            self, cmn=None if given.cmn else self.cmn, voiced_only=self.voiced_only and not given.voiced_only
        )

    def to_json(self) -> dict[str, Any]:
        vad = recorded(self.vad) if self.vad else None
        if vad is not None and kind_of(self.vad) != USUAL_DETECTOR:
            vad["type"] = kind_of(self.vad)
        return {
            "format_version": FORMAT_VERSION,
            "features": self.features and {"type": kind_of(self.features), **recorded(self.features)},
            "cmn": self.cmn and recorded(self.cmn),
            "vad": vad,
            "voiced_only": self.voiced_only,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        features, vad = dict(record["features"] or {}), dict(record.get("vad") or {})
        return cls(
            load_options(EXTRACTORS[features.pop("type")], overrides=features) if features else None,
            load_options(CmnOptions, overrides=record["cmn"]) if record.get("cmn") else None,
            load_options(DETECTORS[vad.pop("type", USUAL_DETECTOR)], overrides=vad) if vad else None,
            bool(record.get("voiced_only")),
        )

    def save(self, directory: Path) -> None:
        write_json(directory / FRONTEND, self.to_json())

    @classmethod
    def load(cls, directory: Path) -> Self:
        record = read_json(directory / FRONTEND, format_version=FORMAT_VERSION)
        try:
            return cls.from_json(record)
        except (KeyError, TypeError, ValueError, AttributeError, SubtoolsError) as error:
            raise SubtoolsError(f"{directory / FRONTEND} is damaged ({error}); restore it or make it again") from error

    @classmethod
    def of_features(cls, directory: Path, unrecorded: str = "raw") -> Self:
        """The record of a directory's features. Those without one, such as Kaldi's, are taken as `unrecorded`."""
        if (directory / FRONTEND).is_file():
            return cls.load(directory)
        if unrecorded == "raw":
            log.info("%s has no %s: its features are taken as raw, without CMN or VAD", directory, FRONTEND)
            return cls()
        return cls(cmn=CmnOptions(), voiced_only=True)


class NoSpeechError(DataError):
    def __init__(self, reason: str = "it has no voiced frame: it is silent, or too quiet for the VAD's threshold"):
        super().__init__(reason)


@lru_cache(maxsize=64)
def _extractor(options: FeatureOptions, thread: int) -> Extractor:
    """An extractor may reuse its buffers, so each thread has its own."""
    return options.extractor()


def kind_of(options: object) -> str:
    """The name of an extractor or a detector in its registry."""
    return next(name for name, kind in (*EXTRACTORS.items(), *DETECTORS.items()) if type(options) is kind)


def _differences(wanted: Any, given: Any) -> list[str]:
    if type(wanted) is not type(given):
        return [f"{kind_of(given)}, not {kind_of(wanted)}"]
    ours, theirs = asdict(wanted), asdict(given)
    names = [name for name in ours if name not in _READING and ours[name] != theirs[name]]
    return [f"--{name.replace('_', '-')} is {theirs[name]}, not {ours[name]}" for name in names]
