"""Diarizing a file, a folder or a data directory, in jobs."""

import json
import logging
import math
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip, ClipTable
from subtools.corpora.corpus import audio_files, stem
from subtools.diarization.options import DiarizeOptions
from subtools.diarization.tables import read_segments
from subtools.diarization.turn_formats import recording_id
from subtools.diarization.turns import union
from subtools.errors import SubtoolsError
from subtools.files import absolute, digest, file_digest
from subtools.files.guard import note_input
from subtools.files.locks import locked
from subtools.inference.workers import ModelUse, gpu_for_job
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import DataDir, is_data_dir
from subtools.kaldi.streams import check_commands, file_location
from subtools.kaldi.tables import c_sorted, read_table, write_table
from subtools.tasks.speaker.diarizing.diarizer import Diarizer
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.tasks.speaker.diarizing.segmentation import find_segmentation
from subtools.tasks.speaker.diarizing.transcribing import WordSource
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import file_of
from subtools.tasks.speaker.recognition import store

log = logging.getLogger(__name__)

_RESULTS = "results"  # the jobs' table: `recording JSON`


@dataclass(frozen=True)
class Source:
    """The recordings to diarize, by their ids. `speech` has the regions of each, if a `segments` has told them."""

    clips: dict[str, Clip]
    speech: dict[str, Array] | None = None

    def speech_of(self, recording: str) -> Array | None:
        return None if self.speech is None else self.speech.get(recording, np.zeros((0, 2)))


def read_source(path: Path, *, use_segments: bool = True) -> Source:
    """An audio file, a folder of them, or a data directory."""
    if not path.exists():
        raise SubtoolsError(f"{path} does not exist; give an audio file, a folder of them, or a data directory")
    if not path.is_dir():
        return Source({recording_id(path): Clip(file_location(absolute(path)))})
    if not is_data_dir(path):
        return Source({key: Clip(file) for key, file in folder_recordings(path).items()})
    data = DataDir(path)
    data.require("wav.scp", "diarization needs the audio")
    check_commands(data.table("wav.scp").values())  # here, as jobs read a copy of the table
    if not data.has("segments"):
        clips = ClipTable(data)
        return Source({key: clips[key] for key in data.table("wav.scp")})
    locations, segments = data.table("wav.scp"), read_segments(path / "segments")
    if lost := segments.keys() - locations.keys():
        raise SubtoolsError(f"{path / 'segments'} has the recording {min(lost)}, which wav.scp lacks; run fix-data")
    channels = {key: {segment.channel for segment in own.values()} for key, own in segments.items()}
    chosen = {key: used.pop() for key, used in channels.items() if len(used) == 1}
    recordings = {key: Clip(location, channel=chosen.get(key)) for key, location in locations.items()}
    if not use_segments:
        return Source(recordings)
    log.info("%s tells where the speech is; to detect it instead, give --use-segments false", path / "segments")
    speech = {key: union((one.start, one.end or math.inf) for one in own.values()) for key, own in segments.items()}
    return Source(recordings, speech)


def folder_recordings(folder: Path, ignore: Sequence[Path] = ()) -> dict[str, str]:
    """The audio files below a folder, by their stems. Those that share one go by their whole path in the folder."""
    files = dict(audio_files(absolute(folder), ignore))
    if not files:
        raise SubtoolsError(f"{folder} has no audio files, and is not a data directory")
    stems = {names: "_".join(stem(names[-1]).split()) for names in files}
    uses, recordings = Counter(stems.values()), dict[str, str]()
    for names, path in files.items():
        key = stems[names] if uses[stems[names]] == 1 else "_".join("-".join(names).split())
        if recordings.setdefault(key, path) != path:
            raise SubtoolsError(f"{path} and {recordings[key]} are both the recording {key}; rename one")
    return recordings


@dataclass(frozen=True)
class ModelChoice:
    """A model with its back end and device, as a command line names them. It is handed from a tool to its jobs."""

    model: str
    backend: str | bool = True  # as for load_model
    trust_blueprint: bool = False
    use_gpu: bool | None = None
    gpu_id: Sequence[int] = ()

    def load(self, job: int = 1) -> LoadedModel:
        gpu, device = gpu_for_job(self.gpu_id, job), "cuda" if self.use_gpu else "auto"
        if self.use_gpu is False:
            device = "cpu"
        elif gpu is not None:
            device = f"cuda:{gpu}"
        # The windows are too short for bfloat16, so timing the engines would only delay the start.
        return LoadedModel(
            Path(self.model),
            backend=self.backend,
            device=device,
            precision="fp32",
            trust_blueprint=self.trust_blueprint,
        )


