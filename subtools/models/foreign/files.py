"""The file or folder to import, and which of its files holds the weights."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self

from subtools.errors import SubtoolsError, first_few
from subtools.files.fetching import unpack

if TYPE_CHECKING:
    from subtools.models.weights import Weights

# What publishers call their weights, the most telling names first.
_WEIGHT_FILES = (
    ("final.raw",),
    ("models/avg_model.pt",),
    ("avg_model.pt", "avg_model"),
    ("embedding_model.ckpt",),
    ("pytorch_model.bin",),
    ("model.safetensors",),
    ("final.params",),
    ("*.params",),
    ("final_model.pt",),
    ("*.pt", "*.pth", "*.ckpt", "*.bin"),
    ("*.onnx",),
    ("*.model",),
)
_EPOCH = re.compile(r"(?:model_|epoch_)?(\d+)\.(?:pt|pth|params|model)")
_ARCHIVES = (".tar.gz", ".tgz", ".tar", ".zip")
_DEPTH = 4  # as in 0007_voxceleb_v2_1a/exp/xvector_nnet_1a/final.raw


def weight_files(names: Iterable[PurePath]) -> list[PurePath]:
    """The files that could hold the weights. If there are several, the user must choose."""
    visible = sorted(name for name in names if not any(part.startswith(".") for part in name.parts))
    for patterns in _WEIGHT_FILES:
        if found := [name for name in visible if any(map(name.match, patterns))]:
            nearest = min(len(name.parts) for name in found)
            found = [name for name in found if len(name.parts) == nearest]
            epochs = {int(match[1]): name for name in found if (match := _EPOCH.fullmatch(name.name))}
            one_run = len(epochs) == len(found) and len({name.parent for name in found}) == 1
            return [epochs[max(epochs)]] if one_run else found
    return []


@dataclass
class ModelFiles:
    """Another toolkit's file, folder or archive. An importer reads its `tensors`, and finds the rest with `near`."""

    path: Path
    toolkit: str = "auto"

    @contextmanager
    def unpacked(self) -> Iterator[Self]:
        """The same model, in a temporary folder if it is an archive."""
        if not (self.path.is_file() and self.path.name.lower().endswith(_ARCHIVES)):
            yield self
            return
        with TemporaryDirectory() as scratch:
            folder = Path(scratch, self.path.name)  # so that messages name the archive
            folder.mkdir()
            with self.expecting("any toolkit"):
                unpack(self.path, folder)
            yield replace(self, path=folder)

    @cached_property
    def candidates(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        name = "*.onnx" if self.toolkit == "onnx" else "*"
        files = (path for depth in range(_DEPTH) for path in self.path.glob("*/" * depth + name) if path.is_file())
        return [self.path / name for name in weight_files(path.relative_to(self.path) for path in files)]

    @cached_property
    def weights(self) -> Path:
        """The one file of the weights."""
        if not self.path.exists():
            raise SubtoolsError(f"{self.path} does not exist")
        if not self.candidates:
            raise SubtoolsError(
                f"{self.path} has no file of weights, such as avg_model.pt, embedding_model.ckpt or final.raw. "
                "If it has another name, give the file in place of the folder"
            )
        if len(self.candidates) > 1:
            raise SubtoolsError(f"{self.path} holds several models ({first_few(self.candidates)}); give one of them")
        path = self.candidates[0]
        if _start(path).startswith(b"version https://git-lfs"):
            raise SubtoolsError(f"{path} is a pointer of Git LFS, not the file itself; fetch that with `git lfs pull`")
        return path

    @property
    def start(self) -> bytes:
        """The first bytes of the weights."""
        return _start(self.weights)

    @cached_property
    def checkpoint(self) -> dict[str, Any]:
        """All that a torch file holds."""
        from subtools.models.foreign.checkpoints import load_checkpoint

        return load_checkpoint(self.weights)

    @cached_property
    def tensors(self) -> "Weights":
        from subtools.models.foreign.checkpoints import tensors_in

        return tensors_in(self.checkpoint, self.weights)

    def near(self, *names: str, levels: int = 0) -> Path | None:
        """The first of the files `names` that lies beside the weights, or up to `levels` folders above them."""
        folders = [self.weights.parent, *self.weights.absolute().parents[1 : levels + 1]]
        return next((folder / name for folder in folders for name in names if (folder / name).is_file()), None)

    @contextmanager
    def expecting(self, toolkit: str) -> Iterator[None]:
        """Lets an importer index tensors and settings freely: whatever is absent or odd becomes a plain refusal."""
        refusal = f"{self.path} is not a whole model of {toolkit}"
        try:
            yield
        except (SubtoolsError, OSError):
            raise
        except KeyError as error:
            raise SubtoolsError(f"{refusal}: {error} is missing") from error
        except Exception as error:  # a damaged file fails in many ways
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise SubtoolsError(f"{refusal}: it is damaged, or has settings of another kind ({cause})") from error


def _start(path: Path) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(32)
