"""`average-checkpoints`: weights that are the mean of several epochs'."""

from collections.abc import Sequence
from pathlib import Path

from subtools.errors import SubtoolsError, counted
from subtools.files.guard import protect
from subtools.tasks.speaker.model.description import ModelDescription


def last_epochs(model: ModelDescription, count: int) -> list[str]:
    epochs = model.directory.epochs()[-count:]
    if len(epochs) < count:
        raise SubtoolsError(f"{model.directory.path} has only {counted(len(epochs), 'epoch')}")
    return [str(epoch) for epoch in epochs]


def average_epochs(model: ModelDescription, epochs: Sequence[str], name: str) -> Path:
    """Write <name>.params in the model directory, and return its path."""
    if name == "final" or not name[:1].isalpha() or "/" in name:
        raise SubtoolsError("--name must start with a letter; for final.params, set train.average_last")
    if name in epochs:
        raise SubtoolsError(f"{name}.params is one of the inputs; give the result another --name")

    from subtools.models import weights  # torch is slow to import

    protect(path := model.directory.params(name))
    weights.save(weights.average([model.params(epoch) for epoch in epochs]), path)
    return path
