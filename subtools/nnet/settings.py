"""The settings of networks, losses and their schedules. Importing them does not import torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, model_validator

from subtools.settings import Settings, Share

Position = Literal["near", "near_affine", "far"]
Activation = Literal["relu", "leaky_relu", "selu", "mish", "tanh", "swish", "gelu", "double_swish"]
Pooling = Literal["statistics", "attentive", "ecpa-attentive", "multi-head", "global-multi", "multi-resolution", "lde"]
Encoder = Literal[
    "ecapa",
    "ecapa-paper",
    "xvector",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnet221",
    "resnet293",
    "blueprint",
]


class PoolingSettings(Settings):
    stddev: bool = True
    num_head: int = Field(default=16, ge=1)
    hidden_size: int = Field(default=64, ge=1)
    share: bool = True
    affine_layers: Literal[1, 2] = 1
    context: tuple[int, ...] = Field(default=(0,), min_length=1)
    temperature: bool | None = None  # None: wherever the pooling can have one
    fixed: bool = True


class NormSettings(Settings):
    momentum: Share = 0.5
    affine: bool = False
    track_running_stats: Literal[True] = True  # without them, an embedding would depend on its batch


class AffineSettings(Settings):
    nonlinearity: Annotated[Activation | None, BeforeValidator(lambda name: name or None)] = None
    bn: bool = True
    bn_relu: bool = Field(default=False, validation_alias=AliasChoices("bn_relu", "bn-relu"))
    bn_params: NormSettings = NormSettings()


class EcapaSettings(Settings):
    """Where the forms of ECAPA differ. The defaults are the launcher's."""

    global_context: bool = False  # the attention also sees the utterance's mean and deviation
    attention_channels: int = Field(default=128, ge=1)
    se_channels: int | None = Field(default=None, ge=1)  # None: a quarter of the channels
    conv_bias: bool = False
    cumulative: bool = True  # a block's input is the sum of all earlier outputs, not only the last
    aggregation_bn: bool = True


_RESNET: dict[str, Any] = {"channels": 32, "embd_dim": 256, "pooling": "statistics", "bn_stats": False}
_ENCODER_DEFAULTS: dict[str, dict[str, Any]] = {
    "ecapa-paper": {"aggregation_channels": 1536},
    "xvector": {"embd_dim": 512, "pooling": "statistics", "bn_stats": False, "fc1": True},
}


class ModelSettings(Settings):
    encoder: Encoder = "ecapa"
    channels: int = Field(default=512, ge=1)
    aggregation_channels: int | None = Field(default=None, ge=1)  # of the last frame layer of ECAPA and the TDNN
    ecapa: EcapaSettings = EcapaSettings()
    blueprint: str | None = None  # a Python file that defines `Encoder`
    blueprint_params: dict[str, Any] = Field(default_factory=dict)
    pooling: Pooling = "ecpa-attentive"
    pooling_params: PoolingSettings = PoolingSettings()
    unbiased_variance: bool = False  # deviations as WeSpeaker takes them
    bn_stats: bool = True
    embd_dim: int = Field(default=192, ge=1)
    fc1: bool = False
    fc1_params: AffineSettings = AffineSettings(nonlinearity="relu")
    fc2_params: AffineSettings = AffineSettings()
    aug_dropout: float = Field(default=0.0, ge=0, lt=1)
    tail_dropout: float = Field(default=0.0, ge=0, lt=1)
    extracted_embedding: Position = "near"

    @model_validator(mode="before")
    @classmethod
    def _encoder_defaults(cls, given: Any) -> Any:
        """Filled in here, so that a model directory records them and a later release cannot change its network."""
        if not isinstance(given, dict):
            return given
        encoder = str(given.get("encoder", "blueprint" if given.get("blueprint") else "ecapa"))
        usual = _RESNET if encoder.startswith("resnet") else _ENCODER_DEFAULTS.get(encoder, {})
        tree: dict[str, Any] = {"encoder": encoder, **usual, **given}
        sections: dict[str, dict[str, Any]] = {"fc1_params": {"nonlinearity": "relu"}}
        if encoder == "ecapa-paper":
            sections["ecapa"] = {"global_context": True, "se_channels": 128, "conv_bias": True}
        for name, defaults in sections.items():
            if isinstance(tree.setdefault(name, {}), dict):
                tree[name] = defaults | tree[name]
        return tree

    @model_validator(mode="after")
    def _check(self) -> Self:
        temperature = self.pooling_params.temperature
        if self.encoder.startswith("ecapa") and self.channels % 8:
            raise ValueError(f"ECAPA splits its channels into 8 groups, and {self.channels} is no multiple of 8")
        if (self.encoder == "blueprint") != (self.blueprint is not None):
            raise ValueError("`blueprint: FILE` and `encoder: blueprint` go together")
        if self.pooling == "global-multi" and temperature:
            raise ValueError("global-multi pooling has no temperature; with one it is multi-resolution")
        if self.pooling == "multi-resolution" and temperature is False:
            raise ValueError("multi-resolution pooling needs its temperature; without one it is global-multi")
        self.check_position(self.extracted_embedding)
        return self

    def check_position(self, position: str) -> None:
        if position == "far" and not self.fc1:
            raise ValueError("the position far is fc1's output, and the model has no fc1; use near, or set model.fc1")


