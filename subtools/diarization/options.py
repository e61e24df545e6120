"""The options of diarization. They stand apart so that a command's help starts without NumPy."""

from dataclasses import dataclass, replace
from typing import Self

from subtools.features.options import option, require

METHODS = ("ahc", "spectral", "vbx")


@dataclass(frozen=True)
class ClusterOptions:
    """How the speakers of a recording are told apart, and how many there may be."""

    num_speakers: int | None = option(None, "the number of speakers (default: it is found)")
    min_speakers: int | None = option(None, "the fewest speakers")
    max_speakers: int | None = option(None, "the most speakers")
    method: str = option("ahc", "the clustering: ahc, spectral or vbx")
    threshold: float = option(0.35, "from 0 to 1: how alike two clusters must be to merge; higher finds more speakers")
    vbx_fa: float = option(0.3, "vbx: the weight of each 0.24 s of evidence")
    vbx_fb: float = option(17.0, "vbx: the cost of a speaker; higher finds fewer")
    vbx_loop: float = option(0.99, "vbx: the probability that a speaker goes on for another 0.24 s")

    def __post_init__(self) -> None:
        counts = [count for count in (self.min_speakers, self.num_speakers, self.max_speakers) if count is not None]
        require(all(count == int(count) >= 1 for count in counts), "a number of speakers is a whole number from 1")
        require(counts == sorted(counts), "--min-speakers, --num-speakers and --max-speakers contradict each other")
        require(self.method in METHODS, f"--method is one of {', '.join(METHODS)}, not {self.method}")
        require(0 <= self.threshold <= 1, "--threshold must be from 0 to 1")
        require(self.vbx_fa > 0 and self.vbx_fb > 0, "--vbx-fa and --vbx-fb must be above 0")
        require(0 <= self.vbx_loop < 1, "--vbx-loop must be from 0 to below 1")

    @property
    def least(self) -> int:
        return int(self.num_speakers or self.min_speakers or 1)

    @property
    def most(self) -> int | None:
        return self.num_speakers or self.max_speakers

    def with_count(self, count: int | None) -> Self:
        """The options for a recording whose own `count`, if there is one, replaces the count and the bounds for all."""
        return replace(self, num_speakers=count, min_speakers=None, max_speakers=None) if count else self


@dataclass(frozen=True)
class DiarizeOptions(ClusterOptions):
    """The options of `subtools diarize` and `SpeakerModel.diarize`, under the same names."""

    segmentation: str = option("auto", "local; windows; auto, which is local if its model can be had; or an ONNX file")
    speech_threshold: float = option(0.4, "the probability from which there is speech; lower it for distant speech")
    min_pause: float = option(0.7, "seconds; a shorter pause does not end a turn, unless another speaker uses it")
    channel: int | None = option(None, "the channel to read, from 0 (default: all, mixed)")
    per_channel: bool = option(False, "take each channel as one party, as in a call")
    name_threshold: str | None = option(None, "for the store: a number, or the back end's eer or far (default: far)")
    far: float | None = option(None, "for the store: the share of strangers that may get a name, as in identify")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.speech_threshold < 1, "--speech-threshold must be between 0 and 1")
        require(self.min_pause >= 0, "--min-pause cannot be negative")
        require((self.channel or 0) >= 0, "channels count from 0")
        require(not self.per_channel or self.channel is None, "--per-channel reads every channel, so give no --channel")
