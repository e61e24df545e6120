"""ECAPA-TDNN as SpeechBrain computes it, under the parameter names of our other ECAPAs."""

from collections.abc import Callable

import torch
from torch import Tensor

from subtools.nnet.encoders.ecapa import Ecapa, Res2
from subtools.nnet.layers import frame_counts, picked
from subtools.nnet.pooling import NormedAttentive, Pooling
from subtools.nnet.settings import ModelSettings

DEFAULTS = {
    "channels": 1024,
    "ecapa": {"global_context": True, "se_channels": 128, "conv_bias": True, "cumulative": False},
    "fc2_params": {"bn": False},
}
CHANNEL_GROUPS = 8


def _reflection(x: Tensor, mask: Tensor | None, reach: int) -> Tensor:
    """The index that pads each utterance with `reach` mirrored frames. A very short one is mirrored back and forth."""
    period = (2 * frame_counts(x, mask) - 2).clamp(min=1)
    phase = torch.arange(-reach, x.shape[1] + reach, device=x.device).abs() % period
    return phase.minimum(period - phase)


class ReflectingRes2(Res2):
    """A Res2 that pads by reflection, and passes its first group unchanged in place of its last."""

    passed = 0

    def padder(self, x: Tensor, mask: Tensor | None) -> Callable[[Tensor], Tensor]:
        index = _reflection(x, mask, self.dilation)
        return lambda group: picked(group, index)


class EcapaSpeechBrain(Ecapa):
    """ECAPA with SpeechBrain's padding, Res2 and attention."""

    res2 = ReflectingRes2
    zero_padded = False

    def make_pooling(self, channels: int, settings: ModelSettings) -> Pooling:
        if settings.pooling == "ecpa-attentive":
            return NormedAttentive(channels, settings, floor=1e-12)
        return super().make_pooling(channels, settings)

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        return super().frames(picked(features, _reflection(features, mask, max(self.layer1.conv.offsets))), mask)
