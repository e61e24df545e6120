"""Building an experiment's network and running one chunk through it, long before stage 3 would."""

from pathlib import Path

import torch

from subtools.nnet.encoders import build_network
from subtools.nnet.losses import build_loss
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.training.finetuning import transfer_encoder
from subtools.training.safeguards.model_size import trainable_size
from subtools.training.updates import weight_groups

_CLASSES = 100  # the true number is not known yet


def dry_run(experiment: Experiment) -> None:
    """Raise what training would, for a network that does not suit its features, chunks, weights or optimiser."""
    frontend, settings = experiment.frontend(), experiment.model
    with trainable_size("make the model smaller"):
        network = build_network(frontend.dim, settings)
    if experiment.transfer.exist_model and Path(experiment.transfer.exist_model).exists():
        transfer_encoder(network, experiment.transfer, frontend)
    with torch.no_grad():
        network.eval()(torch.zeros(1, experiment.egs.chunk_size, frontend.dim))
    network.add_module("loss", build_loss(settings.embd_dim, _CLASSES, experiment.loss))
    weight_groups(network, experiment.optimizer.rate_factors)
