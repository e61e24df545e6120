"""The trainer's settings. Importing them does not import torch."""

from typing import Literal

from subtools.settings import Settings, option, setting_types


class LookaheadSettings(Settings):
    k: int = option(5, "The steps between two moves of Lookahead's slow weights.", ge=1)
    alpha: float = option(
        0.0, "How far the slow weights move towards the trained ones; 0 turns Lookahead off.", ge=0, le=1
    )


class OptimizerSettings(Settings):
    """How gradients change the weights."""

    name: Literal["sgd", "sgdW", "adam", "adamW", "radam", "ralamb", "adamod", "novograd", "muon"] = option(
        "sgd", "The optimiser; sgd, adam and radam use L2 weight decay, and the others decoupled decay."
    )
    learn_rate: float = option(0.01, "The highest learning rate of the schedule, for one process.", gt=0)
    beta1: float = option(0.9, "The momentum of SGD, or the decay of the gradient's moving average.", ge=0, lt=1)
    beta2: float = option(0.999, "The decay of the squared gradient's moving average.", ge=0, lt=1)
    beta3: float = option(0.999, "The decay of adamod's moving average of step sizes.", ge=0, lt=1)
    weight_decay: float = option(2e-5, "The weight decay, on every trained tensor.", ge=0)
    epsilon: float = option(1e-8, "What adam, adamW and radam add to their divisor.", gt=0)
    nesterov: bool = option(False, "Use Nesterov's momentum with sgd or sgdW.")
    lookahead: LookaheadSettings = LookaheadSettings()
    gc: bool = option(False, "Centralise gradients: subtract from each row of a matrix or kernel its mean.")
    lr_scaling: Literal["linear", "sqrt", "none"] = option(
        "linear", "With several processes, multiply the rate by their number, by its root, or by nothing."
    )
    max_change: float = option(
        10.0, "The largest L2 norm of all gradients together; 0 or less turns this clipping off."
    )
    clip_value: float | None = option(None, "The largest size of any single gradient value; null is no limit.", gt=0)
    rate_factors: dict[str, float] = option(
        {}, "Factors on the learning rate for top-level parts of the model, such as {decoder: 3}.", gt=0
    )

    def __post_init__(self) -> None:
        if self.nesterov and not (self.name.startswith("sgd") and self.beta1):
            raise ValueError("nesterov needs sgd or sgdW, with beta1 above 0")

    def rate_scale(self, processes: int) -> float:
        return processes ** {"linear": 1, "sqrt": 0.5, "none": 0}[self.lr_scaling]


class WarmRestartSettings(Settings):
    """The schedule warmR: cosine cycles, each of which starts again at a high rate."""

    T_max: int = option(3, "The epochs of the first cycle.", ge=1)
    T_mult: int = option(2, "How many times longer each cycle is than the one before.", ge=1)
    factor: float = option(1.0, "The factor on the highest rate from one cycle to the next.", gt=0)
    eta_min: float = option(4e-8, "The rate at the end of a cycle.", gt=0)
    log_decay: bool = option(False, "Let the logarithm of the rate follow the cosine.")
    lr_decay_step: int = option(0, "The steps between changes of the rate; 0 changes it once an epoch.", ge=0)


class PlateauSettings(Settings):
    """The schedule reduceP: the rate falls when validation stops improving."""

    metric: Literal["valid_loss", "valid_acc"] = option("valid_loss", "The validation measure to watch.")
    check_interval: int = option(8000, "The steps between checks; 0 checks at each epoch's end.", ge=0)
    threshold: float = option(1e-4, "The share by which a check must beat the best so far to count as better.", ge=0)
    patience: int = option(1, "The rate falls after more than this many checks in a row that are no better.", ge=0)
    factor: float = option(0.1, "The factor by which the rate falls.", gt=0, lt=1)
    min_lr: float = option(1e-8, "The rate never falls below this.", ge=0)
    cooldown: int = option(0, "The checks that are ignored after the rate has fallen.", ge=0)


class OneCycleSettings(Settings):
    """The schedule one-cycle: the rate rises once and then falls."""

    pct_start: float = option(0.3, "The share of the run in which the rate rises.", ge=0, lt=1)
    div_factor: float = option(25.0, "The first rate is learn_rate divided by this.", gt=0)
    final_div_factor: float = option(1e4, "The last rate is the first divided by this.", gt=0)
    beta1: tuple[float, float] | None = option(
        None, "The momentum at the highest rate and at the lowest; null keeps optimizer.beta1.", ge=0, lt=1
    )


class StepDecaySettings(Settings):
    factor: float = option(0.95, "The factor by which the schedule step lowers the rate.", gt=0, le=1)
    epochs: int = option(1, "The epochs between two falls of the rate.", ge=1)


