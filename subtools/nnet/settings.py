"""The settings of networks, losses and their schedules. Importing them does not import torch."""

import math
from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any, Literal

from subtools.errors import SubtoolsError
from subtools.nnet.encoders.registry import ENCODERS
from subtools.settings import Settings, merged, option, recorded, validated

Position = Literal["near", "near_affine", "far"]
Activation = Literal["relu", "leaky_relu", "selu", "mish", "tanh", "swish", "gelu", "double_swish"]
Pooling = Literal[
    "statistics",
    "attentive",
    "ecpa-attentive",
    "multi-head",
    "global-multi",
    "multi-resolution",
    "mqmha",
    "xi-postmean-softplus2",
    "xi-postdist-softplus2",
    "lde",
]
if TYPE_CHECKING:
    Encoder = str
else:
    Encoder = Literal[*ENCODERS]


class PoolingSettings(Settings):
    """The options of the poolings. ecpa-attentive uses none of them."""

    stddev: bool = option(True, "Whether deviations are pooled as well as means.")
    num_head: int = option(16, "The number of heads, or of LDE's centres.", ge=1)
    num_q: int = option(2, "The number of queries of each of mqmha's heads.", ge=1, later=True)
    time_attention: bool = option(False, "Whether mqmha also sees the utterance's mean and deviation.", later=True)
    hidden_size: int = option(64, "The width of the attention's hidden layer, for each head.", ge=1)
    share: bool = option(True, "Whether a head gives a frame one weight, not one for each channel.")
    affine_layers: Literal[1, 2] = option(1, "The number of layers in each head's attention.")
    context: tuple[int, ...] = option((0,), "The frame offsets that attention sees.", empty=False)
    temperature: bool | None = option(
        None, "Whether each head has a temperature; null gives one wherever the pooling allows it."
    )
    fixed: bool = option(True, "Whether the temperatures are fixed, not learned.")


class NormSettings(Settings):
    """The batch norm of a layer after the pooling."""

    momentum: float = option(0.5, "The weight of each batch in the running statistics.", ge=0, le=1)
    affine: bool = option(False, "Whether the norm learns a scale and a shift.")
    track_running_stats: Literal[True] = option(
        True, "Always true, since an embedding would otherwise depend on its batch."
    )


class NonlinearitySettings(Settings):
    """The arguments that ASV-Subtools' launcher gives an activation."""

    inplace: bool = option(True, "Accepted from ASV-Subtools' launcher; it changes no result.")
    negative_slope: float = option(0.01, "The slope of leaky_relu below zero.")


class AffineSettings(Settings):
    """A layer after the pooling: affine, activation and batch norm."""

    nonlinearity: Activation | None = option(None, "The activation, or null for none.", parse=lambda name: name or None)
    nonlinearity_params: NonlinearitySettings = option(
        NonlinearitySettings(), "The arguments of the activation.", later=True
    )
    bias: bool = option(True, "Whether the affine layer has a bias.", later=True)
    bn: bool = option(True, "Whether the layer has a batch norm.")
    bn_relu: bool = option(False, "Whether the batch norm comes before the activation.")
    ln_replace: bool = option(False, "Whether a layer norm takes the place of the batch norm.", later=True)
    bn_params: NormSettings = NormSettings()

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"bn_relu" if name == "bn-relu" else name: value for name, value in given.items()}  # as in the launcher


class EcapaSettings(Settings):
    """Where the forms of ECAPA and of its pooling differ. The defaults are the launcher's."""

    global_context: bool = option(False, "Whether ecpa-attentive pooling also sees the utterance's mean and deviation.")
    attention_channels: int = option(128, "The hidden width of ecpa-attentive pooling.", ge=1)
    se_channels: int | None = option(None, "The width of each block's gate; null is a quarter of the channels.", ge=1)
    conv_bias: bool = option(False, "Whether the convolutions have biases.")
    cumulative: bool = option(True, "Whether a block reads the sum of all earlier outputs, not only the last.")
    aggregation_bn: bool = option(True, "Whether the aggregation layer has a batch norm.")


class PretrainedSettings(Settings):
    """A speech network of transformers before the encoder, which then reads a learned mix of its layers."""

    name: str = option(MISSING, "Its folder, or its name on Hugging Face, such as microsoft/wavlm-base-plus.")
    layers: int | None = option(None, "Use only so many of its first layers.", ge=1)
    frozen_epochs: int | None = option(None, "The epochs after which it is tuned too; null leaves it frozen.", ge=0)
    cmn: bool = option(True, "Whether the mix loses its mean over time.")
    design: dict[str, Any] = option(
        {}, "Its sizes, in place of the config.json of `name`; a model brings its own.", later=True
    )


