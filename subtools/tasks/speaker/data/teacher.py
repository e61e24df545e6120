"""A teacher model's x-vectors of the training utterances, which lie in the egs and are the targets of distillation."""

import logging
import shutil
from pathlib import Path

from subtools.backend.vectors import ORIGIN
from subtools.egs.augmentation.augmented_data import augment_data
from subtools.egs.settings import AugmentSettings
from subtools.errors import SubtoolsError
from subtools.files.atomic import scratch_directory
from subtools.files.records import read_json
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.datadir import DataDir
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.extraction import ExtractOptions, extract
from subtools.tasks.speaker.published import resolve_model

log = logging.getLogger(__name__)


def _folder(egs: Path, speed: float) -> Path:
    return egs / f"teacher-speed-{speed:g}"


def teacher_folders(egs: Path, speeds: list[float]) -> list[Path]:
    """For each speed, the folder of the teacher's x-vectors. All must be there."""
    for speed in speeds:
        if not (_folder(egs, speed) / "xvector.scp").is_file():
            raise SubtoolsError(
                f"egs.teacher is set, and {egs} has no x-vectors of a teacher at speed {speed:g}; "
                "run `subtools make-egs` with this experiment"
            )
    return [_folder(egs, speed) for speed in speeds]


def teacher_identity(egs: Path, speeds: list[float]) -> str:
    return read_json(teacher_folders(egs, speeds)[0] / ORIGIN)["model"]


def open_teacher(experiment: Experiment) -> ModelDescription | None:
    """The model that `egs.teacher` names, if its embeddings have the size of the network's."""
    if not (name := experiment.egs.teacher):
        return None
    teacher = ModelDescription(resolve_model(name))
    if (size := teacher.settings.embd_dim) != experiment.model.embd_dim:
        raise SubtoolsError(f"the teacher {name} gives x-vectors of {size} numbers, so set model.embd_dim={size}")
    return teacher


def remove_teacher(egs: Path) -> None:
    """New egs must not keep the vectors of earlier ones, whose ids may have meant other audio."""
    for folder in egs.glob("*teacher-speed-*/"):  # also the copied audio that a killed run left
        shutil.rmtree(folder)


def embed_with_teacher(
    teacher: ModelDescription, data: DataDir, egs: Path, speeds: list[float], jobs: JobOptions
) -> None:
    """Embed whole, clean utterances once for each speed. A chunk's own x-vector would be noisier, and cost more."""
    for speed in speeds:
        log.info("the teacher embeds the utterances at speed %g", speed)
        folder = _folder(egs, speed)
        with scratch_directory(folder) as copy:
            if speed != 1:
                settings = AugmentSettings(speeds=(speed,))
                augment_data(data, copy, settings, jobs, rate=teacher.frontend.rate, prefix=None, seed=0)
            source = data if speed == 1 else DataDir(copy)
            extract(teacher.directory.path, source, folder, ExtractOptions(source="audio"), jobs)
