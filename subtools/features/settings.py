"""The section `features` of a speaker experiment, which describes a front end."""

from collections.abc import Collection
from typing import Any, Self

from subtools.errors import suggestion
from subtools.features.cmn import CmnOptions
from subtools.features.detectors import DETECTORS
from subtools.features.extractors import EXTRACTORS
from subtools.features.extractors.kaldi import has_mfcc_options
from subtools.features.frontend import USUAL_DETECTOR, Frontend, kind_of
from subtools.kaldi.options import find_conf, load_options
from subtools.settings import Settings, option, recorded


class FeatureSettings(Settings):
    """Names an extractor and a detector, with their options. `frontend` builds them, and `of` goes the other way."""

    type: str = option("fbank", f"The extractor: {', '.join(EXTRACTORS)}.")
    config: str | None = option(
        None, "A Kaldi option file. Unless it is given, even as null: fbank80.conf or mfcc80.conf."
    )
    options: dict[str, Any] = option({}, "The extractor's options, on top of that file.")
    compress: bool = option(False, "Store a quarter of the bytes, with Kaldi's lossy compression.")
    vad: bool | None = option(None, "Train on speech alone. By default, on for feature egs.")
    vad_type: str = option(USUAL_DETECTOR, f"The speech detector: {', '.join(DETECTORS)}.", later=True)
    vad_config: str | None = option(None, "The detector's option file. Unless it is given, even as null: vad.conf.")
    vad_options: dict[str, Any] = option({}, "The detector's options, on top of that.")
    cmn: bool = option(True, "Subtract a sliding mean. For a waveform it is off unless given.")
    cmn_options: dict[str, Any] = option({}, "The options of that normalisation.")

    def __post_init__(self) -> None:
        for name, value, known in (("type", self.type, EXTRACTORS), ("vad_type", self.vad_type, DETECTORS)):
            if value not in known:
                raise ValueError(f"unknown {name} {value}; {suggestion(value, known)}")

    @classmethod
    def of(cls, frontend: Frontend) -> Self:
        """The settings that give this front end."""
        return cls(
            type=kind_of(frontend.options),
            config=None,
            options=recorded(frontend.options),
            vad=frontend.voiced_only,
            vad_type=kind_of(frontend.detector),
            vad_config=None,
            vad_options=recorded(frontend.vad) if frontend.vad else {},
            cmn=frontend.cmn is not None,
            cmn_options=recorded(frontend.cmn) if frontend.cmn else {},
        )

    def inlined(self, given: Collection[str]) -> dict[str, Any]:
        """The section with its option files read into it, so that what a model directory keeps stands alone.

        `given` are the settings that the user wrote; the others follow the extractor and the detector.
        """
        name = self.type
        if "type" not in given and has_mfcc_options(find_conf(self.config) if self.config else None, self.options):
            name = "mfcc"
        extractor, detector = EXTRACTORS[name], DETECTORS[self.vad_type]
        config = self.config if "config" in given else extractor.usual_conf
        vad_config = self.vad_config if "vad_config" in given else detector.usual_conf
        return recorded(self) | {
            "type": name,
            "config": None,
            "options": recorded(load_options(extractor, find_conf(config) if config else None, self.options)),
            "vad_config": None,
            "vad_options": recorded(
                load_options(detector, find_conf(vad_config) if vad_config else None, self.vad_options)
            ),
            "cmn": self.cmn if "cmn" in given else extractor.takes_cmn,
            "cmn_options": recorded(load_options(CmnOptions, overrides=self.cmn_options)),
        }

    def frontend(self, *, with_vad: bool) -> Frontend:
        """The front end of settings that have been `inlined`."""
        return Frontend(
            load_options(EXTRACTORS[self.type], overrides=self.options),
            load_options(CmnOptions, overrides=self.cmn_options) if self.cmn else None,
            load_options(DETECTORS[self.vad_type], overrides=self.vad_options) if with_vad else None,
            voiced_only=with_vad,
        )
