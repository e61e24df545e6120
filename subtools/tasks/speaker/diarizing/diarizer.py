"""From a recording to its speakers' turns."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip
from subtools.backend.transforms import apply_steps
from subtools.diarization.activity import Activity
from subtools.diarization.clustering import ClusterOptions, cluster
from subtools.diarization.pieces import Pieces
from subtools.diarization.tables import with_count
from subtools.diarization.turns import Turn, anonymous, by_speaker, covers, merged
from subtools.errors import SubtoolsError
from subtools.features.detectors.silero import runs
from subtools.features.options import option, require
from subtools.kaldi.options import load_options
from subtools.tasks.speaker.diarizing.naming import Names, speech_of
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.tasks.speaker.diarizing.segmentation import WINDOWS, Segmenter, find_segmentation
from subtools.tasks.speaker.diarizing.streams import Stream
from subtools.tasks.speaker.diarizing.windows import Windows
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.recognition.gallery import OpenStore

log = logging.getLogger(__name__)

_LEAST_INPUT = 0.3  # seconds; a shorter piece is repeated, as some networks need so much
_LEVEL_FRAME, _LEVEL_RATE = 0.1, 8000  # seconds and hertz, at which the channels' levels are compared
_CROSSTALK = 0.01  # of the loudest channel's power; what is fainter has leaked from there


@dataclass(frozen=True)
class DiarizeOptions(ClusterOptions):
    """The options of `subtools diarize` and `SpeakerModel.diarize`, under the same names."""

    segmentation: str = option("auto", "local; windows; auto, which is local if its model can be had; or an ONNX file")
    speech_threshold: float = option(0.4, "the probability from which there is speech; lower it for distant speech")
    min_pause: float = option(0.5, "seconds; a shorter pause does not end a turn")
    channel: int | None = option(None, "the channel to read, from 0 (default: the mean of all)")
    per_channel: bool = option(False, "take each channel as one party, as in a call")
    name_threshold: str | None = option(None, "for the store: a number, or the back end's eer or far (default: far)")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.speech_threshold < 1, "--speech-threshold must be between 0 and 1")
        require(self.min_pause >= 0, "--min-pause cannot be negative")
        require((self.channel or 0) >= 0, "channels count from 0")
        require(not self.per_channel or self.channel is None, "--per-channel reads every channel, so give no --channel")


class Heard(NamedTuple):
    """What the networks make of a stream. Clustering it again costs little."""

    route: Activity | Windows
    embeddings: Array  # of the route's spans, as the network gives them
    pieces: Pieces


class Voice(NamedTuple):
    """One speaker of a recording, who has no name yet."""

    spans: Array
    embedding: Array
    seconds: float  # behind the embedding
    channel: int | None


class Diarizer:
    """Call it with a recording. It holds the models, and with a `store` it names the speakers who are enrolled."""

    def __init__(self, model: LoadedModel, options: DiarizeOptions, store: OpenStore | Path | None = None) -> None:
        self._model, self._options, self._backend = model, options, model.backend
        self._names = Names(model, store, options.name_threshold) if store else None
        graph = find_segmentation(options.segmentation)
        self._segmenter = None if graph == WINDOWS else Segmenter(graph)

    def __call__(
        self, reader: AudioReader, clip: Clip, speech: Array | None = None, count: int | None = None
    ) -> Diarization:
        """`speech` [regions, 2] takes the place of speech detection, and `count` that of the options' counts."""
        channel = self._options.channel if clip.channel is None else clip.channel
        stream, options = Stream(reader, clip._replace(channel=channel)), with_count(self._options, count)
        if self._options.per_channel and clip.channel is None and stream.channels > 1:
            voices, warnings = list(self._parties(stream, speech)), []
            if not options.least <= len(voices) <= (options.most or len(voices)):
                warnings.append(f"each channel is one party, which makes {len(voices)}, whatever number was given")
        else:
            voices, warnings = self.voices(self.hear(stream, speech), options, channel)
            if self._options.per_channel:
                warnings.append("it has one channel, so the parties were told apart by their voices")
        return self._named(stream, voices, warnings if voices else ["no speech was found"])

    def hear(self, stream: Stream, speech: Array | None = None) -> Heard:
        """`speech` [regions, 2] takes the place of speech detection."""
        return next(self.hear_each(stream, [self._options.speech_threshold if speech is None else speech]))

    def hear_each(self, stream: Stream, choices: Iterable[Array | float]) -> Iterator[Heard]:
        """For each speech threshold, or each set of regions. The segmentation runs once for all."""
        chunks = self._segmenter(stream) if self._segmenter else None
        for speech in choices:
            route = Activity(*chunks, stream.seconds, speech) if chunks else Windows(stream, speech)
            embeddings = self._embedded(stream, route.spans)
            if len(embeddings):
                pieces = Pieces(route.spans, apply_steps(self._backend.steps, embeddings), route.links())
            else:
                pieces = Pieces(route.spans, embeddings)
            yield Heard(route, embeddings, pieces)

    def _embedded(self, stream: Stream, spans: Array) -> Array:
        rate = self._model.sample_rate
        least = round(_LEAST_INPUT * rate)
        pieces = (np.resize(piece, max(len(piece), least)) for piece in stream.cut(spans, rate, "embedding"))
        # Digital silence, which a user's segments may hold, has no embedding in some networks.
        return np.nan_to_num(self._model.embed.of_speech(pieces), posinf=0, neginf=0)

    def voices(
        self, heard: Heard, options: ClusterOptions, channel: int | None = None
    ) -> tuple[list[Voice], list[str]]:
        """The speakers of a stream, and the warnings about their number."""
        if not len(heard.pieces):
            return [], []
        labels, warnings = cluster(heard.pieces, options, self._backend.plda)
        spans, voices = by_speaker(heard.route.turns(labels), self._options.min_pause), []
        for label in range(labels.max() + 1):
            weights = heard.pieces.weights * (labels == label)
            embedding = (weights @ heard.embeddings / weights.sum()).astype(np.float32)
            if anonymous(label) in spans:
                voices.append(Voice(spans[anonymous(label)], embedding, float(weights.sum()), channel))
        return voices, warnings

    def _parties(self, stream: Stream, speech: Array | None) -> Iterator[Voice]:
        """One speaker for each channel, less what has leaked into it from the others."""
        streams = [stream.channel(number) for number in range(stream.channels)]
        frames = (np.arange(np.ceil(stream.seconds / _LEVEL_FRAME))[:, None] + [0, 1]) * _LEVEL_FRAME
        powers = np.array([[part.var() for part in own.cut(frames, _LEVEL_RATE, "levels")] for own in streams])
        powers = maximum_filter1d(powers, 3, 1)
        for number, own in enumerate(streams):
            for voice in self.voices(self.hear(own, speech), ClusterOptions(num_speakers=1), number)[0]:
                leaks = runs(powers[number] <= _CROSSTALK * powers.max(0)) * _LEVEL_FRAME
                edges = np.unique(np.concatenate([voice.spans, leaks]))
                cells = np.column_stack([edges[:-1], edges[1:]])
                kept = cells[covers(voice.spans, cells.mean(1)) & ~covers(leaks, cells.mean(1))]
                if kept.size and np.diff(kept).max() > _LEAST_INPUT:
                    yield voice._replace(spans=kept)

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
            merged(turns, self._options.min_pause),
            {name: voice.embedding for name, voice in named.items()},
            enrolled,
            {name: voice.channel for name, voice in named.items() if voice.channel is not None},
            warnings,
        )


def diarize_audio(
    model: LoadedModel,
    audio: Audio,
    sample_rate: int | None,
    store: OpenStore | Path | None,
    options: Mapping[str, object],
) -> Diarization:
    """`SpeakerModel.diarize`."""
    if recordings.is_list(audio):
        raise SubtoolsError("diarize takes one recording at a time")
    diarizer = Diarizer(model, load_options(DiarizeOptions, overrides=options), store)
    name = recordings.name_of(audio, 0)
    with AudioReader() as reader:
        result = diarizer(reader, Clip(recordings.hold(reader, audio, sample_rate, name)))
    for warning in result.warnings:
        log.warning("%s: %s", name, warning)
    return result
