"""A model on our own encoders, which becomes a model directory only if all of it fits."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from subtools.backend.backend import Backend
from subtools.errors import SubtoolsError, first_few
from subtools.features.frontend import Frontend
from subtools.files import file_digest
from subtools.kaldi.tables import write_rows
from subtools.models import weights
from subtools.models.directory import ModelDir
from subtools.nnet.encoders import build_network
from subtools.nnet.settings import ModelSettings
from subtools.settings import validated
from subtools.tasks.speaker.importers.directory import write_config
from subtools.tasks.speaker.model.description import ModelDescription

_COUNTER = "num_batches_tracked"


class Foreign(NamedTuple):
    """Another toolkit's model, as an importer's `convert` gives it."""

    checkpoint: Path
    tensors: weights.Weights  # by their own names
    names: dict[str, str | None]  # ours for each of those; None for one that is left out
    model: dict[str, Any]  # the section of an experiment
    frontend: Frontend
    backend: Backend | None = None
    chunk_size: int | None = None  # long input is cut into this many frames and a rest, not into equal pieces

    def write(self, toolkit: str, out: Path, facts: Mapping[str, str]) -> str:
        """Fill the model directory `out`, and return a line that describes it."""
        frontend, directory = self.frontend, ModelDir(out)
        settings = validated(ModelSettings, self.model, f"the settings of {self.checkpoint}")
        network = build_network(frontend.dim, settings)
        network.load_state_dict(_fitted(self, network.state_dict()))
        tensors = weights.weights_of(network)
        weights.save(tensors, directory.final)
        # The bytes of a torch file differ between versions of torch, and a model's identity must not.
        content = {"file": file_digest(directory.final), "digest": _content_digest(tensors)}
        origin = {"toolkit": toolkit, "checkpoint": self.checkpoint.name, **facts}
        cutting = {"chunk_size": self.chunk_size} if self.chunk_size else {}
        write_config(directory, settings, frontend, imported=origin, content=content, **cutting)
        write_rows(directory.log / "import.txt", ((name, ours or "left out") for name, ours in self.names.items()))
        described = f"{settings.encoder} on {frontend.describe()}, from {self.checkpoint}"
        if self.backend:
            replace(self.backend, model=ModelDescription(out).identity()).save(out / "backend")
            described += f"; its back end is {self.backend.describe()}"
        if left := [name for name, ours in self.names.items() if ours is None]:
            described += f"; left out {first_few(left)}"
        return described


def _fitted(foreign: Foreign, wanted: weights.Weights) -> weights.Weights:
    """The tensors under our names and in our shapes. Each of `wanted` must be there, and no other."""
    # Checkpoints of old torch versions lack batch norm's counters.
    found = {name: value for name, value in wanted.items() if name.endswith(_COUNTER)}
    for theirs, ours in foreign.names.items():
        if ours is not None:
            value = foreign.tensors[theirs]
            same = ours in wanted and value.squeeze().shape == wanted[ours].squeeze().shape
            found[ours] = value.reshape(wanted[ours].shape) if same else value
    their_name = {ours: theirs for theirs, ours in foreign.names.items()}
    if faults := weights.mismatches(wanted, found):
        raise SubtoolsError(
            f"{foreign.checkpoint} does not fit its settings with {foreign.frontend.describe()}: "
            f"{first_few([f'{their_name.get(name, name)} {fault}' for name, fault in faults.items()])}"
        )
    for name, value in found.items():
        if name.endswith(_COUNTER):  # averaging makes them floats, which half precision may have overflowed
            found[name] = value.nan_to_num(0, 0, 0)
        elif not value.isfinite().all():
            raise SubtoolsError(f"{foreign.checkpoint} has NaN or infinite weights, in {their_name[name]}")
        elif name.endswith("running_var") and (value < 0).any():
            raise SubtoolsError(f"{foreign.checkpoint} is damaged: {their_name[name]} has a negative variance")
    return found


def _content_digest(tensors: weights.Weights) -> str:
    content = hashlib.sha256()
    for name in sorted(name for name in tensors if not name.endswith(_COUNTER)):
        content.update(f"{name} {list(tensors[name].shape)}".encode())
        content.update(tensors[name].numpy().astype("<f4").tobytes())
    return content.hexdigest()[:32]
