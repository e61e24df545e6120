"""Starting from another model's weights."""

import logging
from collections import Counter
from contextlib import closing
from pathlib import Path

import torch
import torch.nn.functional as F

from subtools.errors import SubtoolsError
from subtools.features.frontend import Frontend
from subtools.kaldi.tables import read_rows, write_rows
from subtools.models import weights
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.network import HEAD
from subtools.tasks.speaker.training.task import SpeakerTask
from subtools.training.settings import TransferSettings

log = logging.getLogger(__name__)

_UNTRAINED_EPOCH = 10**6  # examples that had made the means would fit them too well to teach anything


def transfer_weights(task: SpeakerTask, settings: TransferSettings, frontend: Frontend, listing: Path) -> None:
    """Load `exist_model` into the task's model, and write what was done with each tensor to `listing`."""
    model, path, source, report = transfer_encoder(task.model, settings, frontend)
    counts = Counter(action.partition(":")[0] for action in report.values())
    head = [HEAD + name for name in task.classifier.state_dict()]
    if settings.head == "keep":
        if model is None:
            raise SubtoolsError(f"`head: keep` matches speakers by name, so {path} must lie in its model directory")
        old = [name for _, name, _ in read_rows(model.directory.config / "classes")]
        outcome = _keep_head(task, source, old)
    elif settings.head == "means":
        outcome = _mean_head(task, frozen=settings.freeze_encoder or settings.freeze_norms)
    else:
        outcome = f"rebuilt for {len(task.classes)} classes"
    write_rows(listing, (report | dict.fromkeys(head, outcome)).items())
    summary = ", ".join(f"{count} tensors {action}" for action, count in counts.items())
    frozen = ", and frozen" if settings.freeze_encoder else ""
    log.info("from %s: encoder: %s%s; head: %s. Each tensor is listed in %s", path, summary, frozen, outcome, listing)


def transfer_encoder(
    network: torch.nn.Module, settings: TransferSettings, frontend: Frontend
) -> tuple[ModelDescription | None, Path, weights.Weights, dict[str, str]]:
    """Load all but the classifier. Returns the source's description, file and tensors, and each tensor's fate."""
    origin = Path(settings.exist_model or "")
    if not origin.exists():
        raise SubtoolsError(f"transfer.exist_model, {origin}, does not exist; give a model directory or a .params file")
    folder = origin if origin.is_dir() else origin.parent
    model = ModelDescription(folder) if origin.is_dir() or (folder / "config" / "model.json").is_file() else None
    if model and (conflicts := model.frontend.raw().conflicts(frontend.raw())):
        message = f"the egs have other features than {folder} was trained on: {'; '.join(conflicts)}"
        if settings.on_mismatch == "error":
            raise SubtoolsError(f"{message}. Use its feature settings, or set transfer.on_mismatch to skip or partial")
        log.warning("%s", message)
    path = model.params() if model and origin.is_dir() else origin
    source, target = weights.load_weights(path), network.state_dict()
    bodies = [{name: x for name, x in tensors.items() if not name.startswith(HEAD)} for tensors in (target, source)]
    report = weights.transfer(bodies[0], bodies[1], settings.on_mismatch, path)
    return model, path, source, report


def _by_class(tensor: torch.Tensor, axis: int, classes: int) -> torch.Tensor:
    """A view [class, sub-centre, ...] of a classifier's tensor, without a last axis of length 1."""
    return tensor.movedim(axis, 0).unflatten(0, (classes, -1)).squeeze(-1)


def _keep_head(task: SpeakerTask, source: weights.Weights, old: list[str]) -> str:
    """Copy the rows of the classes that both models have, and the tensors that belong to no class."""
    new, axes = task.classes, task.class_axes()
    places = {name: at for at, name in enumerate(old)}
    shared = torch.tensor([(at, places[name]) for at, name in enumerate(new) if name in places])
    if not len(shared):
        raise SubtoolsError("`head: keep` finds no speaker that both models have; use `head: new`")
    # Some may be new, such as the bias when a margin loss gives way to a plain classifier.
    kept = {name: value for name, value in task.classifier.state_dict().items() if HEAD + name in source}
    if not kept.keys() & axes:
        raise SubtoolsError("`head: keep` finds no class weights that both losses have; use `head: means` or `new`")
    for name, value in kept.items():
        stored, wanted = source[HEAD + name].to(value), list(value.shape)
        if name in axes:
            wanted[axes[name]] = wanted[axes[name]] // len(new) * len(old)
        if list(stored.shape) != wanted:
            raise SubtoolsError(
                f"`head: keep` needs the same model.embd_dim and loss.sub_centers, or sizes of a blueprint: "
                f"{HEAD}{name} is {list(stored.shape)}, not {wanted}. Use `head: new`"
            )
        if name in axes:
            _by_class(value, axes[name], len(new))[shared[:, 0]] = _by_class(stored, axes[name], len(old))[shared[:, 1]]
        else:
            value.copy_(stored)
    if len(shared) == len(new):
        return f"loaded for all {len(new)} classes, by name"
    return f"copied in part: {len(shared)} of {len(new)} classes, by name; the others are new"


@torch.no_grad()
def _mean_head(task: SpeakerTask, *, frozen: bool) -> str:
    """Point each class at its mean embedding, as the first gradients of a random classifier would spoil the encoder."""
    classes, tensors = len(task.classes), task.classifier.state_dict()
    views = [_by_class(tensors[name], axis, classes) for name, axis in task.class_axes().items()]
    centres = [view for view in views if view.ndim > 2 and view.shape[-1] == task.embd_dim]
    if not centres:
        raise SubtoolsError(
            "`head: means` needs a loss with a weight of model.embd_dim for each class; use `head: new`"
        )
    sums = centres[0].new_zeros(classes, task.embd_dim)
    # Batch norm should treat the examples as in training. A synchronised one would wait for the other ranks, though.
    task.model.train(not frozen and task.group.size == 1)
    with closing(task.train_loader.batches(_UNTRAINED_EPOCH)) as batches:
        for batch in batches:
            sums.index_add_(0, batch.tensors["labels"], F.normalize(task.model(batch.tensors["features"])))
    seen = sums.any(1)
    for rows in centres:
        apart = F.normalize(rows[seen], dim=-1) / 100  # this random part keeps sub-centres apart
        rows[seen] = (F.normalize(sums[seen]) + apart.movedim(0, -2)).movedim(-2, 0)
    return f"the mean embeddings of {int(seen.sum())} of {classes} classes"
