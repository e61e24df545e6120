"""Importing a file that the catalogue may know by its hash, however it arrived."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from subtools.backend.backend import Backend
from subtools.errors import SubtoolsError
from subtools.files.atomic import new_directory
from subtools.files.fetching import unpack
from subtools.tasks.speaker.importers import import_model
from subtools.tasks.speaker.importers.source import Source
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.shipped import CALIBRATIONS
from subtools.tasks.speaker.published.catalogue import Entry, catalogue, entry_of_file

log = logging.getLogger(__name__)

_ARCHIVES = (".tar.gz", ".tgz", ".tar", ".zip")


def import_known(source: Source, out: Path, name: str | None = None) -> tuple[str, Entry | None]:
    """Make the model directory `out`. Returns a line that describes it, and its entry in the catalogue, if any.

    `name` says which published model it is, for the entries that have no hash.
    """
    with _unpacked(source) as source:
        entry = entry_of_file(source.weights) if len(source.candidates) == 1 else None
        if claimed := catalogue().get(name or ""):
            if claimed is not entry and (claimed.sha256 or entry):
                raise SubtoolsError(f"{source.weights} is not the published file of {name}: its SHA-256 differs")
            entry = claimed
        if entry is None:
            return _import_calibrated(source, out), None
        if source.frontend or source.epoch:
            raise SubtoolsError(
                f"{source.path} is the published model {entry.name}, which takes no --config or --epoch"
            )
        log.info("this is the published model %s, of %s", entry.name, entry.toolkit)
        known = replace(source, toolkit=entry.toolkit, known_config=entry.config if entry.sha256 else None)
        return _import_calibrated(known, out, {"name": entry.name, "licence": entry.licence_text}), entry


def _import_calibrated(source: Source, out: Path, facts: Mapping[str, str] | None = None) -> str:
    """Import a model, with the calibration that subtools has for these weights, whatever file they came in."""
    with new_directory(out) as target:
        described = import_model(source, target, facts).replace(str(target), str(out))
        identity = ModelDescription(target).identity()
        for folder in CALIBRATIONS.glob("*/"):
            if (backend := Backend.load(folder)).model == identity and not (target / "backend").exists():
                backend.save(target / "backend")
                described += f"; it comes with the calibration of {folder.name}"
    return described


@contextmanager
def _unpacked(source: Source) -> Iterator[Source]:
    if not (source.path.is_file() and source.path.name.lower().endswith(_ARCHIVES)):
        yield source
        return
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, source.path.name)  # so that messages name the archive
        folder.mkdir()
        unpack(source.path, folder)
        yield replace(source, path=folder)
