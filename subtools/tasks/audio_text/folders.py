"""Searching and labelling a user's own folder of sounds."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from subtools.arrays import Array
from subtools.corpora.recordings import named_recordings
from subtools.errors import DataError, SubtoolsError, counted
from subtools.files.sheets import read_sheet
from subtools.files.text import LEGACY
from subtools.inference.workers import ModelUse
from subtools.tasks.audio_text.captions import read_classes, sentence
from subtools.tasks.audio_text.embedding import embed_sentences, embed_views, open_model
from subtools.tasks.audio_text.examples import Views
from subtools.tasks.audio_text.experiment import Experiment, with_slot
from subtools.tasks.audio_text.sounds import sound_in

if TYPE_CHECKING:
    from subtools.tasks.audio_text.model import Clap

log = logging.getLogger(__name__)


class _Embedded(NamedTuple):
    """A file's windows: the second at which each starts, and their unit vectors."""

    clip: str
    file: str
    starts: Array
    vectors: Array


def search_folder(use: ModelUse, folder: Path, text: str, count: int) -> list[dict[str, Any]]:
    """The `count` files with a window nearest to a sentence. `start` is the second at which that window begins."""
    if not text.strip():
        raise SubtoolsError("the sentence is empty")
    files, (model, encode) = named_recordings(folder), open_model(use)
    (query,), rows = embed_sentences(model, encode, [[text]]), list[dict[str, Any]]()
    for sound in _embedded(use, model, files):
        scores = sound.vectors @ query[0]
        start = float(sound.starts[scores.argmax()])
        rows.append({"clip": sound.clip, "score": float(scores.max()), "file": sound.file, "start": start})
    return sorted(rows, key=lambda row: -row["score"])[:count]


def label_folder(use: ModelUse, folder: Path, names: Sequence[str], prompt: str | None) -> list[dict[str, Any]]:
    """For each file, its likeliest class and the probability of every class, as the mean over its windows."""
    prompt = with_slot(prompt or use.experiment(Experiment).score.prompt)
    if len(classes := [name for name in dict.fromkeys(map(str.strip, names)) if name]) < 2:
        raise SubtoolsError("give two or more classes, each as an argument or as a line of --classes")
    from scipy.special import softmax

    files, (model, encode) = named_recordings(folder), open_model(use)
    (prompts,), rows = embed_sentences(model, encode, [[sentence(prompt, [name]) for name in classes]]), []
    for sound in _embedded(use, model, files):
        shares = softmax(float(model.log_scale.exp()) * sound.vectors @ prompts.T, 1).mean(0)
        probabilities = dict(zip(classes, shares.tolist(), strict=True))
        rows.append({"file": sound.file, "label": classes[shares.argmax()], "probabilities": probabilities})
    return rows


def read_class_list(path: Path) -> list[str]:
    """A class on each line, or a JSON map of names to indexes. A name may have commas, as AudioSet's do."""
    if path.suffix.lower() == ".json":
        return list(read_classes(path))
    return [cell for _, cells in read_sheet(path, separator="\t", encoding=LEGACY) for cell in cells]


def _embedded(use: ModelUse, model: "Clap", files: dict[str, Path]) -> Iterator[_Embedded]:
    """Embed each readable file. Without fusion, a long one is covered by windows of the model's length."""
    from subtools.nnet.tf32 import exact_float32

    experiment, bad = use.experiment(Experiment), 0
    views, rate = Views(experiment), experiment.features.rate
    for clip, path in tqdm(files.items(), unit="file", leave=False, disable=None):
        try:
            samples = sound_in(path, rate).samples
        except DataError as error:
            log.warning("passed over %s", error)
            bad += 1
            continue
        length = len(samples) if experiment.audio.truncation == "fusion" else round(experiment.audio.seconds * rate)
        starts, vectors = window_starts(len(samples), length), []
        for first in range(0, len(starts), use.batch_size):
            windows = (views(samples[start : start + length], None) for start in starts[first : first + use.batch_size])
            _, mels, longer = zip(*windows, strict=True)
            with exact_float32():
                vectors.append(embed_views(model, mels, longer))
        yield _Embedded(clip, str(path), starts / rate, np.concatenate(vectors))
    if bad == len(files):
        raise SubtoolsError(f"none of the {counted(bad, 'file')} could be read")


def window_starts(samples: int, length: int) -> Array:
    """The first sample of each window, evenly spread. A last twentieth of a window, such as padding, gets none."""
    count = max(1, int(np.ceil(samples / length - 0.05)))
    return np.linspace(0, max(samples - length, 0), count).astype(int)
