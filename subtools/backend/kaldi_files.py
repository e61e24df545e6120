"""A back end from Kaldi's separate files."""

from pathlib import Path

from subtools.backend.backend import Backend
from subtools.backend.plda import Plda
from subtools.backend.transforms import Step
from subtools.kaldi.objects import read_object, read_plda


def backend_of_files(mean: Path | None, transform: Path | None, length_norm: str | None, plda: Path | None) -> Backend:
    """Subtract mean.vec, apply transform.mat, scale the length, and score by PLDA. Each of them may be left out."""
    steps = []
    if mean:
        steps.append(Step("submean", read_object(mean, 1)))
    if transform:
        steps.append(Step("transform", read_object(transform, 2)))
    if length_norm:
        steps.append(Step(length_norm))
    return Backend(steps, Plda(*read_plda(plda)) if plda else None)
