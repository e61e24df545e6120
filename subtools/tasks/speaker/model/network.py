"""A speaker model's torch network, built from its settings and loaded with its weights."""

import re
from pathlib import Path

from subtools.models import weights
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.encoders import build_network
from subtools.nnet.trust import require_trust
from subtools.tasks.speaker.model.description import ModelDescription

HEAD = "loss."  # the names of the classifier's tensors start so


def load_network(model: ModelDescription, params: Path, *, trust_blueprint: bool = False) -> EmbeddingNet:
    """The network without its classifier, in eval mode. Every other tensor must be there and fit."""
    if model.settings.blueprint:
        require_trust(Path(model.settings.blueprint), trust_blueprint)
    return model.load(build_network(model.feat_dim, model.settings), params, leave_out=(HEAD,))


def count_parameters(model: ModelDescription, epoch: str) -> int:
    """Without the classifier. The weights must fit the settings, as far as that shows without running a blueprint."""
    if not model.settings.blueprint:
        return sum(weight.numel() for weight in load_network(model, model.params(epoch)).parameters())
    found = weights.load_weights(model.params(epoch))
    return sum(
        value.numel() for name, value in found.items() if not re.match(rf"{HEAD}|.*\.(running_|num_batches)", name)
    )
