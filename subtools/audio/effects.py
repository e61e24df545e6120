"""Changes to a waveform: speed, reverberation, added sound and a telephone line."""

from collections.abc import Sequence

import numpy as np
import soxr

from subtools.arrays import Array
from subtools.audio.plain_wav import read_plain_wav
from subtools.audio.reader import AudioReader, Clip
from subtools.errors import DataError


def change_speed(samples: Array, factor: float) -> Array:
    """Play `factor` times as fast, which moves pitch and formants too."""
    return samples if factor == 1 else soxr.resample(samples, factor, 1, quality="MQ")


def speed_prefix(factor: float) -> str:
    """Kaldi's prefix for the ids of a copy at another speed."""
    return "" if factor == 1 else f"sp{factor:g}-"


def looped(samples: Array, length: int) -> Array:
    """The first `length` samples of a signal that repeats for ever."""
    return samples[:length] if len(samples) >= length else np.resize(samples, length)


def power(samples: Array) -> float:
    return float(np.square(samples).mean(dtype=np.float64)) if len(samples) else 0.0


def reverberate(samples: Array, response: Array) -> Array:
    """Convolve with a room's impulse response, keeping the length, the power and the time of the direct sound."""
    from scipy import fft  # slow to import

    delay = int(np.abs(response).argmax())
    size = fft.next_fast_len(len(samples) + len(response) - 1, real=True)
    spectrum = fft.rfft(samples, size) * fft.rfft(response / np.abs(response[delay]), size)
    wet = fft.irfft(spectrum, size)[delay : delay + len(samples)]
    return wet * np.float32(np.sqrt(power(samples) / max(power(wet), 1e-10)))


def mix(samples: Array, sound: Array, snr: float) -> Array:
    """Add `sound`, of the same length, `snr` decibels below the samples."""
    return samples + sound * np.float32(np.sqrt(power(samples) / max(power(sound), 1e-10) / 10 ** (snr / 10)))


def unclipped(samples: Array) -> Array:
    """Scale down samples that would not fit 16 bits: quieter is better than clipped."""
    return samples * np.float32(32767 / max(np.abs(samples).max(), 32767))


def telephone(samples: Array, rate: int, *, band_pass: bool) -> Array:
    """The samples at 8 kHz, after 8-bit mu-law. `band_pass` keeps only 300 to 3400 Hz."""
    narrow = soxr.resample(samples, rate, 8000)
    if band_pass:
        from scipy import signal  # slow to import

        narrow = signal.sosfilt(signal.butter(4, (300, 3400), "bandpass", fs=8000, output="sos"), narrow)
    codes = np.rint(127 * np.log1p(255 * np.minimum(np.abs(narrow) / 32768, 1)) / np.log(256))
    decoded = np.sign(narrow) * np.expm1(codes / 127 * np.log(256)) * 32768 / 255
    return decoded.astype(np.float32)


def upsampled(samples: Array, rate: int, new_rate: int, *, sharp: bool) -> Array:
    """A `sharp` filter leaves the new band empty. A short one, as in many programs, leaves a faint image there."""
    if sharp:
        return soxr.resample(samples, rate, new_rate)
    from scipy import signal  # slow to import

    return signal.resample_poly(samples, new_rate, rate)


def generated_noise(rng: np.random.Generator, length: int) -> Array:
    """Steady noise of a random colour between white and brown."""
    spectrum = np.fft.rfft(rng.standard_normal(length))
    slope = (np.linspace(0, 1, len(spectrum)) + 0.01) ** -rng.random()
    return np.fft.irfft(spectrum * slope, length).astype(np.float32)


def generated_room(rng: np.random.Generator, rate: int) -> Array:
    """An impulse response: the direct sound, then noise that falls by 60 dB in 0.2 to 0.8 s."""
    length = round(rng.uniform(0.2, 0.8) * rate)
    response = rng.standard_normal(length) * np.logspace(0, -3, length)
    response[0] = np.linalg.norm(response) * rng.uniform(0.5, 2)
    return response.astype(np.float32)


class SoundBank:
    """A set of noises or impulse responses, from which `sound` and `impulse_response` draw at random.

    Short clips are kept in memory, up to a budget. With `as_stored`, 16-bit sounds come as int16, and read-only.
    """

    BUDGET = 2**25  # samples in all
    SHORT = 10.0  # seconds

    def __init__(self, clips: Sequence[Clip], rate: int, *, as_stored: bool = False) -> None:
        # One array of bytes, which forked loader workers share; Python objects would be copied on first use.
        self._locations = np.array([clip.location.encode("utf-8", "surrogateescape") for clip in clips])
        rows = [(clip.start, -1 if clip.end is None else clip.end, clip.channel or 0) for clip in clips]
        self._details = np.array(rows, [("start", float), ("end", float), ("channel", int)])
        self._rate, self._as_stored = rate, as_stored
        self._kept: dict[int, Array] = {}
        self._room = self.BUDGET

    def impulse_response(self, rng: np.random.Generator) -> Array:
        """The first two seconds of a random clip."""
        return self._audible(rng, 2 * self._rate, loops=False)

    def sound(self, rng: np.random.Generator, length: int) -> Array:
        """`length` samples from a random place of a random clip, which repeats if it is too short."""
        return self._audible(rng, length, loops=True)

    def _audible(self, rng: np.random.Generator, length: int, *, loops: bool) -> Array:
        for _ in range(20):  # many sound effects are padded with digital silence
            index = int(rng.integers(len(self._locations)))
            samples = self._part(index, rng.random() if loops else 0.0, length)
            if np.count_nonzero(samples[:64]) or samples.any():
                samples = looped(samples, length) if loops else samples
                return samples if self._as_stored else samples.astype(np.float32)
        last = self._clip(index).location
        raise DataError(f"20 draws of a noise or impulse response gave only silence, the last from {last}")

    def _clip(self, index: int) -> Clip:
        start, end, channel = self._details[index].item()
        return Clip(self._locations[index].decode("utf-8", "surrogateescape"), start, None if end < 0 else end, channel)

    def _part(self, index: int, place: float, length: int) -> Array:
        """Up to `length` samples of a clip, from `place`, which runs from 0 (its start) to 1 (its end)."""
        samples = self._kept.get(index)
        if samples is None:
            clip = self._clip(index)
            if (part_of_wav := self._part_of_wav(clip, place, length)) is not None:
                return part_of_wav
            with AudioReader(self._rate) as reader:
                seconds, wanted = reader.seconds(clip), length / self._rate
                if seconds > self.SHORT:
                    start = clip.start + place * max(seconds - wanted, 0)
                    part = clip._replace(start=start, end=start + min(wanted, seconds))
                    return reader.read(part, as_stored=True)[:length]
                samples = reader.read(clip, as_stored=True)
            if len(samples) <= self._room:
                self._kept[index] = samples
                self._room -= len(samples)
        first = int(place * max(len(samples) - length, 0))
        return samples[first : first + length]

    def _part_of_wav(self, clip: Clip, place: float, length: int) -> Array | None:
        """The same samples by a faster way, for a plain WAV that will not be kept."""

        def span(frames: int) -> tuple[int, int] | None:
            is_long = frames > self.SHORT * self._rate
            first = int(place * max(frames - length, 0) + (0.5 if is_long else 0))
            return (first, first + length) if is_long or frames > self._room else None

        is_whole = clip.end is None and not (clip.start or clip.channel)
        return read_plain_wav(clip.location, self._rate, span) if is_whole else None
