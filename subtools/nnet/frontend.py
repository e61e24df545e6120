"""The front end in torch, for batches of equally long signals on any device. A test holds it equal to `Frontend`."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.arrays import Array
from subtools.audio.recording import FULL_SCALE
from subtools.features.cmn import CmnOptions, sliding_cmn
from subtools.features.extractors import kaldi, redimnet, spectrogram, speechbrain
from subtools.features.extractors.base import FeatureOptions
from subtools.features.extractors.waveform import WaveformOptions
from subtools.features.frontend import Frontend


class TorchFrontend(nn.Module):
    """From signals [batch, samples], on the scale of int16, to features [batch, frames, dim], after CMN.

    All frames are kept, whatever the speech detector. Dither is added only with a generator.
    """

    def __init__(self, frontend: Frontend) -> None:
        super().__init__()
        self.extractor, self._cmn = TWINS[type(frontend.options)](frontend.options), frontend.cmn
        self._averages: dict[tuple[int, torch.device], Tensor] = {}

    def forward(self, signals: Tensor, dither: torch.Generator | None = None) -> Tensor:
        features = self.extractor(signals, dither)
        return self._normalized(features, self._cmn) if self._cmn else features

    def _normalized(self, features: Tensor, options: CmnOptions) -> Tensor:
        if options.level_only:
            level = features.mean(2, keepdim=True)
            return features + (self._normalized(level, replace(options, level_only=False)) - level)
        features, frames = features - features.mean(1, keepdim=True), features.shape[1]
        if not options.cmn_window or (options.center and frames <= options.cmn_window):
            variance = features.square().mean(1, keepdim=True) if options.norm_vars else None
        else:
            averages = self._window_averages(frames, options, features.device)
            mean = averages @ features
            variance = averages @ features.square() - mean.square() if options.norm_vars else None
            features = features - mean
        return features if variance is None else features * variance.clamp(min=1e-10).rsqrt()

    def _window_averages(self, frames: int, options: CmnOptions, device: torch.device) -> Tensor:
        """[frames, frames], whose product with features is the mean of each frame's window."""
        if (frames, device) not in self._averages:
            identity = np.eye(frames, dtype=np.float32)
            averages = identity - sliding_cmn(identity, replace(options, norm_vars=False))
            self._averages[frames, device] = torch.tensor(averages, device=device)
        return self._averages[frames, device]


