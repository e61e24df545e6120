"""Speaker classification, as a task for the trainer."""

import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from subtools.audio.effects import speed_prefix
from subtools.egs.chunk_examples import ChunkExamples, ShardChunks
from subtools.egs.loader import Batch, Loader
from subtools.egs.shards import ShardList
from subtools.egs.streaming import ShardSource
from subtools.egs.table import EgsDir, EgsTable
from subtools.errors import DataError, SubtoolsError, counted, first_few
from subtools.features.frontend import kind_of
from subtools.features.sources import NetworkInput
from subtools.inference.embedder import finite
from subtools.inference.torch_runner import TorchEmbedder
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.trials import read_trials
from subtools.metrics.roc import Roc
from subtools.nnet.audio_chain import TorchChain
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.encoders import build_network
from subtools.nnet.frontend import TWINS
from subtools.nnet.layers import SemiOrthogonal
from subtools.nnet.losses import build_loss, class_axes
from subtools.nnet.pretrained import WithPretrained
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.model.inputs import stored_frontend
from subtools.tasks.speaker.training.batch_augmentation import mixup, through_channels
from subtools.tasks.speaker.training.distillation import TeacherTargets
from subtools.training.group import Group
from subtools.training.schedules import restart_cycle
from subtools.training.task import Progress, Task

log = logging.getLogger(__name__)


class SpeakerTask(Task):
    """An encoder with a classifier over the speakers of some egs, their loaders, and the schedules of the loss."""

    model: EmbeddingNet
    _has_started = False

    def __init__(self, egs: EgsDir, experiment: Experiment, device: torch.device, group: Group | None = None) -> None:
        self._experiment, self.group, self.max_bad = experiment, group or Group(), experiment.max_bad
        self.skips_weights = bool(
            experiment.model.blueprint or experiment.loss.blueprint or experiment.model.pretrained
        )
        seed, loader, augment = experiment.seed, experiment.loader, experiment.augment

        on_device = _computes_on_device(egs, experiment, device)
        compute = TorchChain(egs.frontend, device) if on_device else None

        def loader_of(part: EgsTable | ShardList, *, training: bool) -> Loader:
            changes, moved = augment if training else None, training and loader.random_offset
            draw_only = on_device and part.is_wav
            source = (
                ShardSource(part, ShardChunks(egs, changes, draw_only=draw_only), loader.shuffle_buffer)
                if isinstance(part, ShardList)
                else ChunkExamples(egs, part, seed, changes, random_offset=moved, draw_only=draw_only)
            )
            rest = compute if draw_only else None
            return Loader(source, loader, seed, device, training=training, place=self.group.place, compute=rest)

        self.train_loader = loader_of(egs.train, training=True)
        self.valid_loader = loader_of(egs.valid, training=False) if egs.valid else None
        speakers = egs.class_names()
        self.classes = [speed_prefix(speed) + name for speed in augment.class_speeds for name in speakers]
        self.model = build_network(egs.feat_dim, experiment.model)
        self.embd_dim = experiment.model.embd_dim
        self.classifier = build_loss(self.embd_dim, len(self.classes), experiment.loss)
        self.model.add_module("loss", self.classifier)
        if experiment.transfer.freeze_encoder:
            if not list(self.classifier.parameters()):
                raise SubtoolsError("transfer.freeze_encoder leaves nothing to train, as the loss has no parameters")
            self.model.requires_grad_(False)
            self.classifier.requires_grad_(True)
        self.model.to(device)
        self._embed: Callable[[Tensor], Tensor] = torch.compile(self.model) if experiment.train.compile else self.model
        self._input_dropout, self._frame_seconds = experiment.model.aug_dropout, egs.frontend.frame_seconds
        self._constrained = [part for part in self.model.modules() if isinstance(part, SemiOrthogonal)]
        self._teacher = TeacherTargets(egs, augment.class_speeds, self.embd_dim) if experiment.egs.teacher else None
        self.metrics = ("acc", "teacher_loss") if self._teacher else ("acc",)
        self._dev = DevTrials(egs, experiment) if experiment.dev.data else None
        self.evaluations = ("dev_eer",) if self._dev else ()

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        features, labels = batch.tensors["features"], batch.tensors["labels"]
        parts: list[tuple[float, Tensor | slice]] = [(1.0, slice(None))]
        augment, training = self._experiment.augment, self.classifier.training  # a frozen encoder's mode is eval
        if training and augment.channel:
            with torch.autocast(features.device.type, enabled=False):  # powers overflow fp16
                features = through_channels(features, augment.channel, self._frame_seconds)
        if training and augment.mixup:
            features, parts = mixup(features, augment.mixup_alpha)
        # Compiled code is for the one shape of training; others would each cost a compilation.
        embeddings = (
            self._embed(F.dropout(features, self._input_dropout)) if self.model.training else self.model(features)
        )
        loss = accuracy = features.new_zeros(())
        for share, rows in parts:
            own_loss, logits = self.classifier(embeddings, labels[rows])
            loss = loss + share * own_loss
            accuracy = accuracy + 100 * share * (logits.argmax(1) == labels[rows]).float().mean()
        if not self._teacher:
            return loss, {"acc": accuracy}
        targets = self._teacher(batch.keys, labels)
        cosines = torch.stack([share * F.cosine_similarity(embeddings.float(), targets[rows]) for share, rows in parts])
        teacher_loss = self._experiment.loss.teacher_weight * (1 - cosines.sum(0).mean())
        return loss + teacher_loss, {"acc": accuracy, "teacher_loss": teacher_loss}

    def start_step(self, progress: Progress) -> None:
        if not (self._has_started and self.classifier.training):  # which validation turns off
            self._set_modes()
        if isinstance(self.model, WithPretrained):
            self.model.start_epoch(progress.epoch)
        for layer in self._constrained:
            layer.constrain(progress.position)
        steps, classifier = self._experiment.step_params, self.classifier
        if not steps.use_step:
            return
        if steps.m and steps.m_epochs:
            classifier.strength = float(np.interp(progress.position / progress.steps_per_epoch, steps.m_epochs, (0, 1)))
        elif steps.m:
            annealed = steps.lambda_b * (1 + steps.gamma * progress.position) ** -steps.alpha
            classifier.strength = 1 / (1 + max(steps.lambda_0, annealed))
        if steps.s:
            classifier.scale = steps.s_tuple[steps.s_list[min(progress.epoch, len(steps.s_list) - 1)]]
        if steps.t:
            classifier.temperature = self._through_cycle(steps.t_tuple, progress)
        if steps.p:
            self._input_dropout = self._through_cycle(steps.p_tuple, progress)

    def class_axes(self) -> dict[str, int]:
        """The classifier's tensors that have a part for each class, with the axis along which those lie."""
        return class_axes(self.embd_dim, len(self.classes), self._experiment.loss)

    def _set_modes(self) -> None:
        transfer, self._has_started = self._experiment.transfer, True
        self.model.train(not transfer.freeze_encoder)  # a frozen encoder's batch norm must not learn either
        self.classifier.train()
        for part in self.model.modules():
            if transfer.freeze_norms and getattr(part, "track_running_stats", False):
                part.eval()

    def ramps(self, steps_per_epoch: int) -> dict[str, tuple[float, float]]:
        steps = self._experiment.step_params
        if not (steps.use_step and steps.m and self.classifier.has_margin):
            return {}
        if steps.m_epochs:
            return {"the margin grows": steps.m_epochs}
        settled = max(steps.lambda_0, 0.1)  # lambda only nears 0
        if steps.lambda_b <= settled or not steps.gamma or steps.alpha < 0.1:
            return {}
        last = ((steps.lambda_b / settled) ** (1 / steps.alpha) - 1) / steps.gamma
        return {"the margin grows": (0, last / steps_per_epoch)}

    def _through_cycle(self, ends: tuple[float, float], progress: Progress) -> float:
        """A value that moves evenly from the first to the last step of each restart cycle."""
        scheduler = self._experiment.scheduler
        default = (scheduler.warmR.T_max, scheduler.warmR.T_mult) if scheduler.name == "warmR" else (progress.epochs, 1)
        _, start, length = restart_cycle(progress.epoch, *(self._experiment.step_params.T or default))
        share = (progress.position - start * progress.steps_per_epoch) / max(length * progress.steps_per_epoch - 1, 1)
        return ends[0] + (ends[1] - ends[0]) * share

    def evaluate(self) -> dict[str, float]:
        return {"dev_eer": self._dev.eer(self.model, self.group)} if self._dev else {}


