"""Opening a model directory of any task. Only `load` imports torch."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from subtools.errors import SubtoolsError, first_few
from subtools.files import file_digest
from subtools.models.directory import ModelDir, check_whole
from subtools.settings import Settings, read_yaml, validated

if TYPE_CHECKING:
    from torch import nn

E = TypeVar("E", bound=Settings)
N = TypeVar("N", bound="nn.Module")


class StoredModel:
    """A model directory, opened for use. An `epoch` is `final`, a number such as `3` or `3.800`, or an average's name.

    For example:
        model = StoredModel(Path("exp/model"))
        network = model.load(Network(model.experiment(Experiment).model), model.params("final"))
    """

    def __init__(self, path: Path) -> None:
        self.directory = ModelDir(path)
        self.manifest = self.directory.manifest()

    def experiment(self, kind: type[E]) -> E:
        """The settings that it was trained with. A model of another task is refused."""
        self.directory.check_task(vars(kind)["task"])
        return validated(kind, read_yaml(self.directory.experiment), str(self.directory.experiment))

    def params(self, epoch: str = "final") -> Path:
        """The file of an epoch's weights."""
        path = self.directory.params(epoch)
        if path.is_file():
            return path
        if known := first_few(self.directory.epochs()[::-1], 6):
            raise SubtoolsError(f"{path} does not exist; choose one of the epochs {known} with --epoch, or train on")
        raise SubtoolsError(f"{path} does not exist; train it first, or restore the file")

    def weights_digest(self, epoch: str) -> str:
        """A fingerprint of an epoch's weights. A damaged file is refused."""
        found, content = file_digest(self.params(epoch)), self.manifest.get("content")
        if content and content["file"] == found:
            return content["digest"]  # an import is known by its tensors, as the bytes differ between torch's versions
        check_whole(self.params(epoch))
        return found

    def load(self, network: N, params: Path, leave_out: tuple[str, ...] = ()) -> N:
        """The network with these weights, in eval mode. All must fit, but for those with a prefix in `leave_out`."""
        from subtools.models import weights

        found = {name: value for name, value in weights.load_weights(params).items() if not name.startswith(leave_out)}
        weights.load_into(network, found, params)
        if not all(value.isfinite().all() for value in found.values()):
            raise SubtoolsError(f"{params} has NaN or infinite weights; use an earlier epoch")
        return network.eval()
