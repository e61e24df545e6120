"""An utterance's features and VAD decisions, from whichever of the audio and the archives can give them."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip, ClipTable
from subtools.errors import DataError, SubtoolsError
from subtools.features.conditions import Conditions, without_mirror_image
from subtools.features.detectors.base import Detector, Utterance
from subtools.features.extractors.base import FeatureOptions, Frames
from subtools.features.frontend import Frontend, NoSpeechError
from subtools.features.trimming import frames_with_sound, trimmed
from subtools.files.text import to_bytes
from subtools.kaldi.archives import read_entry
from subtools.kaldi.datadir import DataDir

MAX_SECTION = 3600  # seconds of audio whose features are in memory at once, at 115 MB for each copy of 80 bins
_BLOCK = 2**20  # samples


def seeded_by(key: str, seed: int = 0) -> np.random.Generator:
    """A generator seeded by the utterance id, so that results do not depend on the number of jobs."""
    return np.random.default_rng([seed, int.from_bytes(hashlib.sha256(to_bytes(key)).digest()[:8])])


class Section(NamedTuple):
    """A part of a recording that is embedded alone."""

    features: Array
    conditions: Conditions


class ClipFeatures:
    """Computes the features of a clip, which `reader` gives at the options' rate."""

    def __init__(self, options: FeatureOptions, reader: AudioReader) -> None:
        self.reader, self._options = reader, options

    def __call__(self, clip: Clip, dither: np.random.Generator | None = None) -> Frames:
        return self._extract(clip, self.reader.blocks(clip), dither)

    def finished(self, clip: Clip, frontend: Frontend) -> Array:
        """The features after every step of `frontend`."""
        return frontend.finish(self(clip), lambda: self.reader.blocks(clip))

    def sections(self, clip: Clip, frontend: Frontend, *, trim: bool) -> Iterator[Section]:
        """What to embed of a clip. One of over MAX_SECTION is cut into equal sections, so that memory is bounded.

        With `trim`, long pauses and digital silence are cut out. Without it, all the audio counts as speech.
        """
        self.reader.warns_of_upsampling = False  # a model's rate is fixed, and its calibration knows the bandwidth
        seconds = self.reader.seconds(clip)
        edges = np.linspace(clip.start, clip.start + seconds, math.ceil(seconds / MAX_SECTION) + 1).tolist()
        parts = [clip]
        if seconds > MAX_SECTION:
            parts = [clip._replace(start=start, end=end) for start, end in pairwise(edges)]
            parts = [part for part in parts if not self._is_silent(part)] or parts[:1]
        speechless, has_speech = None, False
        for part in parts:
            with suppress(NoSpeechError):
                section = self._section(part, frontend, trim)
                if section.conditions.speech:
                    has_speech = True
                    yield section
                else:
                    speechless = section
        if not has_speech:
            if speechless is None:
                raise NoSpeechError
            yield speechless

    def _section(self, clip: Clip, frontend: Frontend, trim: bool) -> Section:
        samples = self.reader.read(clip)
        speech = len(samples) / frontend.rate
        if trim:
            samples, speech = trimmed(samples, frontend.rate)
        conditions = Conditions.of(samples, frontend.rate, speech)
        if trim:
            samples = without_mirror_image(samples, frontend.rate, conditions)
        pieces = np.split(samples, range(_BLOCK, len(samples), _BLOCK))
        features = frontend.finish(self._extract(clip, pieces), lambda: pieces)
        return Section(features, conditions)

    def _extract(self, clip: Clip, pieces: Iterable[Array], dither: np.random.Generator | None = None) -> Frames:
        options = self._options
        rate = self.reader.recording(clip.location).rate
        may_resample = options.allow_downsample if rate > options.rate else options.allow_upsample
        if rate != options.rate and may_resample is False:
            raise DataError(f"{clip.location} is at {rate} Hz, not {options.rate}, and the options forbid resampling")
        if (seconds := self.reader.seconds(clip)) < options.min_duration:
            raise DataError(f"it lasts {seconds:g} s, less than --min-duration={options.min_duration:g}")
        frames = Frontend(options).extract(pieces, dither)
        if not len(frames.features):
            raise DataError(f"{clip.location}: it has {len(self.reader.span(clip))} samples, too few for one frame")
        return frames

    def _is_silent(self, clip: Clip) -> bool:
        """Whether every sample is zero. That is far quicker to see before resampling than in the features."""
        recording, span, channel = self.reader.recording(clip.location), self.reader.span(clip), clip.channel or 0
        blocks = (recording.read(start, min(start + _BLOCK, span.stop), channel) for start in span[::_BLOCK])
        return channel < recording.channels and not any(block.any() for block in blocks)


