"""A model directory's layout, and the rules for starting, resuming and restarting in one."""

import logging
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError, first_few
from subtools.files import absolute
from subtools.files.guard import numbered_directory
from subtools.files.records import read_json, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_NUMBERED = re.compile(r"(\d+)(\.\d+)?\.(params|pt)")


def check_whole(path: Path) -> None:
    """Refuse a damaged torch file. torch does not read its own checksums, so a flipped bit would pass as a weight."""
    with open(path, "rb") as stream:
        if stream.read(2) != b"PK":  # its old format has none
            return
        try:
            whole = zipfile.ZipFile(stream).testzip() is None
        except Exception:  # a damaged file fails in many ways
            whole = False
    if not whole:
        raise SubtoolsError(f"{path} is damaged or cut short; restore it from a copy")


class ModelDir:
    """The paths inside a model directory, and its manifest. Making one reads and writes nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config, self.log, self.states = path / "config", path / "log", path / "state"
        self.experiment = self.config / "experiment.yaml"
        self.final = path / "final.params"
        self.latest_state = self.states / "latest.pt"
        self._manifest = self.config / "model.json"

    def params(self, epoch: int | str) -> Path:
        return self.path / f"{epoch}.params"

    def state(self, epoch: int) -> Path:
        return self.states / f"{epoch}.pt"

    def epochs(self) -> list[int]:
        """The epochs whose weights are here."""
        return sorted(int(path.stem) for path in self.path.glob("*.params") if path.stem.isdecimal())

    def has_weights(self) -> bool:
        return any(self.path.glob("*.params"))

    def manifest(self) -> dict[str, Any]:
        if not self._manifest.is_file():
            what = "is not a model directory: it has no config/model.json" if self.path.exists() else "does not exist"
            raise SubtoolsError(
                f"{self.path} {what}. Give a name from `subtools list-models`, or a directory that `subtools train`, "
                "`import-model` or `export` has written"
            )
        return read_json(self._manifest, format_version=FORMAT_VERSION)

    def check_task(self, task: str) -> None:
        if (found := self.manifest().get("task")) != task:
            raise SubtoolsError(f"{self.path} is a model of the task {found}, not of {task}")

    def write_manifest(self, **facts: object) -> None:
        write_json(self._manifest, {"format_version": FORMAT_VERSION, **facts})

    def check_ours(self) -> None:
        """Refuse a directory of other things, before anything in it is written or moved."""
        if self._manifest.is_file() and "run" not in self.manifest():
            raise SubtoolsError(
                f"{self.path} was imported or exported. Fine-tune in a new directory, with transfer.exist_model"
            )
        if self.path.is_dir() and not self._manifest.is_file():
            names = sorted(path.name for path in self.path.iterdir() if not path.name.startswith("."))
            names += [f"config/{path.name}" for path in self.config.glob("[!.]*")]
            if others := [name for name in names if name not in ("config", "log")]:
                raise SubtoolsError(
                    f"{self.path} holds other files ({first_few(others)}); give a new directory for the model"
                )

    def move_aside(self) -> None:
        """Move everything into a directory beside this one. Its lock stays, and so does a link that leads here."""
        path = absolute(self.path)
        aside = numbered_directory(path.parent, f"{path.name}.old.")
        # The manifest goes last: a half-moved directory is still known as ours, and the next restart ends the move.
        for entry in sorted(path.iterdir(), key=lambda entry: entry.name == "config"):
            if entry.name != ".lock":
                shutil.move(entry, aside / entry.name)
        log.warning("starting afresh; the earlier model is now in %s", aside)

    def set_aside_after(self, epoch: int) -> None:
        """Move what was trained after `epoch` into a subdirectory, with a copy of the log."""
        later = [self.final, self.latest_state]
        for path in (*self.path.glob("*.params"), *self.states.glob("*.pt")):
            if (match := _NUMBERED.fullmatch(path.name)) and int(match[1]) > epoch:
                later.append(path)
        aside = numbered_directory(self.path, "superseded.")
        for path in filter(Path.exists, later):
            path.rename(aside / path.name)
        for path in filter(Path.exists, (self.log / "train.csv", self.experiment)):
            shutil.copy(path, aside)
        log.warning("going on from epoch %d; what came after it is now in %s", epoch, aside)
