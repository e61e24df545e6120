"""Classifiers with their losses. All of it runs in float32, whatever the network's precision."""

import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.blueprints import BlueprintFile
from subtools.nnet.pooling import precise
from subtools.nnet.settings import LossSettings

_CONTRACT = (
    "(embd_dim, num_classes, **blueprint_params), a torch module that takes embeddings and labels, "
    "and returns the mean loss and logits [batch, num_classes]"
)


class Classifier(nn.Module):
    """The layer and loss that train a network: `loss, logits = classifier(embeddings, labels)`.

    The logits have no margin. In eval mode the loss has none either, and no temperature or extras.
    """

    def __init__(self, dim: int, classes: int, settings: LossSettings) -> None:
        super().__init__()
        self.settings, self.classes = settings, classes
        self.has_margin = settings.has_margin and settings.m > 0
        # A class's sub-centres are neighbouring rows.
        self.weight = nn.Parameter(0.01 * torch.randn(classes * settings.sub_centers, dim, 1))
        self.bias = None if settings.has_margin else nn.Parameter(torch.zeros(classes))
        self.radius = nn.Parameter(torch.tensor(20.0)) if settings.ring_loss else None
        self.tau: Tensor | None
        self.register_buffer("tau", torch.zeros(()) if settings.curricular else None)
        # What the schedules move. `strength` is the share of the margin in force, 1 / (1 + lambda).
        self.strength, self.scale, self.temperature = 1.0, settings.s, settings.t

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(embeddings.device.type, enabled=False):
            x, settings = precise(embeddings), self.settings
            if not settings.has_margin:
                logits = F.linear(x, self.weight[:, :, 0], self.bias)
                return F.cross_entropy(logits / self.temperature if self.training else logits, labels), logits
            centres = F.normalize(self.weight[:, :, 0])
            cosine = F.linear(F.normalize(x), centres)
            if settings.sub_centers > 1:
                cosine = cosine.unflatten(1, (self.classes, -1)).amax(2)
            normalized = settings.feature_normalize and not settings.ring_loss
            scale = self.scale if normalized else x.norm(dim=1, keepdim=True)
            logits = scale * cosine
            if not self.training:
                return F.cross_entropy(logits, labels), logits
            loss = F.cross_entropy(self._with_margins(cosine, labels[:, None]) * (scale / self.temperature), labels)
            return loss + self._extras(x, centres, logits, labels[:, None]), logits

    def _with_margins(self, cosine: Tensor, target: Tensor) -> Tensor:
        settings = self.settings
        own = cosine.gather(1, target)
        lowered = torch.lerp(own, _penalised(own, settings.method, settings.m), self.strength)
        others = cosine
        if settings.double:
            others = torch.lerp(cosine, _favoured(cosine, settings.method, settings.m), self.strength)
        if settings.top_k:
            nearest = cosine.detach().scatter(1, target, -2.0).topk(min(settings.top_k, self.classes - 1)).indices
            close = others.gather(1, nearest)
            favoured = torch.lerp(close, _favoured(close, settings.method, settings.top_k_m), self.strength)
            others = others.scatter(1, nearest, favoured)
        if self.tau is not None:
            self.tau.copy_(0.99 * own.detach().mean() + 0.01 * self.tau)
            others = torch.where(others > lowered, others * (self.tau.clone() + others), others)
        return others.scatter(1, target, lowered)

    def _extras(self, x: Tensor, centres: Tensor, logits: Tensor, target: Tensor) -> Tensor | float:
        settings = self.settings
        extra: Tensor | float = 0.0
        if settings.mhe_loss:
            centres = F.normalize(centres.unflatten(0, (self.classes, -1)).mean(1))
            energy = 1 / (2 - 2 * centres[target[:, 0]] @ centres.T).clamp(min=1e-6)
            extra = settings.mhe_w * energy.scatter(1, target, 0.0).sum() / (len(x) * (self.classes - 1))
        elif settings.inter_loss:
            wrong = logits.log_softmax(1).scatter(1, target, -math.inf).logsumexp(1)
            extra = settings.inter_loss * (wrong.mean() - math.log(self.classes - 1))
        if self.radius is not None:
            extra = extra + settings.ring_loss * (x.norm(dim=1) - self.radius).square().mean() / 2
        return extra


class BlueprintLoss(nn.Module):
    """A user's `Loss(embd_dim, num_classes, **blueprint_params)`, in the place of a `Classifier`."""

    def __init__(self, dim: int, classes: int, settings: LossSettings) -> None:
        super().__init__()
        self.classes, self.strength = classes, 1.0
        self._file = BlueprintFile(Path(settings.blueprint or ""), "Loss", _CONTRACT)
        self.own: Any = self._file.build(dim, classes, **settings.blueprint_params)
        self.has_margin = hasattr(self.own, "margin_share")

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        with self._file.blamed(), torch.autocast(embeddings.device.type, enabled=False):
            if self.has_margin:
                self.own.margin_share = self.strength if self.training else 0.0
            match self.own(precise(embeddings), labels):
                case (Tensor(ndim=0) as loss, Tensor() as logits) if logits.shape == (len(labels), self.classes):
                    if torch.is_grad_enabled() and not loss.requires_grad:
                        raise ValueError("the loss has no gradient")
                    return loss, logits
                case other:
                    parts = other if isinstance(other, tuple) else [other]
                    found = (f"a tensor {list(x.shape)}" if torch.is_tensor(x) else type(x).__name__ for x in parts)
                    raise TypeError(f"forward returned {' and '.join(found)}")


def build_loss(dim: int, classes: int, settings: LossSettings) -> Classifier | BlueprintLoss:
    return (BlueprintLoss if settings.blueprint else Classifier)(dim, classes, settings)


def class_axes(dim: int, classes: int, settings: LossSettings) -> dict[str, int]:
    """For each tensor of a loss that has a part for each class, the axis of those: it grows with one class more."""
    with torch.random.fork_rng([]):
        now, grown = (build_loss(dim, count, settings).state_dict() for count in (classes, classes + 1))
    return {name: axis for name, x in now.items() for axis in range(x.ndim) if x.size(axis) < grown[name].size(axis)}


def _penalised(cosine: Tensor, method: str, margin: float) -> Tensor:
    """The right class's cosine, lowered by the margin."""
    if method == "aam":
        # Past an angle of pi the cosine would rise again; there it goes on falling, without a jump.
        return torch.where(cosine > -math.cos(margin), _turned(cosine, margin), cosine + math.cos(margin) - 1)
    if method == "am":
        return cosine - margin
    return cosine - margin * {"sm1": 1 - cosine, "sm2": 1 - cosine.square(), "sm3": (1 - cosine).square()}[method]


def _favoured(cosine: Tensor, method: str, margin: float) -> Tensor:
    """A wrong class's cosine, raised by the margin."""
    if method == "aam":
        return torch.where(cosine < math.cos(margin), _turned(cosine, -margin), cosine + 1 - math.cos(margin))
    return cosine + margin


def _turned(cosine: Tensor, angle: float) -> Tensor:
    """cos(arccos(cosine) + angle). The floor keeps the gradient finite at a cosine of 1."""
    return cosine * math.cos(angle) - (1 - cosine.square()).clamp(min=1e-7).sqrt() * math.sin(angle)
