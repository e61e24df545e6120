"""The x-vector TDNN as Kaldi's nnet3 computes it."""

import torch
from torch import Tensor, nn

from subtools.errors import SubtoolsError
from subtools.nnet.encoders.xvector import Xvector
from subtools.nnet.layers import Unit, frame_counts, picked
from subtools.nnet.settings import ModelSettings

DEFAULTS = {
    "embd_dim": 512,
    "pooling": "statistics",
    "bn_stats": False,
    "fc1": True,
    "fc2_params": {"nonlinearity": "relu"},
    "extracted_embedding": "far",
}
PARAMS = {
    "kernels": ((5, 3, 3, 1, 1), "The odd number of frames that each frame layer reads."),
    "dilations": ((1, 2, 3, 1, 1), "The step between the frames that each frame layer reads."),
    "widths": ((), "The width of each frame layer, in place of model.channels and model.aggregation_channels."),
    "min_chunk_size": (25, "A shorter utterance has its first and last frames repeated up to this length."),
}
_EPSILON = 1e-3


class XvectorKaldi(Xvector):
    """The TDNN without padding, and with batch norms that learn no scale or shift. Kaldi's tdnn6 is fc1."""

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__(feat_dim, settings)
        self.least_frames = max(settings.encoder_params["min_chunk_size"], self._context + 1)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm1d):
                layer.eps = _EPSILON

    def make_units(self, feat_dim: int, last_width: int, settings: ModelSettings) -> list[Unit]:
        kernels, dilations, widths = (settings.encoder_params[name] for name in ("kernels", "dilations", "widths"))
        widths = widths or [settings.channels] * (len(kernels) - 1) + [last_width]
        if not len(kernels) == len(dilations) == len(widths) or any(kernel % 2 == 0 for kernel in kernels):
            raise SubtoolsError("model.encoder_params: each frame layer needs an odd kernel, a dilation and a width")
        shapes = zip([feat_dim, *widths[:-1]], widths, kernels, dilations, strict=True)
        units = [Unit(*shape, bias=True, padded=False) for shape in shapes]
        for unit in units:
            unit.bn = nn.BatchNorm1d(unit.bn.num_features, affine=False)
        self._context = sum(2 * max(unit.conv.offsets) for unit in units)  # frames that the layers use up
        return units

    def pooled_frames(self, length: int) -> int:
        return max(length, self.least_frames) - self._context

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        counts = frame_counts(features, mask)
        before = (self.least_frames - counts).clamp(min=0) // 2
        index = torch.arange(torch.sym_max(features.shape[1], self.least_frames), device=features.device) - before
        return self.tdnn(picked(features, index.clamp(min=0).minimum(counts - 1)))
