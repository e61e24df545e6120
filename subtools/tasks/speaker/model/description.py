"""What a model directory says of its model, read without torch."""

from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError
from subtools.features.frontend import Frontend
from subtools.files import digest, file_digest
from subtools.files.records import read_json
from subtools.kaldi.datadir import FRONTEND
from subtools.models.stored import StoredModel
from subtools.nnet.settings import ModelSettings
from subtools.settings import read_yaml, validated

BLUEPRINT = "blueprint.py"
GRAPH = "model.onnx"
_MANY_CLASSES = 3000  # each speed of a speaker is a class
_EXPORT_KEYS = {"model", "precision", "digest"}


class ModelDescription(StoredModel):
    """A speaker model, whether trained, imported or exported: its `frontend`, its `settings` and its identity."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        directory, manifest = self.directory, self.manifest
        directory.check_task("speaker")
        if not isinstance(manifest.get("feat_dim"), int):
            raise SubtoolsError(f"{path} is damaged: its config/model.json has no feat_dim")
        self.feat_dim: int = manifest["feat_dim"]
        self.export: dict[str, Any] | None = manifest.get("export")
        if self.export is not None and not (isinstance(self.export, dict) and self.export.keys() >= _EXPORT_KEYS):
            raise SubtoolsError(f"{path} is damaged: its config/model.json lacks facts of the export")
        for file in (directory.experiment, directory.config / FRONTEND):
            if not file.is_file():
                raise SubtoolsError(f"{path} is damaged: {file} is missing; restore it from a copy")
        self.frontend = Frontend.load(directory.config)
        tree = read_yaml(directory.experiment).get("model")
        if not isinstance(tree, dict):
            raise SubtoolsError(f"{directory.experiment} is damaged: it has no section `model`")
        if tree.get("blueprint"):  # the copy, wherever the directory has moved
            tree["blueprint"] = str(directory.config / BLUEPRINT)
        if isinstance(tree.get("pretrained"), dict) and "pretrained" in manifest:  # so that it opens without the hub
            tree["pretrained"]["design"] = manifest["pretrained"]
        self.settings = validated(ModelSettings, tree, str(directory.experiment))

    def params(self, epoch: str = "final") -> Path:
        if self.export:
            raise SubtoolsError(f"{self.directory.path} is exported, and has no torch weights; use its original")
        return super().params(epoch)

    def graph(self) -> Path:
        assert self.export
        path = self.directory.path / GRAPH
        if not path.is_file() or file_digest(path) != self.export["digest"]:
            raise SubtoolsError(f"{path} is missing or damaged; restore it from a copy, or export again")
        return path

    def identity(self, epoch: str = "final", position: str | None = None) -> str:
        """A digest of the weights, the front end and the position, to which back ends and speaker stores are tied.

        An export has its original's identity. A damaged file is refused.
        """
        position = position or self.position(None)
        if not self.export:
            # The record as it was saved: options that a later release adds must not change it.
            frontend = read_json(self.directory.config / FRONTEND)
            return f"{digest([self.weights_digest(epoch), frontend])}:{position}"
        if epoch != "final" or position != self.position(None):
            raise SubtoolsError(f"{self.directory.path} is exported; for another epoch or position, export again")
        self.graph()
        return self.export["model"]

    @property
    def knows_many_voices(self) -> bool:
        """Whether it was imported, tuned from another model, or trained on thousands of speakers.

        One that was trained on fewer tells a speaker's own words apart nearly as well as two speakers.
        """
        classes = self.directory.config / "classes"
        transfer = self.manifest.get("run", {}).get("settings", {}).get("transfer", {})
        if "imported" in self.manifest or transfer.get("exist_model") or (self.export or {}).get("many_voices"):
            return True
        return classes.is_file() and classes.read_bytes().count(b"\n") >= _MANY_CLASSES

    def unfinished(self) -> bool:
        """Whether training has gone on since final.params was written."""
        wanted = read_yaml(self.directory.experiment).get("train", {}).get("epochs")
        return self.directory.latest_state.exists() and max(self.directory.epochs(), default=wanted) != wanted

    def position(self, position: str | None) -> str:
        try:
            self.settings.check_position(position or "near")
        except ValueError as error:
            raise SubtoolsError(str(error)) from None
        if self.export and not position:
            return str(self.export["model"]).partition(":")[2]
        return position or self.settings.extracted_embedding
