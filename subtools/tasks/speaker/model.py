"""A trained speaker model, loaded from its directory."""

from pathlib import Path

import numpy as np
import torch

from subtools.errors import DataError, SubtoolsError
from subtools.kaldi.matrices import Array
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.encoders import build_network
from subtools.nnet.trust import require_trust
from subtools.tasks.speaker.description import ModelDescription
from subtools.training import weights

HEAD = "loss."  # the names of the classifier's tensors start so
MAX_PIECE = 10000  # frames


def load_network(model: ModelDescription, params: Path, *, trust_blueprint: bool = False) -> EmbeddingNet:
    """The network without its classifier, in eval mode. Every other tensor must be there and fit."""
    if model.settings.blueprint:
        require_trust(Path(model.settings.blueprint), trust_blueprint)
    network = build_network(model.feat_dim, model.settings)
    found = {name: value for name, value in weights.load_weights(params).items() if not name.startswith(HEAD)}
    weights.load_into(network, found, params)
    if not all(value.isfinite().all() for value in found.values()):
        raise SubtoolsError(f"{params} has NaN or infinite weights; use an earlier epoch")
    return network.eval()


@torch.no_grad()
def embed(network: EmbeddingNet, features: Array, position: str) -> Array:
    """One utterance's embedding. A long one is cut into equal pieces, whose embeddings are averaged by length."""
    device = next(network.parameters()).device
    count = -(-len(features) // MAX_PIECE)
    pieces = np.split(features, np.arange(1, count) * (len(features) // count))
    total = sum(
        len(piece) * network(torch.tensor(piece, device=device)[None], position)[0].double() for piece in pieces
    )
    vector = (torch.as_tensor(total) / len(features)).float().cpu().numpy()
    if not np.isfinite(vector).all():
        raise DataError("its embedding is not finite")
    return vector
