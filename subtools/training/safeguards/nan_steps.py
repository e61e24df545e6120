"""Steps whose loss or gradient is not finite: skip a few, and stop at more."""

import logging
from pathlib import Path

from torch import nn

from subtools.egs.loader import Batch
from subtools.errors import SubtoolsError, first_few
from subtools.models import weights
from subtools.training.group import Group

log = logging.getLogger(__name__)

_WINDOW = 100  # steps


class NanSteps:
    """Remembers the steps that were skipped. `note` warns of each, and ends the run at `most` among the last 100."""

    def __init__(self, most: int, model: nn.Module, dump: Path, group: Group) -> None:
        self.recent: list[tuple[int, list[str]]] = []  # positions, with their examples
        self._most, self._model, self._dump, self._group = most, model, dump, group

    def note(self, position: int, batches: list[Batch]) -> None:
        floats = ((batch, x) for batch in batches for x in batch.tensors.values() if x.is_floating_point())
        own = [batch.keys[at] for batch, x in floats for at in range(len(x)) if not x[at].isfinite().all()]
        bad = self._group.concatenate(own)
        keys = bad or self._group.concatenate([key for batch in batches for key in batch.keys])
        self.recent = [(at, names) for at, names in self.recent if at > position - _WINDOW] + [(position, keys)]
        if len(self.recent) < self._most:
            log.warning("skipped step %d: its loss or gradient is not finite (%s)", position + 1, first_few(keys))
            return
        held = [{"keys": batch.keys, **{name: x.cpu() for name, x in batch.tensors.items()}} for batch in batches]
        held = self._group.concatenate(held)
        self._group.on_first(lambda: self._stop(held, bad_inputs=bool(bad)))

    def _stop(self, batches: object, *, bad_inputs: bool) -> None:
        weights.save({"batches": batches, "model": weights.weights_of(self._model)}, self._dump)
        named = first_few(dict.fromkeys(key for _, keys in self.recent for key in keys), 10)
        cause = "Lower optimizer.learn_rate, or use fp32"
        if bad_inputs:
            cause = "Their inputs are not finite: mend or remove them"
        raise SubtoolsError(
            f"stopped: {len(self.recent)} of the last {_WINDOW} steps had a NaN or infinite loss or "
            f"gradient, with the examples {named}. {cause}. The checkpoints are sound: with other settings or "
            "egs, go on from one as transfer.exist_model, in a new directory. "
            f"The last batch and the weights are in {self._dump}"
        )
