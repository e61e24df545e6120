"""pyannote's segmentation model (MIT), which tells up to three speakers apart in 10 s: fetching it, and running it."""

import logging
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.diarization.activity import CHUNK, FRAMES, HOP, RATE, chunk_starts
from subtools.errors import SubtoolsError
from subtools.files import absolute
from subtools.system.onnx_session import OnnxSession
from subtools.system.processes import own_cores
from subtools.tasks.speaker.diarizing.streams import Stream
from subtools.tasks.speaker.published.catalogue import SEGMENTATION
from subtools.tasks.speaker.published.download import cached_file

log = logging.getLogger(__name__)

WINDOWS = "windows"
_BATCH = 4  # chunks
_CLASSES = 7


def find_segmentation(choice: str) -> str:
    """For `auto`, `local`, `windows` or a file: the path of the model, or WINDOWS to do without."""
    if choice == WINDOWS:
        return WINDOWS
    if choice not in ("auto", "local"):
        if not Path(choice).is_file():
            raise SubtoolsError(
                f"the segmentation is auto, local, windows or an ONNX file, and {choice} is none of them"
            )
        return str(absolute(choice))
    try:
        return str(cached_file(SEGMENTATION))
    except SubtoolsError as error:
        if choice == "local":
            raise SubtoolsError(f"there is no segmentation model: {error}") from error
        log.warning("there is no segmentation model, so windows are used, which err more and cannot label overlap")
        log.warning("%s", error)
        return WINDOWS


class Segmenter:
    """Call it with a stream, to get its chunks' first frames and their probabilities [chunks, FRAMES, classes]."""

    def __init__(self, graph: str) -> None:
        # Threads that share a recurrent layer mostly wait, so each gets chunks of its own.
        self._session, self._threads = OnnxSession(Path(graph)), max(own_cores(), 1)
        try:
            shape = self._run(np.zeros((1, CHUNK), np.float32)).shape
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise SubtoolsError(f"{graph} is not a segmentation model: {error}") from error
        if shape != (1, FRAMES, _CLASSES):
            raise SubtoolsError(f"{graph} gives {shape[1:]} scores for 10 s, where pyannote gives {(FRAMES, _CLASSES)}")

    def __call__(self, stream: Stream) -> tuple[Array, Array]:
        starts = chunk_starts(round(stream.seconds * RATE))
        chunks = stream.cut((starts[:, None] * HOP + [0, CHUNK]) / RATE, RATE, "segmentation")
        found: list[Array] = []
        with ThreadPoolExecutor(self._threads) as pool:
            while some := list(islice(chunks, 4 * _BATCH * self._threads)):
                found += pool.map(self._run, np.split(np.stack(some), range(_BATCH, len(some), _BATCH)))
        return starts, np.concatenate(found)

    def _run(self, chunks: Array) -> Array:
        # The model evens out levels itself, but not those of very quiet audio.
        chunks = chunks * (0.1 / np.maximum(chunks.std(1, keepdims=True), 0.1))
        return np.exp(self._session(chunks[:, None]))