class AudioFeatures:
    """Computes features from a data directory's audio."""

    def __init__(self, data: DataDir, options: FeatureOptions, notes: Counter[str]) -> None:
        self.clips, self.reader = ClipTable(data, options.channel), AudioReader(options.rate)
        self.reader.notes = notes
        self.of_clip, self._dithers = ClipFeatures(options, self.reader), bool(options.dither)

    def __call__(self, key: str, *, dither: bool = False) -> Frames:
        return self.of_clip(self.clips[key], seeded_by(key) if dither and self._dithers else None)

    def audio(self, key: str) -> Iterator[Array]:
        return self.reader.blocks(self.clips[key])


class StoredFeatures:
    """Reads a data directory's feats.scp and vad.scp. `options` are those that made the features, if known."""

    def __init__(self, data: DataDir, options: FeatureOptions | None, notes: Counter[str]) -> None:
        self._data, self._frontend, self._notes = data, Frontend(options), notes
        self._energy_column = options.energy_column if options else 0  # without a record, as in Kaldi
        self._tables = {name: data.table(name) for name in ("feats.scp", "vad.scp")}

    def features(self, key: str) -> Array:
        features = self._entry("feats.scp", key)
        if features.ndim != 2 or not len(features):
            raise DataError(f"{self._tables['feats.scp'][key]} is empty, or not a matrix")
        return features.astype(np.float32, copy=False)

    def stored_vad(self, key: str) -> Array:
        return self._entry("vad.scp", key)

    def computed_vad(self, key: str, features: Array, vad: Detector) -> Array:
        """The audio is read only if the detector asks for it, or for a log energy that the features lack."""

        def log_energy() -> Array:
            if self._energy_column is not None:
                return features[:, self._energy_column]
            energy = self._audio(key).log_energy
            if len(energy) != len(features):
                raise DataError(
                    f"its audio gives {len(energy)} frames and feats.scp has {len(features)}; run make-features"
                )
            return energy

        rate, shift = self._frontend.rate if self._frontend.takes_audio else 0, self._frontend.frame_seconds
        return vad.detect(Utterance(lambda: self._audio.audio(key), log_energy, rate, len(features), shift))

    @cached_property
    def _audio(self) -> AudioFeatures:
        if not self._data.has("wav.scp"):
            raise SubtoolsError("the VAD needs the log energy, which these features lack, and there is no wav.scp")
        return AudioFeatures(self._data, self._frontend.options, self._notes)

    def _entry(self, name: str, key: str) -> Array:
        if key not in self._tables[name]:
            raise DataError(f"it is not in {name}")
        return read_entry(self._tables[name][key])


class NetworkInput:
    """Brings an utterance to the `wanted` front end: from the audio, or from features that went through `given`."""

    def __init__(self, data: DataDir, wanted: Frontend, given: Frontend | None, notes: Counter[str]) -> None:
        self._data, self._given, self._notes = data, given or Frontend(), notes
        self._wanted, self._steps = wanted, wanted.lacking_in(self._given)
        self._stored = StoredFeatures(data, given.features or wanted.features, notes) if given else None
        self._use_stored_vad = data.has("vad.scp") and wanted.shares_vad(self._given)

    @cached_property
    def _audio(self) -> AudioFeatures:
        return AudioFeatures(self._data, self._wanted.options, self._notes)

    def __call__(self, key: str) -> Array:
        if not self._stored:
            return self._audio.of_clip.finished(self._audio.clips[key], self._wanted)
        features = self._stored.features(key)
        return self._steps.normalize(features, self._voiced(self._stored, key, features))

    def sections(self, key: str, *, trim: bool) -> Iterable[tuple[Array, Conditions | None]]:
        """What to embed; see `ClipFeatures.sections`. Stored features come whole, and their conditions are unknown."""
        if not self._stored:
            return self._audio.of_clip.sections(self._audio.clips[key], self._wanted, trim=trim)
        features = self._stored.features(key)
        if trim and self._given.is_raw and not (kept := frames_with_sound(features, self._steps.frame_seconds)).all():
            return [(part, None) for part in self._without_zeros(self._stored, key, features, kept)]
        return [(self._steps.normalize(features, self._voiced(self._stored, key, features)), None)]

    def _without_zeros(self, stored: StoredFeatures, key: str, features: Array, kept: Array) -> list[Array]:
        """Only the audio gives exactly the same embedding, as the zeros have also moved the frames' edges."""
        if self._given.takes_audio and self._wanted.takes_audio and self._data.has("wav.scp"):
            with suppress(DataError):  # the files may be gone
                sections = self._audio.of_clip.sections(self._audio.clips[key], self._wanted, trim=True)
                return [section.features for section in sections]
        voiced = self._voiced(stored, key, features)
        if voiced is not None and len(voiced) == len(kept):  # `normalize` refuses another length
            voiced = voiced[kept]
        return [self._steps.normalize(features[kept], voiced)]

    def _voiced(self, stored: StoredFeatures, key: str, features: Array) -> Array | None:
        if not self._steps.voiced_only:
            return None
        if self._use_stored_vad:
            return stored.stored_vad(key)
        return stored.computed_vad(key, features, self._steps.detector)
