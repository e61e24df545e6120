"""Stage 4: an x-vector for each utterance of a data directory, or each file of a folder."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from subtools.arrays import Array
from subtools.backend.vectors import write_origin
from subtools.corpora.recordings import named_recordings
from subtools.errors import DataError
from subtools.features.conditions import CONDITIONS, Conditions
from subtools.features.frontend import Frontend
from subtools.features.sources import NetworkInput
from subtools.files import absolute
from subtools.files.guard import check_directory, protect
from subtools.inference.embedder import EmbeddingQueue
from subtools.inference.feeding import Feeder
from subtools.inference.workers import ModelUse, ModelWorker
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.jobs.worker import Outputs
from subtools.kaldi.datadir import DataDir, is_data_dir
from subtools.kaldi.streams import file_location
from subtools.kaldi.tables import write_table
from subtools.nnet.trust import require_trust
from subtools.system.installation import require
from subtools.system.processes import own_cores
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.inputs import stored_frontend
from subtools.tasks.speaker.model.runtime import chosen_precision, open_embedder

log = logging.getLogger(__name__)

_MOST_FEEDERS = 16


@dataclass(frozen=True)
class ExtractOptions:
    """The options of `subtools extract`, under the same names."""

    epoch: str = "final"
    position: str | None = None
    source: str = "auto"
    unrecorded: str = "raw"
    use_gpu: bool | None = None
    gpu_id: tuple[int, ...] = ()  # the jobs take these in turn
    trust_blueprint: bool = False
    detect_speech: bool = True
    precision: str = "auto"


class ExtractWorker(ModelWorker):
    """Reads enough utterances ahead for batches of like lengths, or for every thread. A GPU gets a `Feeder`."""

    name = "extract"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        use = self.use
        self._model = model = ModelDescription(use.model)
        embedder = open_embedder(
            model, use.epoch, params["position"], use.use_gpu, use.gpu, trusted=True, precision=params["precision"]
        )
        self._queue = EmbeddingQueue(embedder, embedder.frames_ahead)
        given = params["given"] and Frontend.from_json(params["given"])
        self._open_input, self._data = partial(NetworkInput, data, model.frontend, given), data
        self._input, self._trim = self._open_input(self.notes), params["detect_speech"]
        self._feeders = min(own_cores() - 1, _MOST_FEEDERS) if embedder.batch_frames and not given else 0
        self._feeder: Feeder | None = None

    def begin(self, keys: Sequence[str]) -> None:
        super().begin(keys)
        if self._feeders:
            recordings, count = self._data.utt2reco(), min(self._feeders, len(keys))
            self._feeder = Feeder(
                self._open_input, keys, lambda key: recordings.get(key, key), processes=count, trim=self._trim
            )

    def finish(self) -> None:
        if self._feeder:
            self._feeder.close()

    def _sections(self, key: str) -> Iterable[tuple[Array, Conditions | None]]:
        if not self._feeder:
            return self._input.sections(key, trim=self._trim)
        sections, notes = self._feeder.take()
        self.notes.update(notes)
        return sections

    def read(self, key: str) -> Conditions | None:
        dim, measured = self._model.feat_dim, []
        for features, conditions in self._sections(key):
            if features.shape[1] != dim:
                raise DataError(f"its features have {features.shape[1]} columns, and the model takes {dim}")
            self._queue.add(key, features)
            if conditions:
                measured.append(conditions)
        return Conditions.pooled(measured) if measured else None

    def is_batch(self, inputs: dict[str, Any]) -> bool:
        return self._queue.is_empty  # it has just run

    def apply(self, inputs: dict[str, Any]) -> list[Outputs | DataError]:
        return [self._result(key, conditions) for key, conditions in inputs.items()]

    def _result(self, key: str, conditions: Conditions | None) -> Outputs | DataError:
        try:
            vector, frames = self._queue.pop(key)
        except DataError as error:
            return error
        outputs: Outputs = {"xvector.scp": vector, "utt2speech": f"{frames * self._model.frontend.frame_seconds:.10g}"}
        if conditions:
            outputs[CONDITIONS] = str(conditions)
            if not conditions.speech:
                log.warning("%s has no speech", key)
                self.notes[f"warning: no speech was found, so the vector means little; see {CONDITIONS}"] += 1
        return outputs


def extract(model_dir: Path, source: DataDir | Path, out: Path, options: ExtractOptions, jobs: JobOptions) -> int:
    """Write out/xvector.scp, with utt2speech (the seconds behind each vector) and a record of the model.

    `source` is a data directory, a folder of audio, or one file. Returns the number of vectors.
    """
    model = ModelDescription(model_dir)
    position = model.position(options.position)
    identity = model.identity(options.epoch, position)
    if options.epoch == "final" and model.unfinished():
        log.warning("training has gone on and not ended, so final.params is from its earlier end; see --epoch")
    if model.export:
        require("an exported model", "onnxruntime")
    elif model.settings.blueprint:
        require_trust(Path(model.settings.blueprint), options.trust_blueprint)
    data = source if isinstance(source, DataDir) else _as_data(source, out)
    given = stored_frontend(data, model.frontend, model.feat_dim, options.source, options.unrecorded)
    use = ModelUse(model_dir, options.epoch, use_gpu=options.use_gpu, gpu_id=options.gpu_id)
    if model.export and not (use.use_gpu or use.gpu_id):
        use = replace(use, use_gpu=False)  # so that it gets a job for each core, also on a machine with a GPU
    params, jobs = use.in_jobs(data, jobs)
    params |= {"identity": identity, "position": position, "given": given and given.to_json()}
    params |= {"detect_speech": options.detect_speech, "precision": chosen_precision(options.precision)}
    with map_utterances(ExtractWorker, params, data, out, jobs, from_audio=given is None, flat=True) as result:
        write_origin(out, identity, model_dir=params["model"], epoch=options.epoch, data=params["data"])
        (out / "xvector.utt2spk").unlink(missing_ok=True)  # an earlier run's
        if data.has("utt2spk"):
            write_table(out / "xvector.utt2spk", {key: data.utt2spk[key] for key in result.done})
        (out / CONDITIONS).unlink(missing_ok=True)  # stored features give none
        for name in (CONDITIONS, "utt2speech", "xvector.scp"):
            if (result.tables / name).exists():
                (result.tables / name).replace(out / name)
    return len(result.done)


def _as_data(source: Path, out: Path) -> DataDir:
    """Audio files are listed in out/xvector_data/wav.scp, which also tells the user each id's file."""
    if is_data_dir(source):
        return DataDir(source)
    recordings = named_recordings(source)
    check_directory(out, names=())
    protect(listing := out / "xvector_data" / "wav.scp")
    write_table(listing, {key: file_location(absolute(file)) for key, file in recordings.items()})
    return DataDir(listing.parent)
