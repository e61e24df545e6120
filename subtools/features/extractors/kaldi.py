"""Kaldi's fbank and MFCC, in float32 blocks small enough to stay in the processor's cache."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError, suggestion
from subtools.features.extractors.base import CHANNEL_HELP, FeatureOptions, Frames, triangles
from subtools.features.options import option, require
from subtools.files.text import read_lines

WINDOWS = ("povey", "hamming", "hanning", "rectangular", "sine", "blackman")
_BLOCK = 128  # frames; their samples and spectra take half a megabyte, which a core's own cache holds
FLOOR = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class MelOptions(FeatureOptions):
    """What fbank and MFCC share."""

    sample_frequency: float = option(16000.0, "sample rate in Hz; other audio is resampled")
    frame_length: float = option(25.0, "frame length in ms")
    frame_shift: float = option(10.0, "frame shift in ms")
    dither: float = option(0.0, "deviation of added noise, seeded by the utterance id; never used at extraction")
    preemphasis_coefficient: float = option(0.97, "pre-emphasis coefficient")
    remove_dc_offset: bool = option(True, "subtract each frame's mean")
    window_type: str = option("povey", ", ".join(WINDOWS))
    blackman_coeff: float = option(0.42, "constant of the generalised Blackman window")
    round_to_power_of_two: bool = option(True, "pad each frame to a power of two for the FFT")
    snip_edges: bool = option(True, "only frames that fit wholly; otherwise the signal is reflected at its ends")
    num_mel_bins: int = option(23, "number of mel filters")
    low_freq: float = option(20.0, "lower edge of the filters in Hz")
    high_freq: float = option(0.0, "upper edge in Hz; 0 or less is an offset from half the sample rate")
    use_energy: bool = option(False, "give the log energy: an extra column of fbank, or in place of MFCC's C0")
    energy_floor: float = option(0.0, "floor on the energy")
    raw_energy: bool = option(True, "take the energy before pre-emphasis and the window")
    htk_compat: bool = option(False, "put the energy or C0 last")
    subtract_mean: bool = option(False, "subtract each utterance's mean")
    channel: int = option(-1, CHANNEL_HELP)
    min_duration: float = option(0.0, "skip utterances shorter than this many seconds")
    allow_downsample: bool | None = option(None, "false refuses audio of a higher rate")
    allow_upsample: bool | None = option(None, "false refuses audio of a lower rate")

    def __post_init__(self) -> None:
        nyquist = self.sample_frequency / 2
        require(1000 <= self.sample_frequency == self.rate, "--sample-frequency must be a whole number from 1000 Hz")
        require(2 <= self.window_size <= 2**16, "--frame-length must give 2 to 65536 samples; it is in milliseconds")
        require(self.window_shift >= 1, "--frame-shift must give at least one sample; it is in milliseconds")
        require(self.window_type in WINDOWS, f"unknown --window-type; {suggestion(self.window_type, WINDOWS)}")
        require(0 <= self.preemphasis_coefficient <= 1, "--preemphasis-coefficient must be from 0 to 1")
        require(self.dither >= 0, "--dither cannot be negative")
        require(3 <= self.num_mel_bins <= 4096, "--num-mel-bins must be from 3 to 4096")
        require(
            0 <= self.low_freq < self.top_freq <= nyquist,
            f"--low-freq={self.low_freq:g} and --high-freq={self.high_freq:g} must give a band in 0 to {nyquist:g} Hz",
        )

    @property
    def rate(self) -> int:
        return int(self.sample_frequency)

    @property
    def frame_seconds(self) -> float:
        return self.frame_shift / 1000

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
        return (frames - 1) * self.window_shift + (self.window_size if self.snip_edges else self.window_shift)

    @property
    def energy_column(self) -> int | None:
        if not self.use_energy or self.subtract_mean:
            return None
        return -1 if self.htk_compat else 0

    def extractor(self) -> "MelExtractor":
        return MelExtractor(self)


@dataclass(frozen=True)
class FbankOptions(MelOptions):
    usual_conf = "fbank80.conf"

    use_log_fbank: bool = option(True, "fbank: take the logarithm")
    use_power: bool = option(True, "fbank: use the power, not the magnitude")
    log_floor: float | None = option(None, "fbank: least value of a filter's output; not in Kaldi", later=True)

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy


@dataclass(frozen=True)
class MfccOptions(MelOptions):
    usual_conf = "mfcc80.conf"

    use_energy: bool = option(True, "give the log energy in place of C0")
    num_ceps: int = option(13, "MFCC: number of coefficients, with C0")
    cepstral_lifter: float = option(22.0, "MFCC: liftering constant")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            1 <= self.num_ceps <= self.num_mel_bins, f"--num-ceps must be from 1 to --num-mel-bins={self.num_mel_bins}"
        )

    @property
    def dim(self) -> int:
        return self.num_ceps


def has_mfcc_options(conf: Path | None, names: Iterable[str]) -> bool:
    """Whether an option file, or these names of options, have one that MFCC takes and fbank does not."""
    lines = [line.partition("#")[0] for _, line in read_lines(conf)] if conf else []
    return re.search("num.ceps|cepstral.lifter", " ".join([*lines, *names])) is not None


class MelExtractor:
    """Computes features for one set of options. It reuses its buffers, so each thread needs its own."""

    def __init__(self, options: MelOptions) -> None:
        self.options = options
        size = options.window_size
        fft_size = 1 << (size - 1).bit_length() if options.round_to_power_of_two else size
        self._use_power = not isinstance(options, FbankOptions) or options.use_power
        self._window = np.zeros(fft_size, np.float32)
        self._window[:size] = frame_window(options)
        # numpy takes its fast float32 path only with a normalised FFT; the filters undo the normalisation.
        filters = (mel_filters(options, fft_size) * fft_size ** (1 if self._use_power else 0.5)).astype(np.float32)
        # For power, each filter weight meets the squares of a real and of an imaginary part, which saves adding them.
        self._bands = _bands(filters.repeat(2, 0) if self._use_power else filters)
        self._cepstra = cepstral_matrix(options).astype(np.float32) if isinstance(options, MfccOptions) else None
        self._ones = np.ones(size, np.float32)
        self._padded = np.zeros((_BLOCK, fft_size), np.float32)
        self._spectrum: Array = np.empty((_BLOCK, fft_size // 2 + 1), np.complex64)

    def __call__(self, blocks: Iterable[Array], rng: np.random.Generator | None = None) -> Frames:
        """Features of a signal given in consecutive pieces. Dither is added only with an `rng`."""
        parts = [self._compute(signal, rng) for signal in self._signals(blocks)]
        if len(parts) == 1:
            features, energy = parts[0]
        else:
            features = np.concatenate([np.zeros((0, self.options.dim), np.float32), *(part[0] for part in parts)])
            energy = np.concatenate([np.zeros(0, np.float32), *(part[1] for part in parts)])
        if self.options.subtract_mean and len(features):
            features -= features.mean(0, dtype=np.float64).astype(np.float32)
        return Frames(features, energy)

    def _signals(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Stretches of the signal that hold whole frames, as the samples for them arrive."""
        size, shift = self.options.window_size, self.options.window_shift
        lead = 0 if self.options.snip_edges else size // 2 - shift // 2  # samples of frame 0 before the signal
        held, total, done = np.zeros(0, np.float32), 0, 0

        def stretch(count: int) -> Array:
            first, origin = done * shift - lead, total - len(held)
            stop = first + (count - 1) * shift + size
            if first >= 0 and stop <= total:
                return held[first - origin : stop - origin]
            mirrored = np.arange(first, stop) % (2 * total)
            return held[np.minimum(mirrored, 2 * total - 1 - mirrored) - origin]

        for block in blocks:
            held = np.concatenate([held, block], dtype=np.float32)
            total += len(block)
            if (count := (total + lead - size) // shift + 1 - done) > 0:
                yield stretch(count)
                done += count
                held = held[-(2 * size + shift) :]
        if (count := self.options.num_frames(total) - done) > 0:
            yield stretch(count)

    def _framed(self, signal: Array) -> Array:
        size, shift = self.options.window_size, self.options.window_shift
        return np.ndarray(((len(signal) - size) // shift + 1, size), np.float32, signal, strides=(4 * shift, 4))

    @np.errstate()  # which restores the buffer's size
    def _compute(self, signal: Array, rng: np.random.Generator | None) -> Frames:
        options, frames = self.options, self._framed(signal)
        size, coefficient = options.window_size, np.float32(options.preemphasis_coefficient)
        # Frames overlap, so pre-emphasis is done once on the signal, and their means are taken off after it.
        emphasised = np.zeros(len(signal), np.float32)
        np.multiply(signal[:-1], -coefficient, out=emphasised[1:])
        shifted = self._framed(np.add(emphasised, signal, out=emphasised))
        means = np.vecdot(frames, self._ones) / np.float32(size)
        if not options.remove_dc_offset:
            means[:] = 0
        offsets, of_mean = (1 - coefficient) * means[:, None], size * np.square(means)
        energy = np.vecdot(frames, frames) - of_mean
        firsts = (frames[:, 0] - means) * (1 - coefficient)
        dither = rng if options.dither else None
        # That would lose precision in a frame that is mostly its mean, and dither is each frame's own.
        alone = np.ones(len(frames), bool) if dither else of_mean > 4 * energy
        mel = np.empty((len(frames), options.num_mel_bins), np.float32)
        np.setbufsize(16)  # or numpy would copy rows into its buffer for each operation that broadcasts
        for first in range(0, len(frames), _BLOCK):
            rows = slice(first, first + _BLOCK)
            padded = self._padded[: len(mel[rows])]
            np.subtract(shifted[rows], offsets[rows], out=padded[:, :size])
            padded[:, 0] = firsts[rows]
            if len(some := np.flatnonzero(alone[rows])):
                padded[some, :size], energy[first + some] = self._one_by_one(frames[first + some], dither)
            padded *= self._window
            if not options.raw_energy:
                energy[rows] = np.vecdot(padded, padded)
            self._filter(padded, mel[rows])
        np.log(np.maximum(energy, max(FLOOR, options.energy_floor)), out=energy)
        if not isinstance(options, FbankOptions) or options.use_log_fbank:
            np.log(np.maximum(mel, FLOOR, out=mel), out=mel)
        if isinstance(options, FbankOptions) and options.log_floor is not None:
            np.maximum(mel, options.log_floor, out=mel)
        if self._cepstra is not None:
            mel = mel @ self._cepstra
            if options.use_energy:
                mel[:, -1 if options.htk_compat else 0] = energy
        elif options.use_energy:
            mel = np.column_stack([mel, energy] if options.htk_compat else [energy, mel])
        return Frames(mel, energy)

    def _one_by_one(self, frames: Array, rng: np.random.Generator | None) -> tuple[Array, Array]:
        """Frames after dither, centring and pre-emphasis, in Kaldi's order, and their energies. It changes `frames`."""
        options = self.options
        if rng is not None:
            frames += np.float32(options.dither) * rng.standard_normal(frames.shape, np.float32)
        if options.remove_dc_offset:
            frames -= frames.mean(1, keepdims=True)
        before = np.concatenate([frames[:, :1], frames[:, :-1]], 1)
        return frames - np.float32(options.preemphasis_coefficient) * before, np.vecdot(frames, frames)

    def _filter(self, padded: Array, mel: Array) -> None:
        spectrum = np.fft.rfft(padded, norm="ortho", out=self._spectrum[: len(padded)])
        parts = spectrum.view(np.float32)
        power = np.square(parts, out=parts) if self._use_power else np.abs(spectrum)
        for bins, columns, filters in self._bands:
            np.matmul(power[:, bins], filters, out=mel[:, columns])


def _bands(filters: Array) -> list[tuple[slice, slice, Array]]:
    """Sixteen filters at a time, with the rows that they cover. The rest of the matrix is zero."""
    bands = []
    for first in range(0, filters.shape[1], 16):
        columns = slice(first, first + 16)
        used = np.flatnonzero(filters[:, columns].any(1))
        bins = slice(used[0], used[-1] + 1)
        bands.append((bins, columns, filters[bins, columns].copy()))
    return bands


def frame_window(options: MelOptions) -> Array:
    angle = np.linspace(0, 2 * np.pi, options.window_size)
    hann, coefficient = 0.5 - 0.5 * np.cos(angle), options.blackman_coeff
    return {
        "povey": hann**0.85,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "hanning": hann,
        "rectangular": np.ones_like(angle),
        "sine": np.sin(angle / 2),
        "blackman": coefficient - 0.5 * np.cos(angle) + (0.5 - coefficient) * np.cos(2 * angle),
    }[options.window_type]


def mel_filters(options: MelOptions, fft_size: int) -> Array:
    """[FFT bins, mel bins]: triangles that are straight on the mel scale."""

    # Every step is rounded to float32, as in Kaldi. Narrow filters feel that rounding, and MFCC's lifter magnifies it.
    def mel(hertz: Array) -> Array:
        return np.float32(1127) * np.log(1 + hertz / np.float32(700), dtype=np.float64).astype(np.float32)

    low, high = mel(np.array([options.low_freq, options.top_freq], np.float32))
    edges = low + np.arange(options.num_mel_bins + 2, dtype=np.float32) * ((high - low) / (options.num_mel_bins + 1))
    hertz = np.arange(fft_size // 2 + 1, dtype=np.float32) * np.float32(options.sample_frequency / fft_size)
    filters = triangles(edges, mel(hertz))
    filters[-1] = 0  # Kaldi leaves out the bin at half the sample rate
    if not filters.any(0).all():
        raise SubtoolsError(
            f"--num-mel-bins={options.num_mel_bins} leaves a filter with no FFT bin; lower it, or raise --frame-length"
        )
    return filters


def cepstral_matrix(options: MfccOptions) -> Array:
    """[mel bins, coefficients]: the DCT, the lifter and HTK's order in one product."""
    bins, order = options.num_mel_bins, np.arange(options.num_ceps)
    matrix = np.sqrt(2 / bins) * np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, order))
    if options.cepstral_lifter:
        matrix *= 1 + options.cepstral_lifter / 2 * np.sin(np.pi * order / options.cepstral_lifter)
    if options.htk_compat:
        return np.roll(matrix, -1, axis=1)
    matrix[:, 0] /= np.sqrt(2)
    return matrix
