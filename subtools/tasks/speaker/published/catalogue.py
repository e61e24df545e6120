"""The catalogue of published models, read from catalogue.yaml."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from subtools.files.fetching import checksum_of

HF = "hf:"  # starts the name of a repository on Hugging Face


@dataclass(frozen=True, kw_only=True)
class Release:
    """Published files that subtools can download."""

    name: str  # of their folder in the cache and on a mirror
    address: str  # the URL of their folder, or hf:owner/name[@revision]
    files: Sequence[str]  # the weights first
    licence: str
    sha256: str | None = None  # of the weights
    unconfirmed: Sequence[str] = ()  # the fields that are known only from third parties

    @property
    def licence_text(self) -> str:
        return f"{self.licence} (unconfirmed)" if "licence" in self.unconfirmed else self.licence


@dataclass(frozen=True, kw_only=True)
class Entry(Release):
    """A published speaker model: how to import it, and what its publisher says of it."""

    network: str
    toolkit: str  # its importer, which also decides the front end
    training_data: str
    parameters: float  # in millions
    megabytes: float | None = None  # of the download
    eer: float | None = None  # the publisher's, in percent, on VoxCeleb1-O and without score normalisation
    note: str = ""
    tested_with: str = "seeded"  # "real" if our tests have run the published file itself
    config: Mapping[str, Any] = field(default_factory=dict)  # what the importer needs of the toolkit's own settings


SEGMENTATION = Release(  # pyannote's, for diarization
    name="segmentation-3.0",
    address="hf:onnx-community/pyannote-segmentation-3.0@733a93b6473d019a773298e08cefa686894b1854",
    files=["onnx/model.onnx"],
    sha256="057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
    licence="MIT",
)


@cache
def catalogue() -> dict[str, Entry]:
    entries = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {name: Entry(name=name, **facts) for name, facts in entries.items()}


def entry_of_file(path: Path) -> Entry | None:
    """The entry that has this file's hash."""
    found = checksum_of(path)
    return next((entry for entry in catalogue().values() if entry.sha256 == found), None)