class DiarizeWorker(Worker):
    name = "diarize"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        model, speakers = ModelChoice(**params["choice"]).load(params["job"]), params["store"]
        self._diarizer = Diarizer(model, DiarizeOptions(**params["options"]), Path(speakers) if speakers else None)
        self._clips, self._speech, self._counts = ClipTable(data), params["speech"], params["counts"]
        self._words = WordSource(**params["words"]).load(data.table("wav.scp"), model.device)

    def __call__(self, key: str) -> Outputs:
        speech = None if self._speech is None else np.reshape(self._speech.get(key, []), (-1, 2))
        with AudioReader() as reader:
            result = self._diarizer(reader, self._clips[key], speech, self._counts.get(key), self._words[key])
        return {_RESULTS: json.dumps(result.to_json())}


def diarize_source(
    choice: ModelChoice,
    source: Source,
    options: DiarizeOptions,
    counts: dict[str, int],
    speakers: Path | None,
    words: WordSource,
    work: Path,
    jobs: JobOptions,
) -> dict[str, Diarization]:
    """Each recording's result. `speakers` is a store. The folder `work` stays only if its logs tell of a failure."""
    options = replace(options, segmentation=find_segmentation(options.segmentation))  # once, and not in each job
    if len(source.clips) == 1 and jobs.cmd == "local":  # here, with every core and a progress bar
        [(key, clip)] = source.clips.items()
        model = choice.load()
        diarizer, own_words = Diarizer(model, options, speakers), words.load([key], model.device)[key]
        with AudioReader() as reader:
            results = {key: diarizer(reader, clip, source.speech_of(key), counts.get(key), own_words)}
    else:
        speech = source.speech and {key: regions.tolist() for key, regions in source.speech.items()}
        params: dict[str, Any] = {"options": asdict(options), "counts": counts, "speech": speech}
        params["words"] = asdict(words.resolved())
        if words.transcript:  # a fault is told here, and a job's result is stale once its transcript has changed
            params["transcripts"] = digest(words.load(source.clips, "cpu"))
        results = _in_jobs(choice, source, params, speakers, work, jobs)
    for key, result in results.items():
        note_input(source.clips[key].location)
        for warning in result.warnings:
            log.warning("%s: %s", key, warning)
    return {key: replace(result, audio=file_of(source.clips[key])) for key, result in results.items()}


def _in_jobs(
    choice: ModelChoice, source: Source, params: dict[str, Any], speakers: Path | None, work: Path, jobs: JobOptions
) -> dict[str, Diarization]:
    identity = ModelDescription(Path(choice.model)).identity()
    params |= {"identity": identity, "store": speakers and str(absolute(speakers))}
    if speakers:
        store.read_store(speakers, identity)  # a fault is told here, not in the log of each job
        params["store_digest"] = file_digest(speakers / store.MANIFEST)
    with locked(work):
        write_recordings(work / "recordings", source)
        data = DataDir(work / "recordings")
        devices, jobs = ModelUse(Path(choice.model), use_gpu=choice.use_gpu, gpu_id=tuple(choice.gpu_id)).in_jobs(
            data, jobs
        )
        params["choice"] = asdict(choice) | {name: devices[name] for name in ("model", "use_gpu", "gpu_id")}
        with map_utterances(DiarizeWorker, params, data, work, jobs, from_audio=True, flat=True) as mapped:
            table = read_table(mapped.tables / _RESULTS)
    if not mapped.skipped:
        shutil.rmtree(work, ignore_errors=True)
    return {key: Diarization.from_json(json.loads(table[key])) for key in c_sorted(table)}


def work_folder(out: Path, tool: str) -> Path:
    """Where a tool's jobs work: beside the output, which a cluster's machines can see too."""
    out = absolute(out.name if str(out).startswith("/dev/") else out)
    return out.with_name(f".{out.name}.{tool}")


def write_recordings(folder: Path, source: Source) -> None:
    """The tables that give each recording's audio."""
    write_table(folder / "wav.scp", {key: clip.location for key, clip in source.clips.items()})
    (folder / "utt2channel").unlink(missing_ok=True)
    if channels := {key: clip.channel for key, clip in source.clips.items() if clip.channel is not None}:
        write_table(folder / "utt2channel", channels)
