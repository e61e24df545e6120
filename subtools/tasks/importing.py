"""`import-model` for every task: which task a model is of, and who imports it.

An importer of a task other than the speakers' is a module with two functions. `recognizes(files)` says whether the
tensors of some ModelFiles are of its toolkit. `write(files, directory)` fills a ModelDir, and returns a line about it.
"""

import importlib
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from subtools.errors import SubtoolsError
from subtools.files.atomic import new_directory
from subtools.models.directory import ModelDir
from subtools.system.installation import require
from subtools.tasks.speaker.importers import IMPORTERS
from subtools.tasks.speaker.importers.source import Source
from subtools.tasks.speaker.published.importing import import_or_copy

# Each toolkit's module in this package.
FURTHER_IMPORTERS = {"auxiliaryasr": "asr.auxiliary_asr", "loconet": "active_speaker.importing"}
TOOLKITS = (*IMPORTERS, *FURTHER_IMPORTERS)


def import_any(source: Source, out: Path, name: str | None = None) -> str:
    """Make the model directory `out`, and return a line that describes it. `name` is that of a published model."""
    with source.unpacked() as files:
        if not (toolkit := _further_toolkit(files)):
            return import_or_copy(files, out, name)
        if name or files.frontend or files.epoch:
            raise SubtoolsError(f"a model of {toolkit} takes no --as, --config or --epoch")
        with new_directory(out) as target, files.expecting(toolkit):
            return f"{out}: {_importer(toolkit).write(files, ModelDir(target))}"


def _importer(toolkit: str) -> ModuleType:
    require(f"importing a model of {toolkit}", "torch")
    return importlib.import_module(f"subtools.tasks.{FURTHER_IMPORTERS[toolkit]}")


def _further_toolkit(files: Source) -> str | None:
    if files.toolkit != "auto":
        return files.toolkit if files.toolkit in FURTHER_IMPORTERS else None
    # The speakers' importers read more kinds of file, and so they tell what is wrong with one.
    with suppress(SubtoolsError, OSError):
        if files.start.startswith((b"PK", b"\x80")):  # torch's two formats; an ONNX graph must not load torch
            return next((toolkit for toolkit in FURTHER_IMPORTERS if _importer(toolkit).recognizes(files)), None)
    return None
