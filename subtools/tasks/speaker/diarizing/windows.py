"""The route without a segmentation model: find the speech, and cut it into overlapping windows, as Kaldi does."""

from itertools import pairwise

import numpy as np

from subtools.arrays import Array
from subtools.diarization.pieces import Pieces
from subtools.diarization.turns import Turn, anonymous, union, window_turns
from subtools.features.detectors.silero import SileroOptions, speech_probabilities
from subtools.tasks.speaker.diarizing.streams import Stream

_LENGTH, _SHIFT = 1.5, 0.75  # seconds
_SECTION = 320  # seconds that the detector gets at once: a whole number of its frames
_RATE = 16000
_PAUSE = 0.2  # seconds; a window may span a shorter one


def detect_speech(stream: Stream) -> Array:
    """Silero's probability of speech for each of its frames."""
    sections = np.reshape(list(pairwise([*np.arange(0, stream.seconds, _SECTION), stream.seconds])), (-1, 2))
    found = [speech_probabilities(samples, _RATE) for samples in stream.cut(sections, _RATE, "speech detection")]
    return np.concatenate([np.zeros(0), *found])


class Windows:
    """The `spans` to embed, and the `turns` that their speakers make, as `Activity` has them for the other route.

    `speech` is the threshold for the probabilities `detected`, or the regions [regions, 2] that are speech.
    """

    def __init__(self, detected: Array, seconds: float, speech: float | Array) -> None:
        if not isinstance(speech, np.ndarray):
            detector = SileroOptions(speech)
            speech = union(detector.spans_in(detected, seconds) + np.array([-1, 1]) * detector.speech_margin, _PAUSE)
        spans = []
        for start, end in union(speech.clip(0, seconds)):
            last = max(end - _LENGTH, start)
            firsts = np.linspace(start, last, int(np.ceil((last - start) / _SHIFT)) + 1)
            spans += [(first, min(first + _LENGTH, end)) for first in firsts]
        self.spans = np.reshape(spans, (-1, 2))

    def pieces(self, embeddings: Array) -> Pieces:
        return Pieces.of_windows(self.spans, embeddings)

    def turns(self, labels: Array) -> list[Turn]:
        return window_turns(self.spans, [anonymous(label) for label in labels])