class ModelSettings(Settings):
    """A speaker network: an encoder, a pooling, and the layers after it. Each encoder has defaults of its own."""

    encoder: Encoder = option("ecapa", "The network that turns features into frames.")
    encoder_params: dict[str, Any] = option({}, "The settings that only this encoder has.", later=True)
    pretrained: PretrainedSettings | None = option(None, "A pretrained speech network before the encoder.", later=True)
    channels: int = option(
        512,
        "The encoder's width, or that of its first stage. A fraction, such as 0.25, is that share of its default.",
        ge=1,
    )
    aggregation_channels: int | None = option(
        None, "The width of the last frame layer of ECAPA, the TDNNs, the Conformer and ReDimNet2.", ge=1
    )
    ecapa: EcapaSettings = EcapaSettings()
    blueprint: str | None = option(
        None, "A Python file that defines `Encoder`, which takes the place of model.encoder."
    )
    blueprint_params: dict[str, Any] = option({}, "The keyword arguments of that `Encoder`.")
    pooling: Pooling = option("ecpa-attentive", "How an utterance's frames become one vector.")
    pooling_params: PoolingSettings = PoolingSettings()
    unbiased_variance: bool = option(False, "Whether unweighted variances divide by N - 1 and add variance_epsilon.")
    variance_epsilon: float = option(
        1e-7, "What is added to an unbiased variance before its root is taken.", ge=0, later=True
    )
    bn_stats: bool = option(True, "Whether a batch norm follows the pooling.")
    embd_dim: int = option(192, "The size of an embedding.", ge=1)
    fc1: bool = option(False, "Whether a further layer, fc1, comes before the last, fc2.")
    fc1_params: AffineSettings = option({"nonlinearity": "relu"}, "The layer fc1.")
    fc2_params: AffineSettings = AffineSettings()
    aug_dropout: float = option(0.0, "The dropout rate on the input features.", ge=0, lt=1)
    tail_dropout: float = option(0.0, "The dropout rate on the embedding.", ge=0, lt=1)
    extracted_embedding: Position = option(
        "near", "The embedding is the output of fc2 (near), of its affine layer (near_affine) or of fc1's (far)."
    )
    max_chunk: int = option(
        10000, "A longer utterance is embedded in equal pieces of at most so many frames.", ge=1, later=True
    )

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Fill in the encoder's defaults, so that a model directory records them and no release can change them."""
        if given.get("blueprint"):
            given = given | {"encoder": "blueprint", "encoder_params": {}}
        encoder = str(given.get("encoder", "ecapa"))
        if encoder not in ENCODERS:  # the field's own check lists the choices
            return given
        defaults = ENCODERS[encoder].constant("DEFAULTS", {})
        tree = merged(defaults, given)
        if isinstance(share := given.get("channels"), float) and 0 < share < 1:
            tree["channels"] = math.ceil(share * defaults.get("channels", cls.channels))
        if isinstance(params := tree.get("encoder_params") or {}, dict):
            tree["encoder_params"] = _checked_params(encoder, params)
        return tree

    def __post_init__(self) -> None:
        temperature, groups = self.pooling_params.temperature, ENCODERS[self.encoder].constant("CHANNEL_GROUPS", 1)
        if self.channels % groups:
            raise ValueError(
                f"{self.encoder} splits its channels in {groups}, and {self.channels} is no multiple of {groups}"
            )
        if self.encoder == "blueprint" and not self.blueprint:
            raise ValueError("`encoder: blueprint` needs `blueprint: FILE`")
        if self.pooling == "global-multi" and temperature:
            raise ValueError("global-multi pooling has no temperature; with one it is multi-resolution")
        if self.pooling == "multi-resolution" and temperature is False:
            raise ValueError("multi-resolution pooling needs its temperature; without one it is global-multi")
        self.check_position(self.extracted_embedding)

    def always_recorded(self) -> dict[str, Any]:
        """What the encoder has a default of its own for. That would take the place of a value that is left out."""
        return _values_at(self, ENCODERS[self.encoder].constant("DEFAULTS", {}))

    def check_position(self, position: str) -> None:
        if position == "far" and not self.fc1:
            raise ValueError("the position far is fc1's output, and the model has no fc1; use near, or set model.fc1")


def _values_at(settings: Settings, tree: dict[str, Any]) -> dict[str, Any]:
    """The values that `settings` has for the names in `tree`."""
    values = {name: getattr(settings, name) for name in tree}
    return {name: _values_at(x, tree[name]) if isinstance(x, Settings) else x for name, x in values.items()}


def _checked_params(encoder: str, given: dict[str, Any]) -> dict[str, Any]:
    kind = ENCODERS[encoder].params
    if given and not fields(kind):
        raise SubtoolsError(f"{encoder} has no encoder_params, and is given {', '.join(given)}")
    return recorded(validated(kind, given, f"the encoder_params of {encoder}"))


