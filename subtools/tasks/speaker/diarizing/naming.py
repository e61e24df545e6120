"""Giving a recording's speakers the names of enrolled ones, by the rule of `identify`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.audio.recording import FULL_SCALE
from subtools.diarization.turns import covers
from subtools.tasks.speaker.diarizing.streams import Stream
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.recognition.gallery import OpenStore
from subtools.tasks.speaker.recognition.identification import Identifier
from subtools.tasks.speaker.recognition.screening import screen

log = logging.getLogger(__name__)

_MOST_SPEECH = 60  # seconds of a voice; more would hardly change its embedding


def speech_of(stream: Stream, spans: Array, others: Sequence[Array], rate: int) -> Array:
    """A voice's samples: the start of its `spans` [turns, 2], less the spans of `others` who speak at the same time."""
    edges = np.unique(np.concatenate([spans, *others]))
    cells = np.column_stack([edges[:-1], edges[1:]])
    is_own = covers(spans, cells.mean(1))
    for other in others:
        is_own &= ~covers(other, cells.mean(1))
    cells = cells[is_own]
    lengths = cells[:, 1] - cells[:, 0]
    cells[:, 1] = cells[:, 0] + np.minimum(lengths, _MOST_SPEECH - (lengths.cumsum() - lengths))
    return np.concatenate([np.zeros(0, np.float32), *stream.cut(cells[cells[:, 1] > cells[:, 0]], rate, "naming")])


class Names:
    """Call it with the speech of each voice. `threshold` and `far` are those of `identify`."""

    def __init__(
        self, model: LoadedModel, store: OpenStore | Path, threshold: float | str | None, far: float | None = None
    ) -> None:
        speakers = store if isinstance(store, OpenStore) else OpenStore(model, store)
        self._model, self._identify = model, Identifier(speakers, threshold, far)
        if self._identify.threshold is None:
            log.warning("there is no threshold, so nobody is named. Run `subtools calibrate`, or give --name-threshold")

    def __call__(self, voices: Sequence[Array]) -> dict[int, tuple[str, float]]:
        """The name and the score for each voice that has one. Of two voices with one name, the better keeps it.

        A voice is its samples at the model's rate, as the audio reader gives them.
        """
        items = [samples / FULL_SCALE for samples in voices]
        answers = self._identify(*screen(self._model, items, self._model.sample_rate, None))
        named = sorted((answer.top[0][1], row, answer.speaker) for row, answer in enumerate(answers) if answer.speaker)
        best = {name: (row, score) for score, row, name in named}
        return {row: (name, score) for name, (row, score) in best.items()}
