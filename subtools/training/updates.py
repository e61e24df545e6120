"""One step: forward and backward over its batches, then the update, unless something is not finite."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from subtools.egs.loader import Batch
from subtools.errors import SubtoolsError, suggestion
from subtools.nnet.tf32 import tf32_products
from subtools.training.optimizers import OPTIMIZERS
from subtools.training.settings import OptimizerSettings
from subtools.training.task import Task

_PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}


class _Measured(torch.nn.Module):
    """A task's loss and metrics as one module, which DDP can wrap."""

    def __init__(self, task: Task, device: torch.device, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.model, self._task, self._device, self._dtype = task.model, task, device, dtype

    def forward(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss to differentiate, and the batch's measures by name: that loss, and the metrics that it has."""
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype is not None):
            loss, metrics = self._task.loss(batch)
        return loss.float(), {name: value.detach().float() for name, value in {**metrics, "loss": loss}.items()}


class _Means:
    """Weighted means of a task's measures, summed on the device. A batch of a multi-task run has only some of them."""

    def __init__(self, task: Task, device: torch.device) -> None:
        self._names = ("loss", *task.metrics)
        self.sums, self.weights = torch.zeros(2, len(self._names), device=device)

    def add(self, measures: dict[str, Tensor], weight: float) -> None:
        zero, one = self.sums.new_zeros(()), self.sums.new_ones(())
        self.sums += torch.stack([measures.get(name, zero) for name in self._names]) * weight
        self.weights += torch.stack([one if name in measures else zero for name in self._names]) * weight

    @property
    def loss_sum(self) -> Tensor:
        return self.sums[self._names.index("loss")]

    def named(self, sums: Tensor, weights: Tensor) -> dict[str, float]:
        """The means, from `sums` and `weights` once they are pooled and on the host."""
        measures = zip(self._names, sums.tolist(), weights.tolist(), strict=True)
        return {name: total / weight for name, total, weight in measures if weight}


def _together(move: Callable[[Tensor], Tensor], *tensors: Tensor) -> list[Tensor]:
    """Apply `move` to all `tensors` in one call, as each copy to the host or sum over processes is a wait."""
    moved = move(torch.cat([tensor.flatten() for tensor in tensors])).split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(moved, tensors, strict=True)]


