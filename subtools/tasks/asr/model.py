"""The convolutional encoder with its CTC head, and the attention decoder. Padding changes no output."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.attention import length_mask
from subtools.nnet.layers import TimeConv, centred
from subtools.tasks.asr.experiment import ModelSettings
from subtools.tasks.asr.symbols import SOS, UNKNOWN


class MaskedGroupNorm(nn.Module):
    """GroupNorm on [batch, time, channel] over the real frames alone. Padding comes out as zeros."""

    def __init__(self, groups: int, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))
        self._groups = groups

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        share = (mask / mask.sum(1, keepdim=True)).transpose(1, 2)

        def group_means(values: Tensor) -> Tensor:
            means = (share @ values).unflatten(2, (self._groups, -1))
            return means.mean(3, keepdim=True).expand_as(means).flatten(2)

        with torch.autocast(x.device.type, enabled=False):
            x = x.float() - group_means(x.float())
            return torch.addcmul(self.bias, x, self.weight * (group_means(x * x) + 1e-5).rsqrt()) * mask


class Unit(nn.Module):
    """A residual pair of convolutions over time, of which the first is dilated."""

    def __init__(self, channels: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilated, self.norm = TimeConv(channels, channels, centred(3, dilation)), MaskedGroupNorm(8, channels)
        self.plain, self.dropout = TimeConv(channels, channels, centred(3, 1)), nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        y = self.dropout(self.norm(F.relu(self.dilated(x)), mask))
        return torch.addcmul(x, self.dropout(F.relu(self.plain(y))), mask)


class Encoder(nn.Module):
    """Turns mel frames into cepstra, halves their rate, and runs them through blocks of three units."""

    cosines: Tensor

    def __init__(self, bins: int, settings: ModelSettings) -> None:
        super().__init__()
        width, order = settings.hidden_dim, torch.arange(settings.cepstra)
        cosines = torch.cos(math.pi / bins * (torch.arange(bins)[:, None] + 0.5) * order) * math.sqrt(2 / bins)
        cosines[:, 0] /= math.sqrt(2)
        self.register_buffer("cosines", cosines, persistent=settings.stored_dct)
        self.first = nn.Conv1d(settings.cepstra, width, 7, 2, 3)
        self.layers = nn.ModuleList()
        for _ in range(settings.blocks):
            self.layers += [*(Unit(width, step, settings.dropout) for step in (1, 3, 9)), MaskedGroupNorm(1, width)]
        self.last = TimeConv(width, width // 2)

    def forward(self, mels: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Encode zero-padded [batch, frames, bins] of even lengths. Returns [batch, frames / 2, width / 2] and its
        mask.
        """
        x = self.first((mels @ self.cosines).transpose(1, 2)).transpose(1, 2)
        mask = length_mask(lengths // 2, x.shape[1])
        weights = mask[..., None].float()
        x = x * weights
        for layer in self.layers:
            x = layer(x, weights)
        return self.last(x), mask


class Decoder(nn.Module):
    """An LSTM with location-aware attention over the encoder's output. StyleTTS aligns by that attention."""

    def __init__(self, symbols: int, settings: ModelSettings) -> None:
        super().__init__()
        width, filters, kernel = settings.hidden_dim // 2, settings.location_filters, settings.location_kernel
        self.embedding = nn.Embedding(symbols, settings.token_embedding_dim)
        nn.init.uniform_(self.embedding.weight, -math.sqrt(6 / width), math.sqrt(6 / width))
        self.cell = nn.LSTMCell(settings.token_embedding_dim + width, width)
        self.query, self.key = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)
        self.location = nn.Conv1d(2, filters, kernel, padding=kernel // 2, bias=False)
        self.place, self.energy = nn.Linear(filters, width, bias=False), nn.Linear(width, 1, bias=False)
        self.head = nn.Sequential(
            nn.Linear(2 * width, width), nn.Tanh(), nn.Dropout(settings.output_dropout), nn.Linear(width, symbols)
        )
        self._unknown_share = settings.unknown_share

    def forward(self, memory: Tensor, mask: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Teacher-forced logits [batch, tokens + 1, symbols], and attention [batch, tokens + 1, frames]."""
        if self.training:
            tokens = tokens.masked_fill(torch.rand(tokens.shape, device=tokens.device) < self._unknown_share, UNKNOWN)
        keys = self.key(memory)
        state, context = None, torch.zeros_like(memory[:, 0])
        weights = total = torch.zeros_like(memory[..., 0])
        outputs, attention = [], []
        for embedded in self.embedding(F.pad(tokens, (1, 0), value=SOS)).unbind(1):
            state = self.cell(torch.cat([embedded, context], 1), state)
            hidden, _ = state
            seen = self.location(torch.stack([weights, total], 1)).transpose(1, 2)  # where attention has been
            energies = self.energy(torch.tanh(keys + self.query(hidden)[:, None] + self.place(seen)))[..., 0]
            weights = energies.masked_fill(~mask, -math.inf).softmax(1)
            total, context = total + weights, (weights[:, None] @ memory)[:, 0]
            outputs.append(torch.cat([hidden, context], 1))
            attention.append(weights)
        return self.head(torch.stack(outputs, 1)), torch.stack(attention, 1)


class Recognizer(nn.Module):
    """The whole network. Calling it runs the encoder and the CTC head; training also calls `decoder`."""

    def __init__(self, bins: int, symbols: int, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.hidden_dim
        self.encoder, self.decoder = Encoder(bins, settings), Decoder(symbols, settings)
        self.ctc = nn.Sequential(nn.Linear(width // 2, width), nn.ReLU(), nn.Linear(width, symbols))

    def forward(self, mels: Tensor, lengths: Tensor) -> Tensor:
        """Log posteriors [batch, frames / 2, symbols]."""
        return self.ctc(self.encoder(mels, lengths)[0]).float().log_softmax(2)
