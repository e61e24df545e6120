"""What makes a training run the same run, so that resuming never mixes two."""

import os
from typing import Any

import numpy as np

from subtools.corpora.layouts import sound_clips
from subtools.egs.examples import ChunkExamples
from subtools.egs.table import EgsDir, EgsTable
from subtools.files import digest, file_digest
from subtools.settings import flattened, validated
from subtools.tasks.speaker.experiment import TRAINING_SECTIONS, Experiment
from subtools.training import starting
from subtools.training.modeldir import ModelDir

_SAMPLES = 32  # examples whose content is looked at


def describe_run(egs: EgsDir, experiment: Experiment) -> dict[str, Any]:
    """For the model's manifest. Files count by what they hold, so they may move."""
    inputs = {"the egs": egs.fingerprint()}
    for name, paths in experiment.training_inputs().items():
        if name.startswith("augment."):
            clips = [clip for path in paths for clip in sound_clips(path)]
            inputs[f"the sounds of {name}"] = digest([(os.path.basename(clip.location), clip.start) for clip in clips])
        elif all(path.exists() for path in paths):
            inputs[f"the content of {name}"] = digest([file_digest(path) for path in paths])
    levels = []
    if isinstance(egs.train, EgsTable):
        examples = ChunkExamples(egs, egs.train, 0)
        rows = np.linspace(0, len(examples) - 1, _SAMPLES).astype(int)
        levels = [float(np.nan_to_num(np.abs(examples.batch(row, 0)[1]["features"]).mean())) for row in rows[:, None]]
    settings = experiment.model_dump(mode="json", include=set(TRAINING_SECTIONS))
    return {"settings": settings, "inputs": inputs, "levels": levels}


def check_same_run(directory: ModelDir, then: dict[str, Any], now: dict[str, Any]) -> None:
    """`then` and `now` are from `describe_run`."""

    def facts(run: dict[str, Any]) -> dict[str, Any]:
        # Through the schema, so that settings which a later release adds have their defaults on both sides.
        experiment = validated(Experiment, run["settings"], str(directory.path))
        files = experiment.training_inputs()
        settings = flattened(experiment.model_dump(mode="json"))
        return {name: bool(value) if name in files else value for name, value in settings.items()}

    # A base model that has since been deleted is no longer needed. Features may differ by another processor's rounding.
    inputs = {name: value for name, value in then["inputs"].items() if name in now["inputs"]}
    content = "the content of the egs"
    same = len(then["levels"]) == len(now["levels"]) and np.allclose(then["levels"], now["levels"], rtol=1e-4)
    starting.check_same_run(
        directory,
        facts(then) | inputs | {content: True},
        facts(now) | now["inputs"] | {content: same},
    )
