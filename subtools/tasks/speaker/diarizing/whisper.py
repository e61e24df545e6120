"""Running Whisper, through faster-whisper, on the speech of a recording."""

import logging
import os
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.audio.recording import FULL_SCALE
from subtools.diarization.turns import covers, union
from subtools.errors import SubtoolsError, suggestion
from subtools.system.processes import own_cores
from subtools.tasks.speaker.diarizing.streams import Stream
from subtools.transcripts.reading import Cue, Transcript
from subtools.transcripts.segments import Word
from subtools.transcripts.timing import unpaused

log = logging.getLogger(__name__)

_RATE = 16000
_MARGIN = 0.3  # seconds that are kept on each side of the speech
_PASSAGE = 300  # seconds of speech that Whisper gets at once
_LEAST_SKIPPED, _FEWEST_WORDS = 2.0, 0.5  # seconds, and words in a second; people say two or three
_DECODING = {
    "word_timestamps": True,
    "beam_size": 1,
    "condition_on_previous_text": False,  # with it, one error is repeated for minutes
    "language_detection_segments": 4,
    "language_detection_threshold": 0.8,
}
_loading = threading.Lock()


class Whisper:
    """Call it with a stream and its speech. Threads may share it, and a process loads each model once."""

    def __init__(self, folder: Path, language: str | None, device: str) -> None:
        with _loading:
            self._network = _load(folder, device, os.getpid())
        self._language, known = language, self._network.supported_languages
        if language and language not in known:
            raise SubtoolsError(f"{language} is not the code of a language, such as en; {suggestion(language, known)}")

    def __call__(self, stream: Stream, speech: Array) -> Transcript:
        """Whisper hears only the `speech` [regions, 2], as it makes up words for silence and music."""
        passages = list(_passages(union(_padded(speech, stream).tolist())))
        lines, language = self._recognize(stream, passages, self._language, "transcription")
        # Whisper sometimes skips a sentence. Speech that is left almost without words is heard again, alone.
        skipped = _padded(speech[_is_skipped(speech, [word for line in lines for word in line])], stream)
        if len(skipped):
            again, _ = self._recognize(stream, list(skipped[:, None]), language, "skipped speech")
            filled = skipped[_counts(skipped, [word for line in again for word in line]) > 0]
            replaced = union(filled.tolist())
            kept = (
                [word for word in line if not covers(replaced, np.array((word.start + word.end) / 2))] for line in lines
            )
            lines = sorted(filter(None, [*kept, *again]))
        cues = [Cue(line[0].start, line[-1].end, "".join(word.word for word in line).strip()) for line in lines]
        return Transcript(cues, [word for line in lines for word in line], language)

    def _recognize(
        self, stream: Stream, passages: list[Array], language: str | None, work: str
    ) -> tuple[list[list[Word]], str | None]:
        """The words of each of Whisper's lines, and the language. A passage is regions [regions, 2] that are joined."""
        lines, pieces = [], stream.cut(np.concatenate([np.zeros((0, 2)), *passages]), _RATE)
        with stream.reporting(work) as reached:
            for regions in passages:
                samples = np.concatenate([next(pieces) for _ in regions]) / FULL_SCALE
                segments, facts = self._network.transcribe(samples.astype(np.float32), language, **_DECODING)
                language = facts.language
                for segment in segments:
                    timed = [(word.start, word.end, word.word) for word in segment.words]
                    timed = timed or [(segment.start, segment.end, segment.text)]
                    spans = unpaused(np.array([word[:2] for word in timed]), regions).tolist()
                    lines.append([Word(start, end, word[2]) for (start, end), word in zip(spans, timed, strict=True)])
                    reached(spans[-1][1])
        return lines, language


def _is_skipped(speech: Array, words: list[Word]) -> Array:
    """For each region of speech, whether it is long and has far too few words."""
    lengths = speech[:, 1] - speech[:, 0]
    return (lengths >= _LEAST_SKIPPED) & (_counts(speech, words) < _FEWEST_WORDS * lengths)


def _counts(regions: Array, words: list[Word]) -> Array:
    middles = np.sort([(word.start + word.end) / 2 for word in words])
    return np.diff(np.searchsorted(middles, regions))[:, 0]


def _padded(speech: Array, stream: Stream) -> Array:
    return (speech + np.array([-_MARGIN, _MARGIN])).clip(0, stream.seconds)


def _passages(speech: Array) -> Iterator[Array]:
    """The regions of speech, in groups that bound the memory. Only speech without a pause is cut."""
    group: list[tuple[float, float]] = []
    for first, last in speech.tolist():
        for start in np.arange(first, last, 2 * _PASSAGE):
            group.append((start, min(start + 2 * _PASSAGE, last)))
            if np.diff(group).sum() >= _PASSAGE:
                yield np.array(group)
                group = []
    if group:
        yield np.array(group)


@cache
def _load(folder: Path, device: str, process: int) -> Any:
    """`device` is auto, cpu, cuda or cuda:N. The `process` is in the key as a model's threads do not survive a fork."""
    import ctranslate2
    from faster_whisper import WhisperModel

    logging.getLogger("faster_whisper").setLevel(logging.WARNING)
    if device != "cpu" and ctranslate2.get_cuda_device_count():
        try:
            network = WhisperModel(str(folder), "cuda", int(device.partition(":")[2] or 0), "auto")
            network.encode(np.zeros((network.model.n_mels, 3000), np.float32))  # CUDA's libraries load only now
            return network
        except RuntimeError as error:
            log.warning("Whisper runs on the processor, as it cannot use the GPU: %s", error)
    try:
        return WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=max(own_cores(), 1))
    except RuntimeError as error:
        raise SubtoolsError(f"{folder} is not a Whisper model, or is damaged: {error}") from error
