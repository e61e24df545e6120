"""One step: forward and backward over its batches, then the update, unless something is not finite."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from subtools.egs.loader import Batch
from subtools.errors import SubtoolsError, suggestion
from subtools.training.optimizers import OPTIMIZERS
from subtools.training.settings import OptimizerSettings
from subtools.training.task import Task

_PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}


class _Measured(torch.nn.Module):
    """A task's loss and metrics as one module, which DDP can wrap."""

    def __init__(self, task: Task, device: torch.device, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.model, self._task, self._device, self._dtype = task.model, task, device, dtype

    def forward(self, batch: Batch) -> torch.Tensor:
        """[2, measures]: the loss and the metrics, and 1 for each that the batch has."""
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype is not None):
            loss, metrics = self._task.loss(batch)
        loss = loss.float()
        one, zero, names = loss.new_ones(()), loss.new_zeros(()), self._task.metrics
        values = [loss, *(metrics.get(name, zero).detach().float() for name in names)]
        return torch.stack([*values, one, *(one if name in metrics else zero for name in names)]).view(2, -1)


class Updater:
    """With several processes, every decision is taken on values that all have, so their weights stay equal."""

    def __init__(self, task: Task, settings: OptimizerSettings, precision: str, device: torch.device) -> None:
        self._task, self._settings, self._device, self._group = task, settings, device, task.group
        self._measure = _Measured(task, device, _PRECISIONS.get(precision))
        self._replica = task.group.replicate(self._measure, skips_weights=task.skips_weights)
        self._weights: list[Any] = [weight for weight in task.model.parameters() if weight.requires_grad]
        self._optimizer = OPTIMIZERS[settings.name](_groups(task.model, settings.rate_factors), settings)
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
        sums = torch.zeros(2 * (1 + len(self._task.metrics)), device=self._device)
        for number, batch in enumerate(batches, 1):
            with self._replica.passes(last=number == len(batches)):
                values, share = self._replica.forward(batch).flatten(), len(batch.keys) / total
                self._scaler.scale(values[0] * (share * self._group.size)).backward()
            sums += values.detach() * share
        if self._group.size > 1:
            sums = self._pooled(sums)
        self._scaler.unscale_(self._optimizer)
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        for gradient in gradients if self._settings.gc else ():
            if gradient.ndim > 1 and gradient[0].numel() > 1:
                gradient -= gradient.mean(tuple(range(1, gradient.ndim)), keepdim=True)
        whole = norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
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
            vars(self._optimizer).update(
                grad_scale=(norm / limit).clamp(min=1), found_inf=1 - (sums[0] + whole).isfinite().float()
            )
            self._optimizer.step()
        *means, self.gradient_norm, length = torch.cat(
            [sums, whole[None], norm[None]]
        ).tolist()  # the step's one transfer
        finite = math.isfinite(means[0])
        if finite and math.isfinite(self.gradient_norm):
            if not fused:
                if length > limit:
                    torch._foreach_mul_(gradients, limit / length)
                self._optimizer.step()
            self._look_ahead()
        else:
            _copy(self._buffers, self._buffers_before)  # batch norm has taken the bad values in
            finite = finite and self._scaler.is_enabled()  # in fp16, an overflowing gradient only lowers the scale
        self._scaler.update()
        return self._named(means) if finite else None

    @torch.no_grad()
    def _pooled(self, sums: torch.Tensor) -> torch.Tensor:
        """Add up `sums` over the processes, and give all the mean change of each buffer, such as batch norm's."""
        pairs = [pair for pair in zip(self._buffers, self._buffers_before, strict=True) if pair[0].is_floating_point()]
        changes = [(now - before).flatten() / self._group.size for now, before in pairs]
        sums, *changes = self._group.add(torch.cat([sums, *changes])).split([len(sums), *map(len, changes)])
        for (now, before), change in zip(pairs, changes, strict=True):
            torch.add(before, change.view(now.shape), out=now)
        return sums

    def _named(self, sums: list[float]) -> dict[str, float]:
        """Means, from the sums of values and then of weights."""
        half = len(sums) // 2
        measures = zip(("loss", *self._task.metrics), sums[:half], sums[half:], strict=True)
        return {name: total / weight for name, total, weight in measures if weight}

    def _look_ahead(self) -> None:
        self._updates += 1
        if self._slow and self._updates % self._settings.lookahead.k == 0:
            for slow, fast in zip(self._slow, self._weights, strict=True):
                fast.detach().copy_(slow.lerp_(fast.detach(), self._settings.lookahead.alpha))

    @torch.no_grad()
    def validate(self, batches: Iterable[Batch]) -> dict[str, float]:
        """The mean loss and metrics over the `batches` of all processes, in eval mode."""
        self._task.model.eval()
        sums = torch.zeros(2, 1 + len(self._task.metrics), device=self._device)
        for batch in batches:
            sums += self._measure(batch) * len(batch.keys)
        return self._named(self._group.add(sums).flatten().tolist())

    def state_dict(self) -> dict[str, Any]:
        parts = {"optimizer": self._optimizer.state_dict(), "scaler": self._scaler.state_dict()}
        return parts | {"slow": self._slow, "updates": self._updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state["optimizer"])
        self._scaler.load_state_dict(state["scaler"])
        _copy(self._slow, state["slow"])
        self._updates = state["updates"]


def _groups(model: torch.nn.Module, factors: Mapping[str, float]) -> list[dict[str, Any]]:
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
def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