class _FilterBank(nn.Module):
    """What the twins share: a window, and filters [FFT bins, mel bins] for the spectrum of a normalised FFT."""

    window: Tensor
    filters: Tensor

    def __init__(self, window: Array, filters: Array, fft_size: int) -> None:
        super().__init__()
        self._fft_size = fft_size
        self.keep("window", window)
        self.keep("filters", filters)

    def keep(self, name: str, values: Array) -> None:
        self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def power(self, frames: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(frames * self.window, self._fft_size, norm="ortho")
        return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


class _Kaldi(_FilterBank):
    cepstra: Tensor

    def __init__(self, options: kaldi.MelOptions) -> None:
        size = options.window_size
        fft_size = 1 << (size - 1).bit_length() if options.round_to_power_of_two else size
        use_power = not isinstance(options, kaldi.FbankOptions) or options.use_power
        filters = kaldi.mel_filters(options, fft_size) * fft_size ** (1 if use_power else 0.5)
        super().__init__(kaldi.frame_window(options), filters, fft_size)
        self._options, self._use_power = options, use_power
        if isinstance(options, kaldi.MfccOptions):
            self.keep("cepstra", kaldi.cepstral_matrix(options))

    def forward(self, signals: Tensor, dither: torch.Generator | None) -> Tensor:
        options, frames = self._options, self._frames(signals)
        if dither and options.dither:
            frames = frames + options.dither * torch.randn(frames.shape, generator=dither, device=frames.device)
        if options.remove_dc_offset:
            frames = frames - frames.mean(2, keepdim=True)
        before = torch.cat([frames[..., :1], frames[..., :-1]], 2)
        emphasised = frames.sub(before, alpha=options.preemphasis_coefficient)
        power = self.power(emphasised)
        features = self._from_mel((power if self._use_power else power.sqrt()) @ self.filters)
        if options.use_energy:
            features = self._with_energy(features, frames if options.raw_energy else emphasised * self.window)
        return features - features.mean(1, keepdim=True) if options.subtract_mean else features

    def _frames(self, signals: Tensor) -> Tensor:
        options, total = self._options, signals.shape[1]
        size, shift = options.window_size, options.window_shift
        if not options.snip_edges:
            first, length = shift // 2 - size // 2, (options.num_frames(total) - 1) * shift + size
            mirrored = torch.arange(first, first + length, device=signals.device) % (2 * total)
            signals = signals[:, torch.minimum(mirrored, 2 * total - 1 - mirrored)]
        return signals.unfold(1, size, shift)

    def _from_mel(self, mel: Tensor) -> Tensor:
        options = self._options
        if not isinstance(options, kaldi.FbankOptions):
            return mel.clamp(min=kaldi.FLOOR).log() @ self.cepstra
        if options.use_log_fbank:
            mel = mel.clamp(min=kaldi.FLOOR).log()
        return mel if options.log_floor is None else mel.clamp(min=options.log_floor)

    def _with_energy(self, features: Tensor, frames: Tensor) -> Tensor:
        options = self._options
        energy = frames.square().sum(2, keepdim=True).clamp(min=max(kaldi.FLOOR, options.energy_floor)).log()
        if isinstance(options, kaldi.MfccOptions):  # it takes the place of C0
            features = features[..., :-1] if options.htk_compat else features[..., 1:]
        return torch.cat([features, energy] if options.htk_compat else [energy, features], 2)


class _Spectrogram(_FilterBank):
    def __init__(self, options: spectrogram.SpectrogramOptions) -> None:
        super().__init__(*spectrogram.window_and_filters(options), options.fft_size)
        self._options = options

    def forward(self, signals: Tensor, dither: torch.Generator | None) -> Tensor:
        options = self._options
        if options.center:
            signals = F.pad(signals, ((options.window + 1) // 2, options.window // 2), "reflect")
        power = self.power(signals.unfold(1, options.window, options.hop))
        mel = (power.sqrt() if options.power == 1 else power) @ self.filters
        logs = 10 * mel.clamp(min=1e-10).log10() if options.log_offset is None else (mel + options.log_offset).log()
        return (logs - options.mean) / options.deviation


class _Speechbrain(_FilterBank):
    def __init__(self, options: speechbrain.SpeechbrainOptions) -> None:
        super().__init__(speechbrain.WINDOW, speechbrain.mel_filters(options.dim), speechbrain.SIZE)

    def forward(self, signals: Tensor, dither: torch.Generator | None) -> Tensor:
        frames = F.pad(signals, [speechbrain.SIZE // 2] * 2).unfold(1, speechbrain.SIZE, speechbrain.HOP)
        decibels = 10 * (self.power(frames) @ self.filters).clamp(min=1e-10).log10()
        return torch.maximum(decibels, decibels.amax((1, 2), keepdim=True) - speechbrain.RANGE)


class _Redimnet(_FilterBank):
    def __init__(self, options: redimnet.RedimnetOptions) -> None:
        super().__init__(redimnet.WINDOW, redimnet.mel_filters(options.dim), redimnet.FFT)

    def forward(self, signals: Tensor, dither: torch.Generator | None) -> Tensor:
        tiny = redimnet.TINY
        deviation, mean = torch.std_mean(signals, 1, correction=0, keepdim=True)
        signals = (signals - mean) / (deviation + tiny * FULL_SCALE)
        signals = signals - 0.97 * F.pad(signals, (1, 0), "reflect")[:, :-1]
        frames = F.pad(signals, [redimnet.PADDING] * 2).unfold(1, redimnet.SIZE, redimnet.HOP)
        mel = self.power(frames).clamp(tiny, 1 / tiny) @ self.filters
        return (mel.clamp(tiny, 1 / tiny) + tiny).log()


class _Waveform(nn.Module):
    def __init__(self, options: WaveformOptions) -> None:
        super().__init__()
        self._hop = options.hop

    def forward(self, signals: Tensor, dither: torch.Generator | None) -> Tensor:
        return signals.unfold(1, self._hop, self._hop) / FULL_SCALE


# By an extractor's options, its twin. An extractor that has none is run by the loader's workers.
TWINS: dict[type[FeatureOptions], Any] = {
    kaldi.FbankOptions: _Kaldi,
    kaldi.MfccOptions: _Kaldi,
    spectrogram.SpectrogramOptions: _Spectrogram,
    speechbrain.SpeechbrainOptions: _Speechbrain,
    redimnet.RedimnetOptions: _Redimnet,
    WaveformOptions: _Waveform,
}
