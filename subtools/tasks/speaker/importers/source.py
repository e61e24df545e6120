"""The file or folder to import, and which of its files holds the weights."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from subtools.errors import SubtoolsError, first_few
from subtools.features.frontend import Frontend
from subtools.tasks.speaker.importers.configs import read_config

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
)
_EPOCH = re.compile(r"(?:model_)?(\d+)\.(?:pt|params)")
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
class Source:
    """What the user gave to `import-model`. An importer reads its `tensors`, and finds its other files with `near`."""

    path: Path
    toolkit: str = "auto"
    frontend: Frontend | None = None  # from --config, for a toolkit that does not record its features
    epoch: str | None = None
    known_config: Mapping[str, Any] | None = None  # from the catalogue, in place of the toolkit's own file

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
        from subtools.tasks.speaker.importers.checkpoints import load_checkpoint

        return load_checkpoint(self.weights)

    @cached_property
    def tensors(self) -> "Weights":
        from subtools.tasks.speaker.importers.checkpoints import tensors_in

        return tensors_in(self.checkpoint, self.weights)

    def near(self, *names: str, levels: int = 0) -> Path | None:
        """The first of the files `names` that lies beside the weights, or up to `levels` folders above them."""
        folders = [self.weights.parent, *self.weights.absolute().parents[1 : levels + 1]]
        return next((folder / name for folder in folders for name in names if (folder / name).is_file()), None)

    def read_config(self, path: Path | None) -> Mapping[str, Any]:
        """The settings in a file, unless the catalogue knows them. Empty without either."""
        if self.known_config is not None:
            return self.known_config
        return read_config(path) if path else {}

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
