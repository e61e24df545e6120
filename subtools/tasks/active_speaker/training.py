"""Active speaker detection as a task for the trainer."""

from itertools import product
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from subtools.egs.loader import Batch
from subtools.errors import SubtoolsError
from subtools.models import weights
from subtools.tasks.active_speaker.examples import Windows
from subtools.tasks.active_speaker.experiment import Experiment
from subtools.tasks.active_speaker.model import VGGISH_CONVS, LoCoNet, speaking_probability
from subtools.tasks.active_speaker.scoring import average_precision
from subtools.training.group import Group
from subtools.training.runs import Run
from subtools.training.task import Task


class DetectionTask(Task):
    """What the trainer needs for active speakers: each head's cross-entropy over the faces that are in the picture."""

    metrics = ("joint_loss", "audio_loss", "video_loss", "acc")
    model: LoCoNet

    def __init__(self, egs: Path, experiment: Experiment, device: torch.device, group: Group) -> None:
        self.open_loaders(lambda part: Windows(egs, part, experiment), egs, experiment, device, group)
        self.evaluations = ("dev_map",) if self.valid_loader else ()
        self.model, self._single_weight = LoCoNet(experiment.model).to(device), experiment.model.single_weight
        self._run = torch.compile(self.model, dynamic=True) if experiment.train.compile else self.model

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        labels, masks = batch.tensors["labels"], batch.tensors["masks"]
        logits, shares = self._run(batch.tensors["audio"], batch.tensors["faces"], masks), masks / masks.sum()
        losses = F.cross_entropy(logits.movedim(4, 1), labels.expand(len(logits), -1, -1, -1), reduction="none")
        joint, audio, video, *alone = (losses * shares).sum((1, 2, 3))
        probes = sum(alone, torch.zeros_like(joint))  # they get gradients, but add nothing to the loss's value
        loss = joint + self._single_weight * (audio + video) + (probes - probes.detach())
        accuracy = 100 * ((logits[0].argmax(3) == labels) * shares).sum()
        return loss, {"joint_loss": joint, "audio_loss": audio, "video_loss": video, "acc": accuracy}

    def evaluate(self) -> dict[str, float]:
        if not self.valid_loader:
            return {}
        scores, labels = [], []
        for batch in self.valid_loader.batches():
            tensors, present = batch.tensors, batch.tensors["masks"][:, 0]
            joint, *_ = self.model(tensors["audio"], tensors["faces"], tensors["masks"])
            scores += speaking_probability(joint)[present].tolist()
            labels += tensors["labels"][:, 0][present].tolist()
        all_scores, all_labels = np.concatenate(self.group.gather(scores)), np.concatenate(self.group.gather(labels))
        return {"dev_map": average_precision(all_scores, all_labels == 1)}


class TaskRun(Run):
    """Stage 3 of the active-speaker recipe. It starts the audio encoder from model.vggish, if that is set."""

    experiment: Experiment

    def task(self, device: torch.device, group: Group) -> Task:
        return DetectionTask(self.path, self.experiment, device, group)

    def load_pretrained(self, task: Task, listing: Path) -> None:
        if not self.experiment.model.vggish:
            return
        path = Path(self.experiment.model.vggish)
        found, source = weights.load_weights(path), {}
        for (ours, theirs), kind in product(enumerate(VGGISH_CONVS), ("weight", "bias")):
            name = f"features.{theirs}.{kind}"
            if name not in found:
                raise SubtoolsError(f"{path} is not VGGish: it has no {name}")
            source[f"{ours}.{kind}"] = found[name]
        self.copy_weights(source, task.model.get_submodule("audio.convs"), path, listing)
