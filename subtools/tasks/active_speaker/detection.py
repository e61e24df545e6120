"""Stage 4: a score for each face in each frame."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError
from subtools.inference.workers import ModelUse, ModelWorker, apply_model
from subtools.jobs.utterance_jobs import JobOptions
from subtools.jobs.worker import Outputs
from subtools.kaldi.archives import read_entries
from subtools.kaldi.datadir import DataDir
from subtools.tasks.active_speaker.annotations import AUDIBLE, PREDICTIONS, TRUTH, read_tracks, write_tracks
from subtools.tasks.active_speaker.egs import windows
from subtools.tasks.active_speaker.examples import Tracks, Window, collate
from subtools.tasks.active_speaker.experiment import Experiment

if TYPE_CHECKING:
    from subtools.tasks.active_speaker.model import LoCoNet


class DetectWorker(ModelWorker):
    """One job of `detect`. It cuts each track into windows, scores them in batches, and joins their scores again."""

    name = "detect-speakers"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        from subtools.tasks.active_speaker.model import LoCoNet

        super().__init__(data, params)
        experiment = self.use.experiment(Experiment)
        self._model, self._length = self.use.loaded(LoCoNet(experiment.model)), experiment.egs.clip_length
        self._tracks = Tracks(self.whole, experiment)

    def read(self, key: str) -> list[Window]:
        return [self._tracks.window(key, span) for span in windows(len(self._tracks.times[key]), self._length)]

    def apply(self, inputs: dict[str, list[Window]]) -> list[Outputs]:
        pending, size = [window for track in inputs.values() for window in track], self.use.batch_size
        batches = (pending[first : first + size] for first in range(0, len(pending), size))
        scores = (rows for batch in batches for rows in window_scores(self._model, batch))
        return [{"scores.scp": np.concatenate([next(scores) for _ in track])} for track in inputs.values()]


def window_scores(model: "LoCoNet", batch: list[Window]) -> list[Array]:
    """The probability of speaking, as [frames, heads], for each window's own face."""
    from subtools.nnet.devices import tensors_for
    from subtools.tasks.active_speaker.model import speaking_probability

    arrays = collate(batch)
    logits = model(*tensors_for(model, arrays["audio"], arrays["faces"], arrays["masks"]))
    scores = speaking_probability(logits).permute(1, 2, 0).cpu().numpy()
    return [rows[: window["masks"].shape[1]] for rows, window in zip(scores, batch, strict=True)]


def detect(use: ModelUse, data: DataDir, out: Path, jobs: JobOptions) -> int:
    """Write scores.scp, and the joint head's scores as predictions in AVA's format. Returns the tracks done."""
    data.require(TRUTH, "make the directory with `subtools prepare-faces`")
    data.require("feats.scp", f"run `subtools pack-faces {data.path}`")
    tracks, scored = read_tracks([data.path / TRUTH]), {}
    with apply_model(DetectWorker, use, data, out, jobs, results=[PREDICTIONS]) as result:
        for key, scores in read_entries(f"scp:{result.tables / 'scores.scp'}"):
            if key not in tracks or len(scores) != len(tracks[key].times):
                raise SubtoolsError(f"{data.path / TRUTH} and utt2times disagree on {key}; run prepare-faces again")
            scored[key] = replace(tracks[key], labels=np.full(len(scores), AUDIBLE), scores=scores[:, 0])
        write_tracks(out / PREDICTIONS, scored)
    return len(scored)
