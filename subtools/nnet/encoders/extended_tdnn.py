"""The extended x-vector TDNN (Snyder et al., 2019), with the options of ASV-Subtools' snowdar_xvector.py."""

import torch
from torch import Tensor, nn

from subtools.nnet.encoders.xvector import Xvector
from subtools.nnet.layers import ChannelGate, TimeConv, Unit, masked
from subtools.nnet.settings import ModelSettings

DEFAULTS = {"embd_dim": 512, "pooling": "statistics", "bn_stats": False, "fc1": True}
PARAMS = {
    "extend": (True, "False leaves the five layers of xvector."),
    "SE": (False, "Whether squeeze and excitation follows each layer that reads several frames."),
    "se_ratio": (4, "The channels, as a multiple of that gate's width."),
    "skip_connection": (False, "Whether the first layer's output is added to the last one's input."),
}


@torch.no_grad()
def _start_near_identity(conv: TimeConv) -> None:
    """Ten random layers with no residual path are slow to learn. The bias keeps most values above the ReLU's cut."""
    assert conv.bias is not None
    conv.weight[:, :, len(conv.offsets) // 2].diagonal().add_(1)
    conv.bias.add_(1)


class ExtendedTdnn(Xvector):
    """Ten frame layers, which see 23 frames in all."""

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__(feat_dim, settings)
        params, channels = settings.encoder_params, settings.channels
        self._skips = params["skip_connection"]
        gated = ((0, 2, 4, 6) if params["extend"] else (0, 1, 2)) if params["SE"] else ()
        width = max(channels // params["se_ratio"], 1)
        self.gates = nn.ModuleDict({str(at): ChannelGate(channels, width) for at in gated})

    def make_units(self, feat_dim: int, last_width: int, settings: ModelSettings) -> list[Unit]:
        if not settings.encoder_params["extend"]:
            return super().make_units(feat_dim, last_width, settings)
        channels = settings.channels
        units = [Unit(feat_dim, channels, 5, bias=True), Unit(channels, channels, bias=True)]
        for dilation in (2, 3, 4):
            units += [Unit(channels, channels, 3, dilation, bias=True), Unit(channels, channels, bias=True)]
        units.append(Unit(channels, channels, bias=True))
        for unit in units[1:]:
            _start_near_identity(unit.conv)
        return [*units, Unit(channels, last_width, bias=True)]

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        *units, last = self.tdnn
        x = features
        for at, unit in enumerate(units):
            x = unit(masked(x, mask))
            if at == 0:
                first = x
            if str(at) in self.gates:
                x = x * self.gates[str(at)](x, mask)
        return last(x + first if self._skips else x)
