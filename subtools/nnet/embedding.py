"""What every encoder shares: the pooling and the layers after it."""

import math
from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.layers import AffineBlock, Foldable
from subtools.nnet.pooling import POOLINGS, Pooling
from subtools.nnet.settings import ModelSettings


class EmbeddingNet(nn.Module):
    """A speaker network, from features [batch, time, dim] to embeddings [batch, embd_dim].

    An encoder is a subclass. It makes its layers, calls `finish` with their output width, and defines `frames`.
    """

    stride = 1  # input frames for each of those that are pooled
    takes_padding = True  # whether `frames` heeds its mask, so that utterances of several lengths can share a batch
    # For an int8 export, patterns of the names of modules:
    int8_convolutions = ""  # whose 2-D convolutions are quantised
    int8_products = "."  # and whose matrix products are

    def finish(self, channels: int, settings: ModelSettings) -> None:
        """Adds the pooling, for frames of `channels`, and the layers after it."""
        self.stats = self.make_pooling(channels, settings)
        width = self.stats.output_dim
        self.bn_stats: nn.Module = nn.BatchNorm1d(width) if settings.bn_stats else nn.Identity()
        self.fc1 = AffineBlock(width, settings.embd_dim, settings.fc1_params) if settings.fc1 else None
        self.fc2 = AffineBlock(settings.embd_dim if settings.fc1 else width, settings.embd_dim, settings.fc2_params)
        self.tail_dropout = settings.tail_dropout

    def make_pooling(self, channels: int, settings: ModelSettings) -> Pooling:
        return POOLINGS[settings.pooling](channels, settings)

    def pooled_frames(self, length: int) -> int:
        """How many of the frames that `frames` gives belong to a padded utterance of `length` frames."""
        return math.ceil(length / self.stride)

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        """[batch, time, dim] to [batch, any time, channels]. `mask` [batch, time, 1] is 0 on padding, else 1."""
        raise NotImplementedError

    def frozen(self) -> Self:
        """Folds the network for faster extraction. It can then no longer be trained or saved."""
        for module in list(self.eval().requires_grad_(False).modules()):
            if isinstance(module, Foldable):
                module.fold()
        return self

    def forward(self, features: Tensor, position: str = "near", lengths: Sequence[int] | None = None) -> Tensor:
        """In eval mode, utterances may be padded with zeros, and `lengths` then gives their true frame counts."""
        if lengths is None:
            x = self.stats(self.frames(features))
        else:
            # One copy, before any work: a later one would wait for a GPU.
            given, pooled = torch.tensor([lengths, [*map(self.pooled_frames, lengths)]]).to(features.device)
            frames = self.frames(features, _mask(features, given))
            mask = _mask(frames, pooled)
            x = self.stats(frames.masked_fill(mask == 0, 0), mask)
        x = self.bn_stats(x)
        if self.fc1 is not None:
            if position == "far":
                return self.fc1.affine(x)
            x = self.fc1(x)
        if position == "near_affine":
            return self.fc2.affine(x)
        return F.dropout(self.fc2(x), self.tail_dropout, self.training)


def _mask(x: Tensor, lengths: Tensor) -> Tensor:
    """[batch, time, 1]: 1 for the frames of x that lie within `lengths`, and 0 for the padding."""
    return (torch.arange(x.shape[1], device=x.device)[:, None] < lengths[:, None, None]).to(x)
