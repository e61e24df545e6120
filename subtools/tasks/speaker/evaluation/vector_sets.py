"""The vectors that an option of `train-backend` names: given as they are, as a data directory, or degraded."""

import logging
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from subtools.backend.vectors import ORIGIN, Vectors, read_vectors
from subtools.egs.augmentation.degraded_data import Degradation, degrade_data
from subtools.errors import SubtoolsError
from subtools.files.records import read_json
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.datadir import DataDir, is_data_dir
from subtools.kaldi.trials import Pairs, read_trials
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.extraction import ExtractOptions, extract

log = logging.getLogger(__name__)


def vectors_of(name: str, known: Vectors, *, measured: bool = False) -> tuple[Vectors, dict[str, str]]:
    """Vectors and their speakers, if any are on record.

    A data directory's are taken from `known` if those are of the same speech, and else are extracted with its model.
    With `measured`, they must also have their conditions, which only extraction from audio gives.
    """
    if not is_data_dir(Path(name)) or (Path(name) / "xvector.scp").is_file():
        vectors = read_vectors(name)
        return vectors, vectors.table("utt2spk") or vectors.table("xvector.utt2spk")
    data = DataDir(Path(name))
    rows = {key: row for row, key in enumerate(known.keys)}
    origin = _origin(known)
    has_all = all(key in rows for key in data.utterances) and not (measured and known.measured() is None)
    if has_all and (origin is None or _same_speech(data, Path(origin["data"]))):
        log.info("the vectors of %s are taken from %s", name, known.name)
        return replace(known.take(np.array([rows[key] for key in data.utterances])), name=name), data.table("utt2spk")
    return embedded(data, known, name, ExtractOptions(source="audio" if measured else "auto")), data.table("utt2spk")


def embedded(data: DataDir, known: Vectors, name: str, options: ExtractOptions | None = None) -> Vectors:
    """The vectors of a data directory, by the model that made `known`."""
    model_dir, epoch = _model_of(known, name)
    log.info("extracting %s with %s", name, model_dir)
    folder = Path(tempfile.mkdtemp(prefix="subtools-vectors-"))  # kept if anything is skipped, for its list and logs
    options = replace(options or ExtractOptions(), epoch=epoch, position=str(known.model).partition(":")[2])
    complete = extract(model_dir, data, folder, options, JobOptions()) == len(data.utterances)
    vectors = read_vectors(str(folder))
    vectors = replace(vectors, name=name, speech=vectors.seconds(), conditions=vectors.measured(), folders=())
    if complete:
        shutil.rmtree(folder)
    return vectors


def degraded(
    data: DataDir,
    trials: Pairs,
    models: Mapping[str, str],
    known: Vectors,
    plan: Degradation,
    options: ExtractOptions | None = None,
) -> tuple[Pairs, Vectors]:
    """Trials of degraded copies of a development set, and the copies' vectors by the model that made `known`."""
    frontend = ModelDescription(_model_of(known, str(data.path))[0]).frontend
    if not frontend.takes_audio:
        raise SubtoolsError("degraded copies need a model that starts from audio; this one's features have no record")
    with tempfile.TemporaryDirectory(prefix="subtools-copies-") as scratch:
        out = Path(scratch, "degraded")
        degrade_data(data, trials, models, out, replace(plan, rate=frontend.rate), JobOptions())
        return read_trials(out / "trials"), embedded(DataDir(out), known, f"copies of {data.path}", options)


def data_behind(name: str) -> DataDir:
    """A data directory itself, or the one that some vectors were extracted from."""
    if Path(name, "wav.scp").is_file():
        return DataDir(Path(name))
    if not is_data_dir(Path(name)) or Path(name, "xvector.scp").is_file():
        origin = _origin(read_vectors(name))
        if origin and Path(origin["data"], "wav.scp").is_file():
            return DataDir(Path(origin["data"]))
    raise SubtoolsError(f"the audio of {name} cannot be found; give a data directory with wav.scp")


def _origin(vectors: Vectors) -> dict[str, Any] | None:
    return next((read_json(folder / ORIGIN) for folder in vectors.folders if (folder / ORIGIN).is_file()), None)


def _model_of(known: Vectors, name: str) -> tuple[Path, str]:
    """The directory and the epoch of the model that made `known`, which is to embed `name`."""
    origin = _origin(known)
    if origin is None or not Path(origin["model_dir"]).is_dir():
        raise SubtoolsError(
            f"{name} has no vectors, and the model of {known.name} cannot be found; run `subtools extract` on it "
            "and give that output"
        )
    return Path(origin["model_dir"]), origin["epoch"]


def _same_speech(data: DataDir, source: Path) -> bool:
    """Equal ids are not enough: a noisy or telephone copy may keep them."""
    names = ("wav.scp", "segments", "utt2channel") if data.has("wav.scp") else ("feats.scp",)
    return is_data_dir(source) and all(
        data.table(name).items() <= DataDir(source).table(name).items() for name in names
    )
