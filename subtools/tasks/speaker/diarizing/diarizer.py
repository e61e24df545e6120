"""From a recording to its speakers' turns."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip
from subtools.backend.transforms import apply_steps
from subtools.diarization import crosstalk
from subtools.diarization.activity import Activity
from subtools.diarization.clustering import NOBODY, cluster
from subtools.diarization.options import ClusterOptions, DiarizeOptions
from subtools.diarization.pieces import Pieces
from subtools.diarization.turns import Turn, anonymous, bridged, by_speaker, covers, merged, union, without
from subtools.errors import SubtoolsError
from subtools.files import absolute
from subtools.kaldi.options import load_options
from subtools.tasks.speaker.diarizing.naming import Names, speech_of
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.tasks.speaker.diarizing.segmentation import WINDOWS, Segmenter, find_segmentation
from subtools.tasks.speaker.diarizing.streams import Progress, Stream, embed_spans
from subtools.tasks.speaker.diarizing.transcribing import WordSource, add_words
from subtools.tasks.speaker.diarizing.whisper import Whisper
from subtools.tasks.speaker.diarizing.windows import Windows, detect_speech
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.recognition.gallery import OpenStore
from subtools.transcripts.reading import Transcript

log = logging.getLogger(__name__)

_CRUMB = 0.3  # seconds; less than this beside a leak is part of the leak
_LEVEL_RATE = 8000  # hertz, at which the channels' levels are compared


class Heard(NamedTuple):
    """What the networks make of a stream. Clustering it again costs little."""

    route: Activity | Windows
    embeddings: Array  # of the route's spans, as the network gives them
    pieces: Pieces

    def mean(self, rows: Array) -> Array:
        return np.average(self.embeddings[rows], 0, self.pieces.weights[rows]).astype(np.float32)


class Voice(NamedTuple):
    """One speaker of a recording, who has no name yet."""

    spans: Array
    embedding: Array
    channel: int | None


class Diarizer:
    """Call it with a recording. It holds the models, and with a `store` it names the speakers who are enrolled."""

    def __init__(self, model: LoadedModel, options: DiarizeOptions, store: OpenStore | Path | None = None) -> None:
        self._model, self._options, self._backend = model, options, model.backend
        self._names = Names(model, store, options.name_threshold, options.far) if store else None
        graph = find_segmentation(options.segmentation)
        self._segmenter = None if graph == WINDOWS else Segmenter(graph)

    def __call__(
        self,
        reader: AudioReader,
        clip: Clip,
        speech: Array | None = None,
        count: int | None = None,
        words: Transcript | Whisper | None = None,
        progress: Progress | None = None,
    ) -> Diarization:
        """`speech` [regions, 2] takes the place of speech detection, and `count` that of the options' counts."""
        channel = self._options.channel if clip.channel is None else clip.channel
        stream, options = Stream(reader, clip._replace(channel=channel), progress), self._options.with_count(count)
        powers = _powers(stream) if options.per_channel and channel is None and stream.channels > 1 else None
        if powers is not None and powers.size and not crosstalk.are_copies(powers):
            voices, warnings = list(self._parties(stream, crosstalk.leaks(powers), speech)), []
            if not options.least <= len(voices) <= (options.most or len(voices)):
                warnings.append(f"each channel is one party, which makes {len(voices)}, whatever number was given")
        else:
            voices, warnings = self.voices(self.hear(stream, speech), options, channel)
            if options.per_channel:
                warnings.append("it has one channel, or copies of one, so the parties were told apart by their voices")
        result = self._named(stream, voices, warnings if voices else ["no speech was found"])
        return result if words is None else add_words(result, words, stream, self._model)

    def hear(self, stream: Stream, speech: Array | None = None) -> Heard:
        """`speech` [regions, 2] takes the place of speech detection."""
        return next(self.hear_each(stream, [self._options.speech_threshold if speech is None else speech]))

    def hear_each(self, stream: Stream, choices: Iterable[Array | float]) -> Iterator[Heard]:
        """For each speech threshold, or each set of regions. The segmentation runs once for all."""
        chunks, detected = self._segmenter(stream) if self._segmenter else None, detect_speech(stream)
        for speech in choices:
            route = (
                Activity(*chunks, detected, stream.seconds, speech)
                if chunks
                else Windows(detected, stream.seconds, speech)
            )
            embeddings = embed_spans(self._model, stream, route.spans, "embedding")
            transformed = apply_steps(self._backend.steps, embeddings) if len(embeddings) else embeddings
            yield Heard(route, embeddings, route.pieces(transformed))

    def voices(
        self, heard: Heard, options: ClusterOptions, channel: int | None = None
    ) -> tuple[list[Voice], list[str]]:
        """The speakers of a stream, and the warnings about their number."""
        labels, warnings = cluster(heard.pieces, options, self._backend.plda)
        if (labels == NOBODY).all():
            return [], []
        spans = by_speaker(bridged(heard.route.turns(labels), self._options.min_pause))
        speakers = [label for label in range(labels.max() + 1) if anonymous(label) in spans]
        return [Voice(spans[anonymous(one)], heard.mean(labels == one), channel) for one in speakers], warnings

    def _parties(self, stream: Stream, leaks: list[Array], speech: Array | None) -> Iterator[Voice]:
        """One speaker for each channel, less what has leaked into it from the others."""
        for number, leaked in enumerate(leaks):
            heard = self.hear(stream.channel(number), speech)
            for voice in self.voices(heard, ClusterOptions(num_speakers=1))[0]:
                spans = without(voice.spans, leaked)
                is_crumb = (np.diff(spans)[:, 0] < _CRUMB) & np.isin(spans, leaked).any(1)
                spans = union(spans[~is_crumb].tolist(), self._options.min_pause)
                if (is_own := covers(spans, heard.pieces.spans.mean(1))).any():
                    yield Voice(spans, heard.mean(is_own), number)

    def _speech(self, stream: Stream, voice: Voice, voices: list[Voice]) -> Array:
        others = [other.spans for other in voices if other is not voice and other.channel == voice.channel]
        own = stream if voice.channel is None else stream.channel(voice.channel)
        return speech_of(own, voice.spans, others, self._model.sample_rate)

    def _named(self, stream: Stream, voices: list[Voice], warnings: list[str]) -> Diarization:
        voices, matches = sorted(voices, key=lambda voice: voice.spans[0, 0]), {}
        if self._names and voices:
            matches = self._names([self._speech(stream, voice, voices) for voice in voices])
        enrolled = dict(matches.values())
        free = (name for name in map(anonymous, count()) if name not in enrolled)
        named = {matches[row][0] if row in matches else next(free): voice for row, voice in enumerate(voices)}
        turns = [Turn(start, end, name) for name in named for start, end in named[name].spans.round(3).tolist()]
        return Diarization(
            merged(turns),
            {name: voice.embedding for name, voice in named.items()},
            enrolled,
            {name: voice.channel for name, voice in named.items() if voice.channel is not None},
            warnings,
            "local" if self._segmenter else WINDOWS,
            round(stream.seconds, 3),
        )


