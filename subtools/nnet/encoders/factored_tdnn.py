"""The factored TDNN (Povey et al., 2018), wired as in ASV-Subtools' factored_xvector.py."""

import torch
from torch import Tensor, nn

from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.layers import Foldable, Product, SemiOrthogonal, TimeConv, Unit, fold_pair, masked, rectified
from subtools.nnet.settings import ModelSettings

DEFAULTS = {"embd_dim": 512, "pooling": "statistics", "bn_stats": False, "fc1": True}
PARAMS = {"semi_orth": (True, "Whether training keeps each block's first factor semi-orthogonal.")}
CHANNEL_GROUPS = 2
# For the layers 2 to 9: the layers that each reads, its reach in frames, and the share of its input that it adds.
_BLOCKS = {
    2: ((1,), 2, 0.0),
    3: ((2,), 0, 0.66),
    4: ((3,), 3, 0.66),
    5: ((3,), 0, 0.66),
    6: ((5,), 3, 0.66),
    7: ((2, 4), 3, 0.0),
    8: ((7,), 3, 0.66),
    9: ((4, 6, 8), 0, 0.0),
}


class Block(Foldable):
    """A narrow factor that looks back, then a unit that looks ahead, and a bypass."""

    def __init__(self, inputs: int, outputs: int, reach: int, bypass: float, constrained: bool) -> None:
        super().__init__()
        width, back = outputs // 4, sorted({-reach, 0})
        self.factor: nn.Module = SemiOrthogonal(inputs, width, back, constrained=constrained)
        self.affine, self.bn = TimeConv(width, outputs, sorted({0, reach})), nn.BatchNorm1d(outputs)
        self._bypass = bypass

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        y = rectified(self.affine, self.bn, masked(self.factor(x), mask))
        return y.add(x, alpha=self._bypass) if self._bypass else y

    def fold(self) -> None:
        assert isinstance(self.factor, TimeConv)
        self.factor = Product(self.factor)
        fold_pair(self, "affine", "bn")


class FactoredTdnn(EmbeddingNet):
    """A unit of `channels`, eight factored blocks of twice as many, and a unit of four times as many."""

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        channels, constrained = settings.channels, settings.encoder_params["semi_orth"]
        self.layer01 = Unit(feat_dim, channels, 5, bias=True)
        for number, (sources, reach, bypass) in _BLOCKS.items():
            inputs = channels if sources == (1,) else 2 * channels * len(sources)
            self.add_module(f"layer{number:02}", Block(inputs, 2 * channels, reach, bypass, constrained))
        width = settings.aggregation_channels or 4 * channels
        self.layer10 = Unit(2 * channels, width, bias=True)
        self.finish(width, settings)

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        outputs = {1: self.layer01(features)}
        for number, (sources, _, _) in _BLOCKS.items():
            x = torch.cat([outputs[source] for source in sources], 2) if len(sources) > 1 else outputs[sources[0]]
            outputs[number] = self.get_submodule(f"layer{number:02}")(x, mask)
        return self.layer10(outputs[9])
