"""The settings of scoring back ends."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from subtools.settings import Settings, one_or_more

Probability = Annotated[float, Field(gt=0, lt=1)]


def _steps(value: object) -> object:
    return (
        tuple(step for step in value.split("-") if step not in ("", "none")) if isinstance(value, str) else value or ()
    )


class BackendSettings(Settings):
    # In the order of application, as a list or with hyphens.
    transforms: Annotated[
        tuple[Literal["submean", "lda", "whiten", "pca", "norm", "sqrtnorm"], ...], BeforeValidator(_steps)
    ] = ("submean",)
    lda_dim: int = Field(default=150, ge=1)
    scorer: Literal["cosine", "plda"] = "cosine"
    plda_iterations: int = Field(default=10, ge=1)
    adaptation: Literal["none", "aplda", "coral"] = "none"
    mean_diff_scale: float = Field(default=1.0, ge=0)
    within_covar_scale: float = Field(default=0.7, ge=0)
    between_covar_scale: float = Field(default=0.3, ge=0)
    score_norm: Literal["none", "snorm", "asnorm"] = "none"
    top_n: int = Field(default=300, ge=2)
    cross_select: bool = False
    cohort_type: Literal["speakers", "utterances"] = "speakers"
    cohort_size: int = Field(default=6000, ge=2)
    quality: Annotated[tuple[Literal["duration", "norm", "cohort"], ...], BeforeValidator(one_or_more)] = ()
    calibration_prior: Probability = 0.5
    far: Probability = 0.01  # the false-accept rate of the second threshold

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.adaptation == "aplda" and self.scorer != "plda":
            raise ValueError("aplda adapts a PLDA model; set the scorer to plda")
        if "cohort" in self.quality and self.score_norm == "none":
            raise ValueError("the quality measure cohort needs a score_norm, snorm or asnorm")
        return self


class ScoreSettings(Settings):
    # The first gives the headline result and stays with the model. null takes one out.
    backends: dict[Annotated[str, Field(pattern=r"^\w[\w+-]*$")], BackendSettings | None] = Field(
        default_factory=lambda: {"cosine": BackendSettings()}  # type: ignore[arg-type]
    )
    p_targets: Annotated[tuple[Probability, ...], BeforeValidator(one_or_more), Field(min_length=1)] = (0.01, 0.001)
    bootstrap: int = Field(default=1000, ge=0)  # resamplings for the confidence intervals

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any(self.backends.values()):
            raise ValueError("backends must name at least one back end, such as `cosine: {}`")
        return self