def _powers(stream: Stream) -> Array:
    """[channels, frames], for the frames in which crosstalk is judged."""
    seconds, size = np.arange(np.ceil(stream.seconds))[:, None] + [0, 1], round(crosstalk.FRAME * _LEVEL_RATE)
    channels = (stream.channel(number).cut(seconds, _LEVEL_RATE, "levels") for number in range(stream.channels))
    return np.reshape([[second.reshape(-1, size).var(1) for second in own] for own in channels], (stream.channels, -1))


def diarize_audio(
    model: LoadedModel,
    audio: Audio,
    sample_rate: int | None,
    store: OpenStore | Path | None,
    options: Mapping[str, object],
    source: WordSource | Transcript,
    progress: Progress | None,
) -> Diarization:
    """`SpeakerModel.diarize`."""
    if recordings.is_list(audio):
        raise SubtoolsError("diarize takes one recording at a time")
    diarizer = Diarizer(model, load_options(DiarizeOptions, overrides=options), store)
    name = recordings.name_of(audio, 0)
    key = "_".join(Path(name).stem.split())
    words = source if isinstance(source, Transcript) else source.load([key], model.device)[key]
    with AudioReader() as reader:
        result = diarizer(
            reader, Clip(recordings.hold(reader, audio, sample_rate, name)), words=words, progress=progress
        )
    for warning in result.warnings:
        log.warning("%s: %s", name, warning)
    file = recordings.file_of(audio)
    return replace(result, audio=file and absolute(file))
