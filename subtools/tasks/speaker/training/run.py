"""What stage 3 does for speakers that it does not for every task."""

import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from subtools.corpora.layouts import sound_clips
from subtools.egs.chunk_examples import ChunkExamples
from subtools.egs.table import EgsDir, EgsTable
from subtools.errors import DataError
from subtools.files import digest, file_digest
from subtools.kaldi.tables import write_rows
from subtools.models.directory import ModelDir
from subtools.nnet.pretrained import WithPretrained
from subtools.nnet.trust import remember_as_own
from subtools.tasks.speaker.data.teacher import teacher_identity
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.model.description import BLUEPRINT
from subtools.tasks.speaker.training.finetuning import transfer_weights
from subtools.tasks.speaker.training.task import SpeakerTask
from subtools.training.group import Group
from subtools.training.runs import Run
from subtools.training.task import Task

_LOSS_BLUEPRINT = "loss_blueprint.py"
_SAMPLES = 32  # examples whose content is looked at


class TaskRun(Run):
    """A speaker experiment with its egs, as `training.runs.train` takes it."""

    experiment: Experiment

    def __init__(self, egs: Path, experiment: Experiment) -> None:
        super().__init__(egs, experiment)
        self._egs = EgsDir(egs)
        self.suits_bfloat16 = not (experiment.model.blueprint or experiment.model.pretrained)

    def task(self, device: torch.device, group: Group) -> SpeakerTask:
        return SpeakerTask(self._egs, self.experiment, device, group)

    def identity(self) -> dict[str, Any]:
        egs, experiment = self._egs, self.experiment
        inputs = {"the egs": egs.fingerprint()}
        for name, paths in experiment.training_inputs().items():
            if name.startswith("augment."):
                clips = [(os.path.basename(clip.location), clip.start) for path in paths for clip in sound_clips(path)]
                inputs[f"the sounds of {name}"] = digest(clips)
            elif name != "egs.teacher" and all(path.exists() for path in paths):
                inputs[f"the content of {name}"] = digest([file_digest(path) for path in paths])
        if experiment.egs.teacher:  # by the egs' record, so that the teacher itself may have gone
            inputs["the teacher"] = teacher_identity(egs.path, experiment.augment.class_speeds)
        return {"settings": experiment.training_settings(), "inputs": inputs, "levels": self._levels()}

    def _levels(self) -> list[float | None]:
        """The mean size of some examples' features, which tells other data under the same ids. None is unreadable."""
        if not isinstance(self._egs.train, EgsTable):
            return []
        examples = ChunkExamples(self._egs, self._egs.train, 0)
        levels: list[float | None] = []
        for row in np.linspace(0, len(examples) - 1, _SAMPLES).astype(int)[:, None]:
            try:
                _, arrays = examples.batch(row, 0)
                levels.append(float(np.nan_to_num(np.abs(arrays["features"]).mean())))
            except DataError:  # the loader deals with it
                levels.append(None)
        return levels

    def check_same(self, directory: ModelDir, then: dict[str, Any], now: dict[str, Any]) -> None:
        pairs = [pair for pair in zip(then["levels"], now["levels"], strict=False) if None not in pair]
        # Features may differ by another processor's rounding.
        same = len(then["levels"]) == len(now["levels"]) and all(np.isclose(a, b, rtol=1e-4) for a, b in pairs)
        then = then | {"inputs": then["inputs"] | {"the content of the egs": True}}
        now = now | {"inputs": now["inputs"] | {"the content of the egs": same}}
        super().check_same(directory, then, now)

    def transfer(self, task: Task, listing: Path) -> None:
        assert isinstance(task, SpeakerTask)
        if self.experiment.transfer.exist_model:
            transfer_weights(task, self.experiment.transfer, self._egs.frontend, listing)
        elif isinstance(task.model, WithPretrained):
            task.model.fetch_weights()

    def describe(self, task: Task, directory: ModelDir) -> dict[str, Any]:
        assert isinstance(task, SpeakerTask)
        self._egs.frontend.save(directory.config)
        write_rows(directory.config / "classes", ((name, label) for label, name in enumerate(task.classes)))
        blueprints = {BLUEPRINT: self.experiment.model.blueprint, _LOSS_BLUEPRINT: self.experiment.loss.blueprint}
        for name, blueprint in blueprints.items():
            copy = directory.config / name
            if blueprint and not (copy.exists() and copy.samefile(blueprint)):
                shutil.copyfile(blueprint, copy)
        if self.experiment.model.blueprint:
            remember_as_own(directory.config / BLUEPRINT)
        design = {"pretrained": task.model.design} if isinstance(task.model, WithPretrained) else {}
        return {"feat_dim": self._egs.feat_dim, **design}

    def summary(self, task: Task) -> str:
        assert isinstance(task, SpeakerTask)
        whole, head = (sum(weight.numel() for weight in part.parameters()) for part in (task.model, task.classifier))
        facts = f"{whole - head:,} parameters and {len(task.classes):,} classes; {len(self._egs.train):,} examples"
        return f"{self.experiment.model.encoder} with {facts}"
