"""Augmentation of a whole batch of features [batch, time, bins], on the training device."""

import math

import torch
from torch import Tensor

from subtools.egs.settings import ChannelSettings

_DECIBEL = math.log(10) / 10  # as a natural logarithm of power
_RIPPLES = 20  # cosines in a random curve; more would blur the harmonics of a voice
_DECAY_SECONDS = (0.15, 0.75)  # in which a room's echo falls by 60 dB
_ECHO_DB = (-15, 0)  # against the direct sound
_NOISE_COLOUR_DB = 5.7


def through_channels(features: Tensor, settings: ChannelSettings, frame_seconds: float) -> Tensor:
    """Give each example of log filterbanks a random room, noise and microphone, and keep its mean level.

    A speaker with one recording could otherwise be told by these, and not by the voice.
    """
    changed = features
    if settings.reverb_prob:
        changed = _for_some(settings.reverb_prob, _reverberated(changed, frame_seconds), changed)
    if settings.noise_prob:
        changed = _for_some(settings.noise_prob, _noisy(changed, settings.noise_snr), changed)
    changed = changed + _curves(features, settings.equalizer_db)
    return changed + (features - changed).mean((1, 2), keepdim=True)


def _reverberated(features: Tensor, frame_seconds: float) -> Tensor:
    """Add each frame's power to the later ones, fading exponentially."""
    frames = torch.arange(features.shape[1], device=features.device)
    lags = frames[:, None] - frames
    fading = 60 * _DECIBEL * frame_seconds / _uniform(features, _DECAY_SECONDS)
    tails = (-fading * (lags - 1).clamp(min=0)).exp() * (1 - (-fading).exp()) * (lags > 0)  # the whole of one sums to 1
    power = features.exp()
    gains = (_uniform(features, _ECHO_DB) * _DECIBEL + 0.4 * torch.randn_like(features)).exp()  # echoes interfere
    return (power + gains * (tails @ power)).log()


def _noisy(features: Tensor, snrs: tuple[float, float]) -> Tensor:
    """Add steady noise of a random colour, half way between white and the batch's own spectrum."""
    flicker = torch.linspace(0.9, 0.4, features.shape[2], device=features.device)  # wider filters average more
    noise = features.mean((0, 1)) / 2 + _curves(features, _NOISE_COLOUR_DB) + flicker * torch.randn_like(features)
    snr = features.logsumexp((1, 2), keepdim=True) - noise.logsumexp((1, 2), keepdim=True)
    return torch.logaddexp(features, noise + snr - _uniform(features, snrs) * _DECIBEL)


def _curves(like: Tensor, decibels: float) -> Tensor:
    """[batch, 1, bins]: random smooth spectra whose RMS is `decibels`. They are sums of ever smaller cosines."""
    batch, _, bins = like.shape
    orders = torch.arange(1, min(_RIPPLES + 1, bins), device=like.device)[:, None]
    ripples = torch.cos(math.pi * orders * (torch.arange(bins, device=like.device) + 0.5) / bins) / orders
    ripples *= decibels * _DECIBEL / ripples.square().sum(0).mean().sqrt()
    return torch.randn(batch, 1, len(orders), device=like.device) @ ripples


def _uniform(like: Tensor, ends: tuple[float, float]) -> Tensor:
    """[batch, 1, 1]: a draw for each example."""
    return like.new_empty(len(like), 1, 1).uniform_(*ends)


def _for_some(share: float, changed: Tensor, unchanged: Tensor) -> Tensor:
    return torch.where(_uniform(changed, (0, 1)) < share, changed, unchanged)


def mixup(features: Tensor, alpha: float) -> tuple[Tensor, list[tuple[float, Tensor | slice]]]:
    """Blend each example with another of the batch. Returns the blends, and the share and rows of both parts.

    Checkpoints keep torch's generators. The share is drawn on the host and the order on the device, so neither waits.
    """
    concentration = torch.tensor(alpha, dtype=torch.float64)  # in float32, a small alpha's draws underflow
    share = float(torch.distributions.Beta(concentration, concentration).sample())
    others = torch.randperm(len(features), device=features.device)
    return torch.lerp(features[others], features, share), [(share, slice(None)), (1 - share, others)]
