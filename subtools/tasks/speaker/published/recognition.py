"""Importing a file that the catalogue may know by its hash, however it arrived."""

import logging
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from subtools.backend.backend import Backend
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.importers import import_model
from subtools.tasks.speaker.importers.source import Source
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.shipped import CALIBRATIONS
from subtools.tasks.speaker.published.cache import copy_model
from subtools.tasks.speaker.published.catalogue import Entry, catalogue, entry_of_file

log = logging.getLogger(__name__)


def import_known(source: Source, out: Path, name: str | None = None) -> tuple[str, Entry | None]:
    """Make the model directory `out`. Returns a line that describes it, and its entry in the catalogue, if any.

    `name` says which published model it is, for the entries that have no hash. A refusal leaves nothing behind.
    """
    with TemporaryDirectory() as scratch, source.unpacked() as source:
        facts, model = {}, Path(scratch, "model")
        if entry := _entry_of(source, name):
            log.info("this is the published model %s, of %s", entry.name, entry.toolkit)
            source = replace(source, toolkit=entry.toolkit, known_config=entry.config if entry.sha256 else None)
            facts = {"name": entry.name, "licence": entry.licence_text}
        described = f"{out}: {import_model(source, model, facts)}"
        if calibration := _add_calibration(model):
            described += f"; it comes with the calibration of {calibration}"
        copy_model(model, out)
    return described, entry


def _entry_of(source: Source, name: str | None) -> Entry | None:
    entry = entry_of_file(source.weights) if len(source.candidates) == 1 else None
    if claimed := catalogue().get(name or ""):
        if claimed is not entry and (claimed.sha256 or entry):
            raise SubtoolsError(f"{source.weights} is not the published file of {name}: its SHA-256 differs")
        entry = claimed
    if entry and (source.frontend or source.epoch):
        raise SubtoolsError(f"{source.path} is the published model {entry.name}, which takes no --config or --epoch")
    return entry


def _add_calibration(model: Path) -> str | None:
    """Give a model the calibration that subtools has for its weights, if there is one. Returns that one's name."""
    identity = ModelDescription(model).identity()
    for folder in filter(Path.is_dir, CALIBRATIONS.iterdir()):
        if (backend := Backend.load(folder)).model == identity and not (model / "backend").exists():
            backend.save(model / "backend")
            return folder.name
    return None
