"""ECAPA-TDNN as ASV-Subtools' second blueprint computes it, under the parameter names of our other ECAPAs."""

from subtools.nnet.encoders.ecapa import Ecapa, Res2
from subtools.nnet.pooling import NormedAttentive, Pooling
from subtools.nnet.settings import ModelSettings

DEFAULTS = {
    "channels": 1024,
    "ecapa": {"global_context": True, "se_channels": 128, "conv_bias": True},
    "unbiased_variance": True,
    "variance_epsilon": 1e-5,
}
CHANNEL_GROUPS = 8


class FirstPassingRes2(Res2):
    passed = 0


class EcapaOnline(Ecapa):
    """ECAPA with SpeechBrain's Res2 and attention, but padded with zeros and with cumulative residuals."""

    res2 = FirstPassingRes2
    aggregation = 1.5

    def make_pooling(self, channels: int, settings: ModelSettings) -> Pooling:
        if settings.pooling == "ecpa-attentive":
            return NormedAttentive(channels, settings, floor=max(settings.variance_epsilon, 1e-12))
        return super().make_pooling(channels, settings)