class LossSettings(Settings):
    """The classifier that trains the network, and its loss."""

    margin_loss: bool = option(True, "False, like the method softmax, gives a plain classifier.")
    method: Literal["softmax", "am", "aam", "sm1", "sm2", "sm3"] = option(
        "am", "How the margin lowers the target's cosine."
    )
    m: float = option(0.2, "The margin.", ge=0, le=1.5)
    s: float = option(30.0, "The scale that turns cosines into logits.", gt=0)
    t: float = option(1.0, "The temperature that divides the logits in training.", gt=0)
    feature_normalize: bool = option(True, "False puts the embedding's norm in place of the scale.")
    mhe_loss: bool = option(False, "Whether a further term pushes the class weights apart.")
    mhe_w: float = option(0.01, "The weight of the term that mhe_loss adds.", ge=0)
    inter_loss: float = option(0.0, "The weight of the log mean wrong-class posterior; unused with mhe_loss.", ge=0)
    ring_loss: float = option(0.0, "The weight of a pull towards a learned embedding norm.", ge=0)
    double: bool = option(False, "Whether the margin also raises every wrong class's cosine.")
    curricular: bool = option(False, "Whether wrong classes that beat the target weigh more.")
    sub_centers: int = option(1, "The centres of each class, of which the nearest counts.", ge=1)
    top_k: int = option(0, "How many of the nearest wrong classes get the margin top_k_m.", ge=0)
    top_k_m: float = option(0.06, "The margin of the top_k nearest wrong classes.", ge=0, le=1.5)
    blueprint: str | None = option(
        None, "A Python file that defines `Loss`, which takes the place of all the settings above.", later=True
    )
    blueprint_params: dict[str, Any] = option({}, "The keyword arguments of that `Loss`.", later=True)
    teacher_weight: float = option(
        10.0, "With egs.teacher, the weight of one minus the cosine to its x-vector.", gt=0, later=True
    )

    @property
    def has_margin(self) -> bool:
        return self.margin_loss and self.method != "softmax"

    def __post_init__(self) -> None:
        extras = (self.mhe_loss, self.inter_loss, self.ring_loss, self.double, self.curricular, self.top_k)
        if not self.has_margin and (any(extras) or self.sub_centers > 1):
            raise ValueError("the extras, sub_centers and top_k need a margin loss")
        if self.double and self.method not in ("am", "aam"):
            raise ValueError("double needs the method am or aam")
        if self.blueprint_params and not self.blueprint:
            raise ValueError("blueprint_params needs `blueprint: FILE`")


class StepSettings(Settings):
    """Schedules that are applied before each step."""

    use_step: bool = option(True, "False turns all these schedules off.")
    m: bool = option(True, "Whether the margin grows, its share being 1 / (1 + lambda).")
    lambda_0: float = option(0.0, "The least value of lambda.", ge=0)
    lambda_b: float = option(1000.0, "The value of lambda at the first step.", ge=0)
    alpha: float = option(5.0, "The power in lambda = lambda_b * (1 + gamma * step) ^ -alpha.", ge=0)
    gamma: float = option(1e-4, "How fast lambda falls with each step.", ge=0)
    m_epochs: tuple[float, float] | None = option(
        None, "Two epochs between which the margin grows evenly, in place of lambda."
    )
    s: bool = option(False, "Whether the scale follows s_tuple and s_list.")
    s_tuple: tuple[float, ...] = option((30.0, 12.0), "The scales that s_list chooses from.", gt=0)
    s_list: tuple[int, ...] = option((), "An index into s_tuple for each epoch; the last one holds from then on.")
    t: bool = option(False, "Whether the temperature follows t_tuple through each cycle.")
    t_tuple: tuple[float, float] = option((0.5, 1.2), "The temperature at the start and the end of a cycle.", gt=0)
    p: bool = option(False, "Whether the input dropout follows p_tuple through each cycle.")
    p_tuple: tuple[float, float] = option(
        (0.5, 0.1), "The input dropout at the start and the end of a cycle.", ge=0, le=1
    )
    T: tuple[int, int] | None = option(
        None, "The first cycle's epochs and their growth factor; null is warmR's, or the whole run.", ge=1
    )

    def __post_init__(self) -> None:
        if self.s and not (self.s_list and all(0 <= index < len(self.s_tuple) for index in self.s_list)):
            raise ValueError("s needs s_list, with an index into s_tuple for each epoch")
        if self.m_epochs and not 0 <= self.m_epochs[0] < self.m_epochs[1]:
            raise ValueError("m_epochs must be [first, last], with first below last")
