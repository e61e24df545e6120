"""A user's own encoder, from a Python file."""

from pathlib import Path

from torch import Tensor, nn

from subtools.nnet.blueprints import BlueprintFile
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.settings import ModelSettings

_CONTRACT = "(feat_dim, **blueprint_params), a torch module with the attribute output_dim"


class Blueprint(EmbeddingNet):
    """Runs `Encoder(feat_dim, **blueprint_params)` of a user's file, which gives frames of `output_dim` channels."""

    takes_padding = False

    def __init__(self, feat_dim: int, settings: ModelSettings) -> None:
        super().__init__()
        file = BlueprintFile(Path(settings.blueprint or ""), "Encoder", _CONTRACT)
        self.encoder: nn.Module = file.build(feat_dim, **settings.blueprint_params)
        with file.blamed():
            width = int(self.encoder.output_dim)
        self.finish(width, settings)

    def frames(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.encoder(features)
