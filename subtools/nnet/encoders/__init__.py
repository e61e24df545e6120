"""The encoders, a file each. Importing this package does not import torch; building a network does."""

from typing import TYPE_CHECKING

from subtools.nnet.encoders.registry import ENCODERS

if TYPE_CHECKING:
    from subtools.nnet.embedding import EmbeddingNet
    from subtools.nnet.settings import ModelSettings

__all__ = ["ENCODERS", "build_network"]


def build_network(feat_dim: int, settings: "ModelSettings") -> "EmbeddingNet":
    """A new network, with random weights, for features of `feat_dim` columns."""
    if settings.pretrained:
        from subtools.nnet.pretrained import WithPretrained

        return WithPretrained(settings, ENCODERS[settings.encoder])
    return ENCODERS[settings.encoder](feat_dim, settings)
