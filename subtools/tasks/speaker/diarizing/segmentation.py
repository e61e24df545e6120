"""pyannote's segmentation model (MIT), which tells up to three speakers apart in 10 s: fetching it, and running it."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.diarization.activity import CHUNK, FRAMES, HOP, RATE, chunk_starts
from subtools.errors import SubtoolsError, describe
from subtools.files import absolute
from subtools.files.fetching import DownloadError, fetch
from subtools.files.locks import locked
from subtools.system.installation import require
from subtools.system.processes import core_count
from subtools.tasks.speaker.diarizing.streams import Stream
from subtools.tasks.speaker.published.cache import cached_directory
from subtools.tasks.speaker.published.download import Repository, announce, mirror_address, offline_switch

log = logging.getLogger(__name__)

NAME, FILE = "segmentation-3.0", "onnx/model.onnx"  # in the cache and on a mirror
REPOSITORY = Repository("onnx-community/pyannote-segmentation-3.0", FILE, "733a93b6473d019a773298e08cefa686894b1854")
SHA256 = "057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25"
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
    path = cached_directory(NAME) / FILE
    try:
        if not path.is_file():
            _download(cached_directory(NAME))
    except (SubtoolsError, OSError) as error:
        reason = f"there is no segmentation model ({describe(error)})"
        remedy = f"Fetch {FILE} from {REPOSITORY.page}, and save it as {path}"
        if choice == "local":
            raise SubtoolsError(f"{reason}. {remedy}") from error
        log.warning("%s, so windows are used, which err more and cannot label overlap. %s", reason, remedy)
        return WINDOWS
    return str(path)


def _download(folder: Path) -> None:
    if switch := offline_switch():
        raise DownloadError(f"{switch} forbids downloading it")
    with locked(folder):
        if (folder / FILE).is_file():  # another process has fetched it meanwhile
            return
        announce(NAME, "MIT")
        if mirror := mirror_address():
            fetch(f"{mirror}/{NAME}/{FILE}", SHA256, folder / FILE)
        else:
            REPOSITORY.fetch(FILE, SHA256, folder)


class Segmenter:
    """Call it with a stream, to get its chunks' first frames and their probabilities [chunks, FRAMES, classes]."""

    def __init__(self, graph: str) -> None:
        require("diarization", "onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # Threads that share a recurrent layer mostly wait, so each gets chunks of its own.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        threads = os.environ.get("OMP_NUM_THREADS", "")
        self._threads = max(int(threads), 1) if threads.isdecimal() else core_count()
        try:
            self._session = onnxruntime.InferenceSession(Path(graph).read_bytes(), options, ["CPUExecutionProvider"])
            shape = self._run(np.zeros((1, CHUNK), np.float32)).shape
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise SubtoolsError(f"{graph} is damaged, or is not a segmentation model: {error}") from error
        if shape != (1, FRAMES, _CLASSES):
            raise SubtoolsError(f"{graph} gives {shape[1:]} scores for 10 s, where {NAME} gives {(FRAMES, _CLASSES)}")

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
        return np.exp(self._session.run(None, {self._session.get_inputs()[0].name: chunks[:, None]})[0])
