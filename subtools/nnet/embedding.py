"""What every encoder shares: the pooling and the layers after it."""

import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.layers import AffineBlock
from subtools.nnet.pooling import POOLINGS
from subtools.nnet.settings import ModelSettings


class EmbeddingNet(nn.Module):
    """Features [batch, time, dim] to embeddings [batch, embd_dim]. A subclass makes its layers, then calls `finish`."""

    def finish(self, channels: int, settings: ModelSettings) -> None:
        self.stats = POOLINGS[settings.pooling](channels, settings)
        width = self.stats.output_dim
        self.bn_stats = nn.BatchNorm1d(width) if settings.bn_stats else nn.Identity()
        self.fc1 = AffineBlock(width, settings.embd_dim, settings.fc1_params) if settings.fc1 else None
        self.fc2 = AffineBlock(settings.embd_dim if settings.fc1 else width, settings.embd_dim, settings.fc2_params)
        self.tail_dropout = settings.tail_dropout

    def frames(self, features: Tensor) -> Tensor:
        """[batch, time, dim] to [batch, any time, channels]."""
        raise NotImplementedError

    def forward(self, features: Tensor, position: str = "near") -> Tensor:
        x = self.bn_stats(self.stats(self.frames(features)))
        if self.fc1 is not None:
            if position == "far":
                return self.fc1.affine(x)
            x = self.fc1(x)
        if position == "near_affine":
            return self.fc2.affine(x)
        return F.dropout(self.fc2(x), self.tail_dropout, self.training)
