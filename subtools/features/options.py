"""Options of the front end, with Kaldi's names and defaults."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from subtools.errors import SubtoolsError, suggestion

WINDOWS = ("povey", "hamming", "hanning", "rectangular", "sine", "blackman")


def _option(default: object, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise SubtoolsError(message)


@dataclass(frozen=True)
class MelOptions:
    """What fbank and MFCC share."""

    sample_frequency: float = _option(16000.0, "sample rate in Hz; other audio is resampled")
    frame_length: float = _option(25.0, "frame length in ms")
    frame_shift: float = _option(10.0, "frame shift in ms")
    dither: float = _option(0.0, "deviation of added noise, seeded by the utterance id; never used at extraction")
    preemphasis_coefficient: float = _option(0.97, "pre-emphasis coefficient")
    remove_dc_offset: bool = _option(True, "subtract each frame's mean")
    window_type: str = _option("povey", ", ".join(WINDOWS))
    blackman_coeff: float = _option(0.42, "constant of the generalised Blackman window")
    round_to_power_of_two: bool = _option(True, "pad each frame to a power of two for the FFT")
    snip_edges: bool = _option(True, "only frames that fit wholly; otherwise the signal is reflected at its ends")
    num_mel_bins: int = _option(23, "number of mel filters")
    low_freq: float = _option(20.0, "lower edge of the filters in Hz")
    high_freq: float = _option(0.0, "upper edge in Hz; 0 or less is an offset from half the sample rate")
    use_energy: bool = _option(False, "give the log energy: an extra column of fbank, or in place of MFCC's C0")
    energy_floor: float = _option(0.0, "floor on the energy")
    raw_energy: bool = _option(True, "take the energy before pre-emphasis and the window")
    htk_compat: bool = _option(False, "put the energy or C0 last")
    subtract_mean: bool = _option(False, "subtract each utterance's mean")
    channel: int = _option(-1, "channel to read, from 0; -1 reads channel 0 and warns if there are more")
    min_duration: float = _option(0.0, "skip utterances shorter than this many seconds")
    allow_downsample: bool | None = _option(None, "false refuses audio of a higher rate")
    allow_upsample: bool | None = _option(None, "false refuses audio of a lower rate")

    def __post_init__(self) -> None:
        nyquist = self.sample_frequency / 2
        _require(1000 <= self.sample_frequency == self.rate, "--sample-frequency must be a whole number from 1000 Hz")
        _require(2 <= self.window_size <= 2**16, "--frame-length must give 2 to 65536 samples; it is in milliseconds")
        _require(self.window_shift >= 1, "--frame-shift must give at least one sample; it is in milliseconds")
        _require(self.window_type in WINDOWS, f"unknown --window-type; {suggestion(self.window_type, WINDOWS)}")
        _require(0 <= self.preemphasis_coefficient <= 1, "--preemphasis-coefficient must be from 0 to 1")
        _require(self.dither >= 0, "--dither cannot be negative")
        _require(3 <= self.num_mel_bins <= 4096, "--num-mel-bins must be from 3 to 4096")
        _require(
            0 <= self.low_freq < self.top_freq <= nyquist,
            f"--low-freq={self.low_freq:g} and --high-freq={self.high_freq:g} must give a band in 0 to {nyquist:g} Hz",
        )

    @property
    def rate(self) -> int:
        return int(self.sample_frequency)

    @property
    def window_size(self) -> int:
        return self._samples(self.frame_length)

    @property
    def window_shift(self) -> int:
        return self._samples(self.frame_shift)

    def _samples(self, milliseconds: float) -> int:
        # Kaldi holds its options in float32 and truncates the product; the same is needed for equal frame counts.
        return int(self.sample_frequency * 0.001 * float(np.float32(milliseconds)))

    @property
    def top_freq(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq

    def num_frames(self, samples: int) -> int:
        if self.snip_edges:
            return max(0, 1 + (samples - self.window_size) // self.window_shift)
        return (samples + self.window_shift // 2) // self.window_shift

    def num_samples(self, frames: int) -> int:
        """The length of audio that gives exactly `frames` frames."""
        return (frames - 1) * self.window_shift + (self.window_size if self.snip_edges else self.window_shift)

    @property
    def energy_column(self) -> int | None:
        """The column that holds the log energy, if one does."""
        if not self.use_energy or self.subtract_mean:
            return None
        return -1 if self.htk_compat else 0


@dataclass(frozen=True)
class FbankOptions(MelOptions):
    use_log_fbank: bool = _option(True, "fbank: take the logarithm")
    use_power: bool = _option(True, "fbank: use the power, not the magnitude")

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy


@dataclass(frozen=True)
class MfccOptions(MelOptions):
    use_energy: bool = _option(True, "give the log energy in place of C0")
    num_ceps: int = _option(13, "MFCC: number of coefficients, with C0")
    cepstral_lifter: float = _option(22.0, "MFCC: liftering constant")

    def __post_init__(self) -> None:
        super().__post_init__()
        _require(
            1 <= self.num_ceps <= self.num_mel_bins, f"--num-ceps must be from 1 to --num-mel-bins={self.num_mel_bins}"
        )

    @property
    def dim(self) -> int:
        return self.num_ceps


FeatureOptions = FbankOptions | MfccOptions
FEATURE_TYPES: dict[str, type[FeatureOptions]] = {"fbank": FbankOptions, "mfcc": MfccOptions}


@dataclass(frozen=True)
class VadOptions:
    vad_energy_threshold: float = _option(5.0, "constant term of the threshold on log energy")
    vad_energy_mean_scale: float = _option(0.5, "this times the utterance's mean log energy is added to the threshold")
    vad_frames_context: int = _option(0, "frames on each side that vote")
    vad_proportion_threshold: float = _option(0.6, "share of the votes that makes a frame voiced")
    omit_unvoiced_utts: bool = _option(False, "skip utterances with no voiced frame")

    def __post_init__(self) -> None:
        _require(self.vad_energy_mean_scale >= 0, "--vad-energy-mean-scale cannot be negative")
        _require(self.vad_frames_context >= 0, "--vad-frames-context cannot be negative")
        _require(0 < self.vad_proportion_threshold < 1, "--vad-proportion-threshold must be between 0 and 1")


@dataclass(frozen=True)
class CmnOptions:
    """apply-cmvn-sliding's options, with the values of Kaldi's speaker recipes as defaults."""

    cmn_window: int = _option(300, "frames in the window; 0 is the whole utterance")
    center: bool = _option(True, "centre the window on the frame; otherwise it ends there")
    min_cmn_window: int = _option(100, "least window at the start, without --center")
    norm_vars: bool = _option(False, "also divide by the deviation")

    def __post_init__(self) -> None:
        _require(self.cmn_window >= 0 and self.min_cmn_window > 0, "CMN windows cannot be negative")