class LossSettings(Settings):
    margin_loss: bool = True  # false, or the method softmax, is a plain classifier
    method: Literal["softmax", "am", "aam", "sm1", "sm2", "sm3"] = "am"
    m: float = Field(default=0.2, ge=0, le=1.5)
    s: float = Field(default=30.0, gt=0)
    t: float = Field(default=1.0, gt=0)
    feature_normalize: bool = True
    mhe_loss: bool = False
    mhe_w: float = Field(default=0.01, ge=0)
    inter_loss: float = Field(default=0.0, ge=0)
    ring_loss: float = Field(default=0.0, ge=0)
    double: bool = False
    curricular: bool = False
    sub_centers: int = Field(default=1, ge=1)
    top_k: int = Field(default=0, ge=0)  # the nearest wrong classes, which get the margin top_k_m
    top_k_m: float = Field(default=0.06, ge=0, le=1.5)

    @property
    def has_margin(self) -> bool:
        return self.margin_loss and self.method != "softmax"

    @model_validator(mode="after")
    def _check(self) -> Self:
        extras = (self.mhe_loss, self.inter_loss, self.ring_loss, self.double, self.curricular, self.top_k)
        if not self.has_margin and (any(extras) or self.sub_centers > 1):
            raise ValueError("the extras, sub_centers and top_k need a margin loss")
        if self.double and self.method not in ("am", "aam"):
            raise ValueError("double needs the method am or aam")
        return self


class StepSettings(Settings):
    """Schedules that are applied before each step."""

    use_step: bool = True
    m: bool = True
    lambda_0: float = Field(default=0.0, ge=0)
    lambda_b: float = Field(default=1000.0, ge=0)
    alpha: float = Field(default=5.0, ge=0)
    gamma: float = Field(default=1e-4, ge=0)
    m_epochs: tuple[float, float] | None = None  # in place of lambda: the margin grows evenly between these epochs
    s: bool = False
    s_tuple: tuple[Annotated[float, Field(gt=0)], ...] = (30.0, 12.0)
    s_list: tuple[int, ...] = ()  # by epoch, an index into s_tuple; the last one holds from then on
    t: bool = False
    t_tuple: tuple[Annotated[float, Field(gt=0)], Annotated[float, Field(gt=0)]] = (0.5, 1.2)
    p: bool = False
    p_tuple: tuple[Share, Share] = (0.5, 0.1)
    T: tuple[Annotated[int, Field(ge=1)], Annotated[int, Field(ge=1)]] | None = None  # None: warmR's, or the whole run

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.s and not (self.s_list and all(0 <= index < len(self.s_tuple) for index in self.s_list)):
            raise ValueError("s needs s_list, with an index into s_tuple for each epoch")
        if self.m_epochs and not 0 <= self.m_epochs[0] < self.m_epochs[1]:
            raise ValueError("m_epochs must be [first, last], with first below last")
        return self
