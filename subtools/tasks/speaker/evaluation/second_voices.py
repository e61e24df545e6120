"""Looking for a second voice in every utterance of a data directory, in jobs."""

from pathlib import Path
from typing import Any

from subtools.audio.reader import AudioReader, ClipTable
from subtools.inference.workers import ModelUse, gpu_for_job
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.tables import read_table
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.extraction import ExtractOptions
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.recognition.second_voice import second_voice

_TABLE, _NONE = "utt2second_voice", "none"


class SecondVoiceWorker(Worker):
    name = "check-voices"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        gpu = gpu_for_job(params["gpu_id"], params["job"])
        device = {None: "auto", True: "cuda", False: "cpu"}[params["use_gpu"]] if gpu is None else f"cuda:{gpu}"
        self._model = LoadedModel(Path(params["model"]), device=device, trust_blueprint=True)  # `extract` has asked
        self._clips, self._reader = ClipTable(data), AudioReader(self._model.sample_rate)

    def __call__(self, key: str) -> Outputs:
        return {_TABLE: second_voice(self._model, self._reader, self._clips[key]) or _NONE}


def second_voices(
    model: ModelDescription, data: DataDir, xvectors: Path, options: ExtractOptions, jobs: JobOptions
) -> dict[str, str]:
    """Where each utterance with a second voice has it. The answer is kept beside the x-vectors while they last."""
    can_tell = model.knows_many_voices and model.frontend.takes_audio and options.epoch == "final"
    if not (can_tell and data.has("wav.scp")):
        return {}
    table = xvectors / _TABLE
    if not table.exists() or table.stat().st_mtime < (xvectors / "xvector.scp").stat().st_mtime:
        params, jobs = ModelUse(model.directory.path, use_gpu=options.use_gpu, gpu_id=options.gpu_id).in_jobs(
            data, jobs
        )
        with map_utterances(SecondVoiceWorker, params, data, xvectors / "voices", jobs, from_audio=True) as result:
            (result.tables / _TABLE).replace(table)
    return {key: place for key, place in read_table(table).items() if place != _NONE}
