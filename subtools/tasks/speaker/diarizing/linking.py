"""One label for one voice, across recordings."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

import numpy as np
from tqdm import tqdm

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip
from subtools.audio.recording import FULL_SCALE
from subtools.diarization.turns import anonymous, by_speaker
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.diarizing.naming import speech_of
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.tasks.speaker.diarizing.streams import Stream
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.recognition.enrollment import enroll_vectors
from subtools.tasks.speaker.recognition.gallery import OpenStore
from subtools.tasks.speaker.recognition.identification import Identifier
from subtools.tasks.speaker.recognition.screening import screen
from subtools.tasks.speaker.recognition.thresholds import pair_threshold


class Linker:
    """Identifies each recording's anonymous speakers among those of the earlier ones, whom it keeps in memory.

    So the rule is that of `identify`, and a recording's labels do not depend on the recordings after it.
    """

    def __init__(self, model: LoadedModel, threshold: float | str | None, far: float | None) -> None:
        if pair_threshold(model.backend, threshold, far, usual="far") is None:
            raise SubtoolsError(
                "voices cannot be matched across recordings without a threshold; run `subtools calibrate`, or give "
                "--name-threshold"
            )
        self._model, self._threshold, self._far, self._heard = model, threshold, far, OpenStore(model, None)

    def __call__(self, results: Mapping[str, Diarization], clips: Mapping[str, Clip]) -> dict[str, Diarization]:
        names = {name for result in results.values() for name in result.enrolled}
        unused = (label for label in map(anonymous, count()) if label not in names)
        return {
            key: self._linked(results[key], clips[key], unused)
            for key in tqdm(results, desc="linking", unit="recording", disable=None, leave=False, delay=2)
        }

    def _linked(self, result: Diarization, clip: Clip, unused: Iterator[str]) -> Diarization:
        unnamed = [label for label in result.speakers if label not in result.enrolled]
        if not unnamed:
            return result
        found, screened = screen(self._model, self._voices(result, clip, unnamed), self._model.sample_rate, None)
        matches: dict[int, tuple[float, str]] = {}
        if self._heard.contents().entries:
            answers = Identifier(self._heard, self._threshold, self._far)(found, screened)
            matches = {at: (answer.top[0][1], answer.speaker) for at, answer in enumerate(answers) if answer.speaker}
        best = {label: at for at, (_, label) in sorted(matches.items(), key=lambda match: match[1])}
        known = {at: label for label, at in best.items()}
        labels = [known.get(at) or next(unused) for at in range(len(unnamed))]
        # A second voice that fits a label which is taken would only compete with it for later matches.
        kept = [at for at, one in enumerate(screened) if not one.reason and (at in known or at not in matches)]
        if kept:
            vectors = found.take(np.array([screened[at].row for at in kept]))
            enroll_vectors(self._heard, [labels[at] for at in kept], vectors, replace=False)
        return _renamed(result, dict(zip(unnamed, labels, strict=True)))

    def _voices(self, result: Diarization, clip: Clip, labels: list[str]) -> list[Array]:
        """The samples in which each of these speakers talks alone on their channel."""
        spans, voices = by_speaker(result.turns), []
        with AudioReader() as reader:
            for label in labels:
                channel = result.channels.get(label)
                others = [own for name, own in spans.items() if name != label and result.channels.get(name) == channel]
                stream = Stream(reader, clip if channel is None else clip._replace(channel=channel))
                voices.append(speech_of(stream, spans[label], others, self._model.sample_rate) / FULL_SCALE)
        return voices


def _renamed(result: Diarization, labels: Mapping[str, str]) -> Diarization:
    return replace(
        result,
        turns=sorted(turn._replace(speaker=labels.get(turn.speaker, turn.speaker)) for turn in result.turns),
        embeddings={labels.get(name, name): vector for name, vector in result.embeddings.items()},
        channels={labels.get(name, name): channel for name, channel in result.channels.items()},
        transcript=result.transcript
        and [one._replace(speaker=labels.get(one.speaker, one.speaker)) for one in result.transcript],
    )
