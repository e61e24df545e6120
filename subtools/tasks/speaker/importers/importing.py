"""A model on our own encoders, which becomes a model directory only if all of it fits."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from subtools.backend.backend import Backend
from subtools.errors import first_few
from subtools.features.frontend import Frontend
from subtools.models import weights
from subtools.models.directory import ModelDir
from subtools.models.foreign.fitting import write_weights
from subtools.nnet.encoders import build_network
from subtools.nnet.settings import ModelSettings
from subtools.settings import validated
from subtools.tasks.speaker.importers.directory import write_config
from subtools.tasks.speaker.model.description import ModelDescription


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
        fitting = f"its settings with {frontend.describe()}"
        content = write_weights(network, directory, self.checkpoint, self.tensors, self.names, fitting)
        origin = {"toolkit": toolkit, "checkpoint": self.checkpoint.name, **facts}
        cutting = {"chunk_size": self.chunk_size} if self.chunk_size else {}
        write_config(directory, settings, frontend, imported=origin, content=content, **cutting)
        described = f"{settings.encoder} on {frontend.describe()}, from {self.checkpoint}"
        if self.backend:
            replace(self.backend, model=ModelDescription(out).identity()).save(out / "backend")
            described += f"; its back end is {self.backend.describe()}"
        if left := [name for name, ours in self.names.items() if ours is None]:
            described += f"; left out {first_few(left)}"
        return described
