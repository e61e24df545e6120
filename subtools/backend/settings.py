"""The settings of scoring back ends."""

import re
from typing import Literal

from subtools.backend.threshold_fitting import USUAL_FAR
from subtools.backend.transforms import NAP_DIM
from subtools.settings import Settings, option


def _steps(value: object) -> object:
    if isinstance(value, str):
        return tuple(step for step in value.split("-") if step not in ("", "none"))
    return value or ()


class BackendSettings(Settings):
    """How to fit one back end: an entry of `score.backends`, or the options of train-backend."""

    transforms: tuple[
        Literal["submean", "lda", "nap", "wccn", "telephone", "whiten", "pca", "norm", "sqrtnorm"], ...
    ] = option(("submean",), "The steps before scoring, in order, as a list or with hyphens.", parse=_steps)
    lda_dim: int = option(150, "The dimensions that LDA keeps.", ge=1)
    nap_dim: int = option(NAP_DIM, "The directions that NAP removes.", ge=1, later=True)
    scorer: Literal["cosine", "plda"] = option("cosine", "How two vectors are compared.")
    plda_iterations: int = option(10, "The EM iterations of PLDA training.", ge=1)
    adaptation: Literal["none", "aplda", "coral"] = option(
        "none", "How the back end is adapted to the domain of the development set."
    )
    mean_diff_scale: float = option(1.0, "The weight that aplda gives the mean's shift.", ge=0)
    within_covar_scale: float = option(0.7, "The share of excess variance that aplda adds within speakers.", ge=0)
    between_covar_scale: float = option(0.3, "The share of excess variance that aplda adds between speakers.", ge=0)
    score_norm: Literal["none", "snorm", "asnorm"] = option("none", "How scores are normalised against a cohort.")
    top_n: int = option(300, "The highest cohort scores that AS-norm keeps for each side.", ge=2)
    cross_select: bool = option(False, "Whether each side's top cohort is chosen by the other side.")
    cohort_type: Literal["speakers", "utterances"] = option(
        "speakers", "Whether the cohort holds speakers' means or single vectors."
    )
    cohort_size: int = option(6000, "A larger cohort is sampled down to this size.", ge=2)
    quality: tuple[Literal["duration", "norm", "cohort", "conditions"], ...] = option(
        (), "The quality measures that calibration uses besides the score."
    )
    degrade: int = option(
        0,
        "Calibrate by conditions, on this many short, noisy, reverberant or telephone copies of each "
        "development utterance.",
        ge=0,
        later=True,
    )
    calibration_prior: float = option(0.5, "The weight of target trials in calibration.", gt=0, lt=1)
    far: float = option(
        USUAL_FAR,
        "The false-accept rate of the threshold far. With any other rate than 0.01, far is the default threshold.",
        gt=0,
        lt=1,
    )
    c_fa: float | None = option(
        None,
        "The cost of a false accept against a miss, whose logarithm is then the default threshold in place of eer.",
        gt=0,
        later=True,
    )

    @property
    def measures(self) -> tuple[str, ...]:
        """`quality`, with the conditions that `degrade` implies."""
        return (*self.quality, "conditions") if self.degrade and "conditions" not in self.quality else self.quality

    def __post_init__(self) -> None:
        if self.adaptation == "aplda" and self.scorer != "plda":
            raise ValueError("aplda adapts a PLDA model; set the scorer to plda")
        if "cohort" in self.quality and self.score_norm == "none":
            raise ValueError("the quality measure cohort needs a score_norm, snorm or asnorm")


class ScoreSettings(Settings):
    """Stage 5 of a speaker recipe: the back ends to try, and the metrics to give."""

    backends: dict[str, BackendSettings | None] = option(
        {"cosine": BackendSettings()},
        "The back ends by name, of which the first gives the headline result and is saved with the model; "
        "to leave one out, set it to null.",
    )
    p_targets: tuple[float, ...] = option(
        (0.01, 0.001), "The target priors at which detection costs are given.", empty=False, gt=0, lt=1
    )
    bootstrap: int = option(1000, "The resamplings for confidence intervals, or 0 for none.", ge=0)
    audio_seconds: float = option(
        5.0,
        "The seconds of each recording in the worst trials that are kept beside the report, to play; 0 keeps none.",
        ge=0,
        le=60,
        later=True,
    )

    def __post_init__(self) -> None:
        if odd := [name for name in self.backends if not re.fullmatch(r"\w[\w+-]*", name)]:
            raise ValueError(f"the back end {odd[0]!r} needs a name of letters, digits and _ + -, as it names a folder")
        if not any(self.backends.values()):
            raise ValueError("backends must name at least one back end, such as `cosine: {}`")