def _computes_on_device(egs: EgsDir, experiment: Experiment, device: torch.device) -> bool:
    if not egs.train.is_wav:
        return False
    wanted, lacking = experiment.loader.on_device, None
    if type(egs.frontend.options) not in TWINS:
        lacking = f"the front end {kind_of(egs.frontend.options)}"
    elif experiment.augment.telephone_prob:
        lacking = "augment.telephone_prob"
    if wanted and lacking:
        raise SubtoolsError(f"loader.on_device needs every step in torch, and {lacking} has none; set it to null")
    return device.type != "cpu" and not lacking if wanted is None else wanted


class DevTrials:
    """The EER of cosine scores on development trials. Their features are read anew each time, to save memory."""

    def __init__(self, egs: EgsDir, experiment: Experiment) -> None:
        data = DataDir(Path(experiment.dev.data or ""))
        path = Path(experiment.dev.trials or data.path / "trials")
        self._trials, self._settings = read_trials(path), experiment.model
        if self._trials.values is None or len(np.unique(self._trials.values)) < 2:
            raise SubtoolsError(f"{path} must have both target and non-target trials")
        if unknown := sorted(set(self._trials.ids) - set(data.utterances)):
            raise SubtoolsError(
                f"{path} names {counted(len(unknown), 'utterance')} that {data.path} lacks: {first_few(unknown)}"
            )
        source = "audio" if egs.train.is_wav and data.has("wav.scp") else "auto"
        self._input = NetworkInput(
            data, egs.frontend, stored_frontend(data, egs.frontend, egs.feat_dim, source), Counter()
        )
        self._bad: set[str] = set()

    def eer(self, network: EmbeddingNet, group: Group) -> float:
        vectors, bad, embed = {}, {}, TorchEmbedder(network, self._settings.extracted_embedding)
        embed.max_piece = self._settings.max_chunk
        for at, key in list(enumerate(self._trials.ids))[group.rank :: group.size]:
            try:
                vectors[at] = finite(embed([self._input(key)])[0])
            except DataError as error:
                bad[key] = str(error)
        for key, reason in (pair for part in group.gather(bad) for pair in part.items()):
            if key not in self._bad:
                log.warning("the development trials go without %s: %s", key, reason)
            self._bad.add(key)
        vectors = dict(sorted(pair for part in group.gather(vectors) for pair in part.items()))
        known = np.isin(np.arange(len(self._trials.ids)), list(vectors))
        trials = self._trials.subset(known[self._trials.enroll] & known[self._trials.test])
        if trials.values is None or len(np.unique(trials.values)) < 2:
            return float("nan")
        matrix = np.stack(list(vectors.values()))
        matrix = matrix - matrix.mean(0)
        matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
        row = np.cumsum(known) - 1
        return Roc(np.vecdot(matrix[row[trials.enroll]], matrix[row[trials.test]]), trials.values == 1).eer()
