"""The targets of distillation: for each example, a teacher's x-vector of its utterance at its speed."""

import numpy as np
import torch
from torch import Tensor

from subtools.audio.effects import speed_prefix
from subtools.backend.transforms import unit_length
from subtools.backend.vectors import read_vectors
from subtools.egs.shards import ShardList, sample_key
from subtools.egs.table import EgsDir
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.data.teacher import teacher_folders


class TeacherTargets:
    """Gives [batch, dim] for a batch's ids and labels. What the teacher could not embed is 0, which teaches nothing."""

    def __init__(self, egs: EgsDir, speeds: list[float], dim: int) -> None:
        found = [read_vectors(str(folder)) for folder in teacher_folders(egs.path, speeds)]
        if (size := found[0].matrix.shape[1]) != dim:
            raise SubtoolsError(f"the teacher of {egs.path} gave {size} numbers, so set model.embd_dim={size}")
        self._speakers, self._name = egs.num_targets, sample_key if isinstance(egs.train, ShardList) else str
        self._rows = {self._name(key): row for row, key in enumerate(found[0].keys)}
        # The network's last norm centres its embeddings, so it could not follow the teacher's mean.
        mean = np.mean([unit_length(vectors.matrix).mean(0) for vectors in found], 0)
        self._table = np.zeros((len(self._rows) + 1, len(speeds), dim), np.float16)
        for column, (speed, vectors) in enumerate(zip(speeds, found, strict=True)):
            rows = [self._rows.get(self._name(key.removeprefix(speed_prefix(speed))), -1) for key in vectors.keys]
            self._table[rows, column] = unit_length(vectors.matrix) - mean
        self._table[-1] = 0

    def __call__(self, keys: list[str], labels: Tensor) -> Tensor:
        rows = [self._rows.get(key.rpartition("-")[0], -1) for key in keys]  # an example is <utterance>-<number>
        # The speed is picked on the device, as reading the labels would wait for it.
        at_all_speeds = torch.from_numpy(self._table[rows]).to(labels.device, non_blocking=True)
        return at_all_speeds.take_along_dim((labels // self._speakers)[:, None, None], 1)[:, 0].float()
