"""Giving a recording's speakers the names of enrolled ones."""

import logging
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from subtools.arrays import Array
from subtools.backend.backend import Backend
from subtools.backend.scoring import Scorer
from subtools.backend.vectors import Vectors
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.recognition import store
from subtools.tasks.speaker.recognition.thresholds import open_set_threshold

log = logging.getLogger(__name__)

_COSINE = 0.5  # from which voices match, where nothing has been calibrated


class Names:
    """The speakers of a store. `threshold` is a number, or the back end's "far" (the default) or "eer"."""

    def __init__(self, model: LoadedModel, path: Path, threshold: float | str | None) -> None:
        backend = model.backend
        self._enrolled = store.speaker_means(store.read_store(path, model.identity), str(path), model.identity)
        limit = open_set_threshold(backend, threshold, len(self._enrolled))
        if limit is None:
            log.info("the model has no calibrated threshold, so voices match from a cosine of %g", _COSINE)
            backend, limit = Backend(backend.steps), _COSINE
        self._backend, self._limit = backend, limit

    def __call__(self, embeddings: Array, seconds: Array) -> dict[int, tuple[str, float]]:
        """The name and the score for each row that has a match. No name is given twice."""
        conditions = np.column_stack([seconds, np.full((len(seconds), 2), np.nan)])
        keys, model = [str(row) for row in range(len(seconds))], self._enrolled.model
        found = Vectors("the recording", keys, embeddings, model, speech=seconds, conditions=conditions)
        scores = np.concatenate(list(Scorer(self._backend, self._enrolled, found).all_scores()))
        pairs = zip(*linear_sum_assignment((scores - self._limit).clip(min=0), maximize=True), strict=True)
        return {
            int(row): (self._enrolled.keys[column], float(scores[row, column]))
            for row, column in pairs
            if scores[row, column] >= self._limit
        }
