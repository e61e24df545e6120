"""The registry of encoders."""

from collections.abc import Callable

from subtools.nnet.blueprint import Blueprint
from subtools.nnet.ecapa import Ecapa
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.resnet import DEPTHS, ResNet
from subtools.nnet.settings import ModelSettings
from subtools.nnet.xvector import Xvector

ENCODERS: dict[str, Callable[[int, ModelSettings], EmbeddingNet]] = {
    "ecapa": Ecapa,
    "ecapa-paper": Ecapa,
    "xvector": Xvector,
    **dict.fromkeys(DEPTHS, ResNet),
    "blueprint": Blueprint,
}


def build_network(feat_dim: int, settings: ModelSettings) -> EmbeddingNet:
    return ENCODERS[settings.encoder](feat_dim, settings)
