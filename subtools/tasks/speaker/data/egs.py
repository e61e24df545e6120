"""Stages 1 and 2 of a speaker experiment: filtering a data directory, and cutting it into training chunks."""

from pathlib import Path

from subtools.egs.writing import egs_directory, filtering
from subtools.errors import SubtoolsError
from subtools.features.frontend import Frontend
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.datadir import DataDir
from subtools.tasks.speaker.data.teacher import embed_with_teacher, open_teacher, remove_teacher
from subtools.tasks.speaker.experiment import Experiment


def filter_data(data: DataDir, out: Path, experiment: Experiment, unrecorded: str = "raw") -> str:
    """Drop utterances that are shorter than a chunk, then speakers with too few left. Returns a report of the loss."""
    settings, frontend = experiment.egs, _frontend(data, experiment, unrecorded)
    known = filtering.read_lengths(data, frontend, settings.chunk_size, wav=settings.from_audio)
    return filtering.filter_data(data, out, known, settings.chunk_size, settings.limit_utts)


def make_egs(data: DataDir, out: Path, experiment: Experiment, jobs: JobOptions, unrecorded: str = "raw") -> str:
    """Write the egs directory `out`, and return a line that describes it."""
    frontend, teacher = _frontend(data, experiment, unrecorded), open_teacher(experiment)
    if teacher:
        data.require("wav.scp", "egs.teacher needs the audio")
    if experiment.egs.from_audio and experiment.features.vad:
        data = egs_directory.speech_of(data, out, experiment.features.frontend(with_vad=True), jobs)
    made = egs_directory.make_egs(data, out, frontend, experiment.egs, experiment.seed, jobs)
    remove_teacher(out)
    if teacher:
        embed_with_teacher(teacher, data, out, experiment.augment.class_speeds, jobs)
    return made


def _frontend(data: DataDir, experiment: Experiment, unrecorded: str) -> Frontend:
    """The experiment's front end for egs of audio, and else the one that made the stored features."""
    if experiment.egs.from_audio:
        return experiment.frontend()
    if experiment.augment.changes_audio:
        raise SubtoolsError(
            "augment.speeds, noise, babble, rirs and telephone_prob change audio, so they need egs.type=wav"
        )
    data.require("feats.scp", f"run `subtools make-features {data.path}`")
    return Frontend.of_features(data.path, unrecorded)
