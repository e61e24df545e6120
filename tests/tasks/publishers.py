"""Checkpoints with seeded weights, saved as their publishers save them."""

import enum
import json
import os
import sys
import types
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import yaml

from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.runtime import open_embedder
from tests.support import missing, write_lines

HYPERPARAMS = """\
n_mels: 80
compute_features: !new:speechbrain.lobes.features.Fbank
    n_mels: !ref <n_mels>
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    norm_type: sentence
    std_norm: False
embedding_model: !new:speechbrain.lobes.models.ECAPA_TDNN.ECAPA_TDNN
    input_size: !ref <n_mels>
    kernel_sizes: [5, 3, 3, 3, 1]
    dilations: [1, 2, 3, 4, 1]
label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder
made: !apply:os.mkdir [ran]
also_made: !!python/object/apply:os.mkdir [ran]
"""


class Reference:
    """A file of shared/checkpoints, with the weights and the input that its recipe gives."""

    def __init__(self, shared, name):
        self.record = record = json.loads((shared / "checkpoints" / f"{name}.json").read_text())
        self.audio = "audio" in record and shared / "data" / record["audio"]
        self.weights = {name: self._weight(name, shape) for name, shape in record["shapes"].items()}
        self.weights |= {name: torch.tensor(value) for name, value in record.get("overrides", {}).items()}
        self.features = 3 * self._uniform("input", (record["frames"], record.get("config", {}).get("F", 80)))

    def _uniform(self, name, shape):
        return np.random.RandomState(zlib.crc32(f"{self.record['seed']}:{name}".encode())).uniform(-1, 1, shape)

    def _weight(self, name, shape):
        if not shape:
            return torch.tensor(0)
        u = self._uniform(name, shape)
        if len(shape) > 1:
            return torch.tensor(u * np.sqrt(3 / np.prod(shape[1:]))).float()
        return torch.tensor(1 + u / 4 if name.endswith(("weight", "running_var")) else u / 10).float()

    def constants(self, prefix="spec."):
        shapes = self.record["constants"]
        return {name.replace("spec.", prefix): torch.ones(shape) for name, shape in shapes.items()}


def trained(name):
    path = Path(os.environ.get("SUBTOOLS_TEST_WEIGHTS", "/nonexistent"), name)
    if not path.is_file():
        missing(f"SUBTOOLS_TEST_WEIGHTS does not name a folder with {name}")
    return path


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_close(found, expected, tolerance=2e-5):
    error = np.linalg.norm(found - np.array(expected)) / np.linalg.norm(expected)
    assert error < tolerance, error


def assert_gives(model, features, expected, tolerance=2e-5, position=None):
    """Runs the network in this process, as a job of `extract` would spend seconds on importing torch."""
    description = ModelDescription(Path(model))
    embed = open_embedder(description, "final", description.position(position), False, None, trusted=False)
    assert_close(embed([features.astype(np.float32)])[0], expected, tolerance)


def save(value, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(value, path)
    return Path(path)


def save_wespeaker(weights, name, arguments, path="theirs/avg_model.pt", config="config.yaml", dataset=None):
    """As after averaging, which turns the batch counters into floats."""
    dataset = dataset or {"fbank_args": {"num_mel_bins": 80, "dither": 1.0}}
    tree = {"model": name, "model_args": {"feat_dim": 80} | arguments, "dataset_args": dataset}
    write_lines(Path(path).with_name(config), [yaml.dump(tree | {"speeds": (0.9, 1.1)})])
    averaged = {key: value if value.ndim else torch.tensor(7.5) for key, value in weights.items()}
    return save(averaged | {"projection.weight": torch.zeros(7, 4)}, path)


def save_pyannote(weights, path):
    """With objects of pyannote's classes, which are gone again when the file is read."""
    task = types.ModuleType("pyannote.audio.core.task")
    task.Problem, task.Resolution = (enum.Enum(name, "A", module=task.__name__) for name in ("Problem", "Resolution"))
    task.Specifications = type("Specifications", (), {"__module__": task.__name__})
    specifications = task.Specifications()
    specifications.problem, specifications.resolution = task.Problem.A, task.Resolution.A
    facts = {
        "versions": {"torch": torch.__version__},
        "architecture": {"module": "pyannote.audio.models.embedding.wespeaker", "class": "WeSpeakerResNet34"},
        "specifications": specifications,
    }
    state = {f"resnet.{name}": value for name, value in weights.items()}
    with mock.patch.dict(sys.modules, {"pyannote": task, task.__name__: task}):
        return save({"state_dict": state, "pytorch-lightning_version": "2.1", "pyannote.audio": facts}, path)


def narrowed(shared, name, sizes):
    """Random weights of a reference's network, with other `sizes` in place of its own."""
    shapes = json.loads((shared / "checkpoints" / f"{name}.json").read_text())["shapes"]
    generator = torch.Generator().manual_seed(0)
    weights = {}
    for key, shape in shapes.items():
        value = torch.rand([sizes.get(size, size) for size in shape], generator=generator)
        weights[key] = (value - 0.5) / value[0].numel() ** 0.5 if len(shape) > 1 else value + 0.5
    return weights


def small_resnet(shared):
    """WeSpeaker's ResNet34 with 2 channels for 32, and so embeddings of 16."""
    return narrowed(shared, "wespeaker-ResNet34", {32: 2, 64: 4, 128: 8, 256: 16, 5120: 320})