class Updater:
    """Owns the optimiser: `step` trains the task's model on some batches, and `validate` only measures it.

    With several processes, every decision is taken on values that all have, so their weights stay equal.
    """

    def __init__(self, task: Task, settings: OptimizerSettings, precision: str, device: torch.device) -> None:
        self._task, self._settings, self._device, self._group = task, settings, device, task.group
        self._measure = _Measured(task, device, _PRECISIONS.get(precision))
        # In half precision, what is left in float32 is there for its exactness.
        self._arithmetic = tf32_products if device.type != "cpu" and precision == "fp32" else nullcontext
        self._replica = task.group.replicate(self._measure, skips_weights=task.skips_weights)
        self._weights: list[Any] = [weight for weight in task.model.parameters() if weight.requires_grad]
        self._optimizer = OPTIMIZERS[settings.name](weight_groups(task.model, settings.rate_factors), settings)
        self._factors = [group["factor"] for group in self._optimizer.param_groups]
        self.gradient_norm = math.nan  # of the last step
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        self._slow = [weight.detach().clone() for weight in self._weights] if settings.lookahead.alpha else []
        self._updates = 0
        saved = task.model.state_dict()
        self._buffers = [buffer for name, buffer in task.model.named_buffers() if name in saved]
        self._buffers_before = [buffer.clone() for buffer in self._buffers]

    def step(self, batches: Sequence[Batch], rate: float, beta1: float | None = None) -> dict[str, float] | None:
        """Returns the mean loss and metrics. None means NaN or infinity, and that the model is as it was."""
        self._optimizer.zero_grad()
        _copy(self._buffers_before, self._buffers)
        total = sum(len(batch.keys) + batch.others for batch in batches)
        means = _Means(self._task, self._device)
        for number, batch in enumerate(batches, 1):
            share = len(batch.keys) / total
            with self._arithmetic(), self._replica.passes(last=number == len(batches)):
                loss, measures = self._replica.forward(batch)
                self._scaler.scale(loss * (share * self._group.size)).backward()
            means.add(measures, share)
        if self._group.size > 1:
            self._pool(means)
        self._scaler.unscale_(self._optimizer)
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        if self._settings.gc:
            _centralize(gradients)
        raw_norm = norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        if self._settings.clip_value:
            torch.nn.utils.clip_grad_value_(self._weights, self._settings.clip_value, foreach=True)
            norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        for group, factor in zip(self._optimizer.param_groups, self._factors, strict=True):
            group["lr"] = rate * factor
            if beta1 is not None:
                group |= {"betas": (beta1, *group["betas"][1:])} if "betas" in group else {"momentum": beta1}
        if not self._updates:  # only now, as the weights may have been loaded since
            _copy(self._slow, self._weights)
        limit = self._settings.max_change if self._settings.max_change > 0 else math.inf
        if fused := bool(self._optimizer.defaults.get("fused")):
            # These clip, or skip the step, by themselves, so a GPU has all its work before the host waits for it.
            is_sound = (means.loss_sum + raw_norm).isfinite()
            vars(self._optimizer).update(grad_scale=(norm / limit).clamp(min=1), found_inf=1 - is_sound.float())
            self._optimizer.step()
        sums, weights, raw_norm, norm = _together(Tensor.cpu, means.sums, means.weights, raw_norm, norm)
        values, self.gradient_norm = means.named(sums, weights), float(raw_norm)
        finite = math.isfinite(values["loss"])
        if finite and math.isfinite(self.gradient_norm):
            if not fused:
                if float(norm) > limit:
                    torch._foreach_mul_(gradients, limit / float(norm))
                self._optimizer.step()
            self._look_ahead()
        else:
            _copy(self._buffers, self._buffers_before)  # batch norm has taken the bad values in
            finite = finite and self._scaler.is_enabled()  # in fp16, an overflowing gradient only lowers the scale
        self._scaler.update()
        return values if finite else None

    @torch.no_grad()
    def _pool(self, means: _Means) -> None:
        """Add up `means` over the processes, and give all the mean change of each buffer, such as batch norm's."""
        pairs = [pair for pair in zip(self._buffers, self._buffers_before, strict=True) if pair[0].is_floating_point()]
        changes = [(now - before) / self._group.size for now, before in pairs]
        means.sums, means.weights, *changes = _together(self._group.add, means.sums, means.weights, *changes)
        for (now, before), change in zip(pairs, changes, strict=True):
            torch.add(before, change, out=now)

    def _look_ahead(self) -> None:
        self._updates += 1
        if self._slow and self._updates % self._settings.lookahead.k == 0:
            for slow, fast in zip(self._slow, self._weights, strict=True):
                fast.detach().copy_(slow.lerp_(fast.detach(), self._settings.lookahead.alpha))

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> dict[str, float]:
        """The mean loss and metrics over the `batches` of all processes, in eval mode."""
        self._task.model.eval()
        means = _Means(self._task, self._device)
        for batch in batches:
            _, measures = self._measure(batch)
            means.add(measures, len(batch.keys))
        return means.named(*_together(lambda both: self._group.add(both).cpu(), means.sums, means.weights))

    def state_dict(self) -> dict[str, Any]:
        parts = {"optimizer": self._optimizer.state_dict(), "scaler": self._scaler.state_dict()}
        return parts | {"slow": self._slow, "updates": self._updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        self._scaler.load_state_dict(state["scaler"])
        _copy(self._slow, state["slow"])
        self._updates = state["updates"]


def _centralize(gradients: list[Tensor]) -> None:
    """Take from each row of a matrix's or kernel's gradient its mean."""
    for gradient in gradients:
        if gradient.ndim > 1 and gradient[0].numel() > 1:
            gradient -= gradient.mean(tuple(range(1, gradient.ndim)), keepdim=True)


def weight_groups(model: torch.nn.Module, factors: Mapping[str, float]) -> list[dict[str, Any]]:
    """The weights, by the part of the model whose rate factor they have."""
    parts = [name for name, _ in model.named_children()]
    if unknown := [name for name in factors if name not in parts]:
        raise SubtoolsError(f"optimizer.rate_factors: the model has no {unknown[0]}; {suggestion(unknown[0], parts)}")
    groups: dict[float, list[torch.nn.Parameter]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            groups.setdefault(factors.get(name.partition(".")[0], 1.0), []).append(weight)
    return [{"params": weights, "factor": factor} for factor, weights in groups.items()]


@torch.no_grad()
def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
