"""A look at what a grounding task's loader gives."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from subtools.errors import SubtoolsError
from subtools.files.atomic import atomic_write
from subtools.kaldi.datadir import DataDir
from subtools.tasks.vision_language.examples import Grounding, feature_width
from subtools.tasks.vision_language.regions import RegionReader
from subtools.tasks.vision_language.task_file import TASKS, read_tasks

_SAMPLES = 4


def inspect(egs: Path, chosen: str | None, picture: Path, seed: int | None) -> list[str]:
    """Describe four validation samples, the first or with a `seed` random ones, and draw their masks in `picture`."""
    config = egs / "config"
    tasks = {key: entry for key, entry in read_tasks(config / TASKS, chosen).items() if not entry.is_retrieval}
    if not tasks:
        raise SubtoolsError(f"no chosen task of {egs} is one of grounding, such as refcoco")
    key, entry = next(iter(tasks.items()))
    data, read = DataDir(egs / key / "valid"), RegionReader(feature_width(config))
    examples = Grounding(
        data, replace(entry, max_seq_length=20, max_region_num=201), config, read, training=False, full=True
    )
    rows = np.arange(len(examples)) if seed is None else np.random.default_rng(seed).permutation(len(examples))
    keys, arrays = examples.batch(rows[:_SAMPLES], 0)
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, name in zip(figure.subplots(3), ("token_mask", "region_mask", "target"), strict=True):
        axes.imshow(arrays[name], aspect="auto", interpolation="nearest", cmap="Blues", vmin=0, vmax=1)
        axes.set(title=name, yticks=range(len(keys)), yticklabels=keys)
        axes.locator_params("x", integer=True)
    with atomic_write(picture, binary=True) as stream:
        figure.savefig(stream, format="png", dpi=100)
    text = data.table("text")
    shapes = [f"  {name:<18} {list(array.shape)}" for name, array in arrays.items()]
    return [f"{key} ({entry.name})", *(f"  {name:<18} {text[name]}" for name in keys), *shapes]
