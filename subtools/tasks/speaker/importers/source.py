"""A speaker model to import, with what its files do not tell."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from subtools.features.frontend import Frontend
from subtools.models.foreign.configs import read_config
from subtools.models.foreign.files import ModelFiles


@dataclass
class Source(ModelFiles):
    """What the user gave to `import-model`. An importer reads its `tensors`, and finds its other files with `near`."""

    frontend: Frontend | None = None  # from --config, for a toolkit that does not record its features
    epoch: str | None = None
    known_config: Mapping[str, Any] | None = None  # from the catalogue, in place of the toolkit's own file

    def read_config(self, path: Path | None) -> Mapping[str, Any]:
        """The settings in a file, unless the catalogue knows them. Empty without either."""
        if self.known_config is not None:
            return self.known_config
        return read_config(path) if path else {}
