"""The x-vector TDNN of Snyder et al. (2018), with zero padding so that any length works."""

import math

from torch import Tensor, nn

from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import Unit, masked
from subtools.nnet.settings import ModelSettings

DEFAULTS = {"embd_dim": 512, "pooling": "statistics", "bn_stats": False, "fc1": True}


class Xvector(EmbeddingNet):
    """Five frame layers, which see 15 frames in all."""

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        # 1500 at 512 channels, rounded up where the pooling shares it out among heads.
        heads = settings.pooling_params.num_head if settings.pooling in ("multi-head", "mqmha") else 1
        width = settings.aggregation_channels or math.ceil(1500 * settings.channels / (512 * heads)) * heads
        units = self.make_units(feat_dim, width, settings)
        self.tdnn = nn.Sequential(*units)
        self.finish(units[-1].bn.num_features, settings)

    def make_units(self, feat_dim: int, last_width: int, settings: ModelSettings) -> list[Unit]:
        channels = settings.channels
        return [
            Unit(feat_dim, channels, 5, bias=True),
            Unit(channels, channels, 3, 2, bias=True),
            Unit(channels, channels, 3, 3, bias=True),
            Unit(channels, channels, bias=True),
            Unit(channels, last_width, bias=True),
        ]

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        for unit in self.tdnn:
            features = unit(masked(features, mask))
        return features
