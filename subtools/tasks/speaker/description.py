"""What a model directory says of its model, read without torch."""

from pathlib import Path

from subtools.errors import SubtoolsError, examples
from subtools.features.frontend import Frontend
from subtools.nnet.settings import ModelSettings
from subtools.settings import read_yaml, validated
from subtools.training.modeldir import ModelDir

BLUEPRINT = "blueprint.py"


class ModelDescription:
    def __init__(self, path: Path) -> None:
        self.directory = directory = ModelDir(path)
        manifest = directory.manifest()
        if manifest.get("task") != "speaker" or not isinstance(manifest.get("feat_dim"), int):
            raise SubtoolsError(f"{path} is damaged, or is not a speaker model: see its config/model.json")
        self.feat_dim: int = manifest["feat_dim"]
        self.frontend = Frontend.load(directory.config)
        tree = read_yaml(directory.experiment).get("model")
        if not isinstance(tree, dict):
            raise SubtoolsError(f"{directory.experiment} is damaged: it has no section `model`")
        if tree.get("blueprint"):  # the copy, wherever the directory has moved
            tree["blueprint"] = str(directory.config / BLUEPRINT)
        self.settings = validated(ModelSettings, tree, str(directory.experiment))

    def params(self, epoch: str = "final") -> Path:
        """The weights of an epoch such as `3` or `3.800`, or of `final`."""
        path = self.directory.params(epoch)
        if not path.is_file():
            known = examples(self.directory.epochs()[::-1], 6)
            remedy = f"choose one of the epochs {known} with --epoch, or train on" if known else "train it first"
            raise SubtoolsError(f"{path} does not exist; {remedy}")
        return path

    def unfinished(self) -> bool:
        """Whether training has gone on since final.params was written."""
        wanted = read_yaml(self.directory.experiment).get("train", {}).get("epochs")
        return self.directory.latest_state.exists() and max(self.directory.epochs(), default=wanted) != wanted

    def position(self, position: str | None) -> str:
        try:
            self.settings.check_position(position or "near")
        except ValueError as error:
            raise SubtoolsError(str(error)) from None
        return position or self.settings.extracted_embedding