class SchedulerSettings(Settings):
    """How the learning rate changes over the run."""

    name: Literal["reduceP", "warmR", "one-cycle", "cosine", "exponential", "step", "constant"] = option(
        "reduceP", "The schedule of the learning rate."
    )
    warmup_epochs: float = option(0.0, "The epochs over which the rate rises from zero, with any schedule.", ge=0)
    warmup_steps: int = option(0, "Steps of warm-up, on top of warmup_epochs.", ge=0)
    final_lr: float = option(1e-5, "The rate at the last step of the schedules cosine and exponential.", gt=0)
    warmR: WarmRestartSettings = WarmRestartSettings()
    reduceP: PlateauSettings = PlateauSettings()
    one_cycle: OneCycleSettings = OneCycleSettings()
    step: StepDecaySettings = StepDecaySettings()


class TrainSettings(Settings):
    """The training loop: its length, precision, checkpoints and log."""

    epochs: int = option(6, "The number of passes over the training examples.", ge=1)
    accumulation: int = option(1, "The batches whose gradients are added up for one step.", ge=1)
    precision: Literal["fp32", "bf16", "fp16"] | None = option(
        None,
        "The precision of the network's arithmetic; weights stay in fp32, and fp32 lets a GPU use TF32. null is bf16 "
        "for a built-in speaker network on a CPU with AMX or AVX512-BF16, and otherwise fp32.",
    )
    compile: bool = option(False, "Compile the network with torch.compile.")
    sync_batchnorm: bool | None = option(
        None, "On several GPUs, let batch norm use the examples of all; null does so if each has fewer than 32."
    )
    deterministic: bool = option(
        False, "On a GPU, use only kernels that give the same bits in every run, which are slower.", later=True
    )
    average_last: int = option(1, "final.params is the mean of the weights of this many last epochs.", ge=1)
    report_interval_iters: int = option(
        1000, "The steps between validations, besides those at each epoch's first and last step.", ge=1
    )
    report_times_every_epoch: int | None = option(
        None, "Validate this many times an epoch, in place of report_interval_iters.", ge=1
    )
    checkpoint_minutes: float = option(
        15.0, "The minutes between checkpoints inside an epoch; 0 writes none by time.", ge=0
    )
    checkpoint_steps: int = option(0, "The steps between checkpoints; 0 writes none by steps.", ge=0)
    save_every: int = option(1, "The epochs between those whose weights are kept as N.params.", ge=1)
    keep_states: int = option(2, "The number of last epochs whose optimiser state is kept, for --train-stage N.", ge=0)
    max_nan_steps: int = option(
        3, "The run stops when this many of the last 100 steps were skipped for a NaN or infinity.", ge=1
    )
    tensorboard: bool = option(False, "Also write the log to log/tensorboard, which needs the package tensorboard.")
    log_grad_norm: bool = option(False, "Log the L2 norm of all gradients, before clipping.")


class FinderSettings(Settings):
    """The sweep of --run-lr-finder."""

    num_iters: int = option(2000, "The most steps that the LR finder takes.", ge=20, le=10**6)
    init_lr: float = option(1e-8, "The rate at which the LR finder starts.", gt=0)
    final_lr: float = option(10.0, "The rate at which the LR finder ends, unless the loss diverges first.", gt=0)


class StartSettings(Settings):
    """Starting from the weights of another model, in any task."""

    exist_model: str | None = option(None, "A model directory or a weights file to start from.")
    on_mismatch: Literal["error", "skip", "partial"] = option(
        "error", "For tensors that do not fit: stop (error), leave them new (skip), or copy the overlap (partial)."
    )
    with_state: bool = option(
        False, "Also take the optimiser's state and the step count from exist_model, a model directory."
    )
    start_epoch: int = option(0, "Count this many epochs as done, for the schedules and the names of files.", ge=0)

    def __post_init__(self) -> None:
        if self.with_state and (not self.exist_model or self.start_epoch):
            raise ValueError("with_state needs exist_model, and takes start_epoch from it")


class TransferSettings(StartSettings):
    """Starting from another speaker model, whose classifier may be for other speakers."""

    inherit: bool | None = option(
        None, "Take the sections model and features from exist_model; null takes those that you leave out."
    )
    head: Literal["new", "keep", "means"] = option(
        "new",
        "Start the classifier at random (new), with the rows of the speakers that both models have by name "
        "(keep), or with each speaker's mean embedding (means).",
    )
    freeze_encoder: bool = option(False, "Train only the classifier, so that the embeddings stay as they are.")
    freeze_norms: bool = option(
        False,
        "Keep the statistics of batch norm, which a small corpus would spoil; its scales still learn.",
        later=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.exist_model and (self.freeze_encoder or self.freeze_norms or self.head != "new"):
            raise ValueError("freeze_encoder, freeze_norms, `head: keep` and `head: means` need exist_model")


# A new run chooses these if they are null, and keeps its choice. The values were their defaults in earlier releases.
CHOSEN_AT_START = {"precision": "fp32", "sync_batchnorm": True}
_SHAPE_STEPS = ("accumulation", "precision", "sync_batchnorm")
# These change no step that has been taken, so a run may resume with other values.
FREE_ON_RESUME = (
    *(f"train.{name}" for name in setting_types(TrainSettings) if name not in _SHAPE_STEPS),
    *(f"loader.{name}" for name in ("num_workers", "pin_memory", "use_fast_loader", "max_prefetch", "on_device")),
)
