"""Grouping unlabelled utterances by speaker, into a data directory to train on."""

import logging
import shutil
from pathlib import Path

import numpy as np

from subtools.backend.backend import Backend
from subtools.backend.vectors import Vectors, read_vectors
from subtools.diarization.utterances import group_utterances
from subtools.errors import SubtoolsError, counted, first_few
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.datadir import DataDir, check_output, is_data_dir, new_data_dir
from subtools.kaldi.dataops import copy_tables
from subtools.kaldi.tables import write_table
from subtools.tasks.speaker.diarizing.batch import ModelChoice, folder_recordings, work_folder
from subtools.tasks.speaker.model.extraction import ExtractOptions, extract
from subtools.tasks.speaker.model.loaded import backend_folder

log = logging.getLogger(__name__)


def cluster_speakers(
    choice: ModelChoice,
    source: Path,
    out: Path,
    jobs: JobOptions,
    threshold: float | None,
    least: int,
    most: int | None,
) -> dict[str, str]:
    """Write the data directory `out`, and return its utt2spk. `source` is a folder of audio or a data directory."""
    check_output(out, source)
    if not source.is_dir():
        raise SubtoolsError(f"{source} is not a folder of recordings or a data directory")
    model, work = Path(choice.model), work_folder(out, "cluster-speakers")
    folder = backend_folder(model, choice.backend)
    backend = Backend.load(folder) if folder else Backend()
    if not is_data_dir(source):
        write_table(work / "recordings" / "wav.scp", folder_recordings(source, [out]))
        source = work / "recordings"
    data = DataDir(source)
    options = ExtractOptions(
        use_gpu=choice.use_gpu, gpu_id=tuple(choice.gpu_id), trust_blueprint=choice.trust_blueprint
    )
    is_whole = extract(model, data, work / "xvectors", options, jobs) == len(data.utterances)
    vectors = _with_speech(read_vectors(str(work / "xvectors")))
    labels = group_utterances(vectors, backend, threshold, least, most) + 1
    digits = len(str(labels.max()))
    utt2spk = {key: f"speaker{label:0{digits}d}" for key, label in zip(vectors.keys, labels, strict=True)}
    void = [name for name in data.files() if data.kind(name) in ("speaker", "trials")]  # of the earlier speakers
    data.utt2spk = utt2spk
    with new_data_dir(out, source) as target:
        copy_tables(data, {target: utt2spk}, leave_out=void)
    if is_whole:  # otherwise its log lists what was skipped
        shutil.rmtree(work, ignore_errors=True)
    return utt2spk


def _with_speech(vectors: Vectors) -> Vectors:
    """Silence and noise would pass for a speaker, so they are left out."""
    if (conditions := vectors.measured()) is None:
        return vectors
    is_silent = conditions[:, 0] == 0
    silent = [vectors.keys[row] for row in np.flatnonzero(is_silent)]
    if len(silent) == len(vectors):
        raise SubtoolsError("no speech was found in any of the recordings")
    if silent:
        log.warning("left out %s without speech: %s", counted(len(silent), "recording"), first_few(silent, 20))
    return vectors.take(np.flatnonzero(~is_silent))
