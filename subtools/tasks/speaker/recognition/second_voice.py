"""Noticing a second voice in a recording that should have one.

Short windows of the speech are embedded, and split into the two groups that differ most. One voice scores nearly as
high across that split as within the groups, and two voices score far lower. The ratio needs no calibration.
"""

from itertools import takewhile
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip
from subtools.backend.transforms import apply_steps, unit_length
from subtools.features.detectors.silero import runs
from subtools.features.trimming import find_speech
from subtools.tasks.speaker.model.loaded import LoadedModel

_EXCERPTS, _EXCERPT = 8, 15.0  # of a recording that is longer than all of them together; seconds
_WINDOW = (1.0, 1.5)  # seconds; between these, a quarter of the speech
_WINDOWS = (5, 40)  # the fewest that can be judged, and the most that are embedded
_LEAST_SHARE = 0.15  # of the windows; less may be a laugh or a cough
_CHANNEL_STEPS = ("telephone", "wccn", "nap")  # of a back end; centring and LDA would move the ratio's scale
# Chosen with CAM++ on every second speaker of four kinds of speech. tests/bench/second_voice.py measures the others.
_RATIO, _FOR_SHARE, _FOR_FEW_WINDOWS = 0.545, 0.33, 0.2
_LEAST_WITHIN = 0.2  # a model that scores one voice lower than this from window to window cannot tell


class Split(NamedTuple):
    """A recording's windows in two groups."""

    within: float  # the mean cosine of two windows of one group
    across: float  # and of different groups
    windows: int  # that lie wholly in the smaller group
    share: float  # of all windows, in that group
    spans: Array  # [stretches, 2]: the seconds at which the smaller group speaks

    @property
    def is_two_voices(self) -> bool:
        # By chance, a few windows or a small part of a recording lie further from the rest.
        limit = _RATIO + _FOR_SHARE * self.share - _FOR_FEW_WINDOWS / self.windows
        return self.within >= _LEAST_WITHIN and self.across < limit * self.within


def second_voice(model: LoadedModel, reader: AudioReader, clip: Clip) -> str | None:
    """Where a second voice is, as in `at 8.0-12.5 s`, or None if there is none. `reader` has the model's rate."""
    split = split_voices(model, reader, clip)
    if split is None or not split.is_two_voices:
        return None
    places = [f"{start:.1f}-{end:.1f}" for start, end in split.spans[:3].tolist()]
    return f"at {', '.join(places)} s" + (", and later" if len(split.spans) > 3 else "")


def split_voices(model: LoadedModel, reader: AudioReader, clip: Clip) -> Split | None:
    """None for a recording with too little speech to split."""
    rate = model.sample_rate
    if reader.seconds(clip) < _WINDOW[0] * (_WINDOWS[0] + 1) / 2:
        return None
    speech, spans = _speech_of(reader, clip, rate)
    size = round(np.clip(len(speech) / 4, *np.multiply(_WINDOW, rate)))
    count = min(round(2 * len(speech) / size) - 1, _WINDOWS[1])
    if count < _WINDOWS[0]:
        return None
    starts = np.linspace(0, len(speech) - size, count).astype(int)
    vectors = model.embed.of_speech(speech[start : start + size] for start in starts)
    steps = takewhile(lambda step: step.kind in _CHANNEL_STEPS, model.backend.steps if model.backend_fits else [])
    vectors = unit_length(apply_steps(list(steps), vectors))
    if not np.isfinite(vectors).all():
        return None
    is_minor = _best_split(vectors)
    is_kept = _without_straddlers(vectors, is_minor)
    # Windows that overlap share their sounds, and would score high whoever speaks.
    pairs = (np.abs(starts[:, None] - starts) > 0.75 * size) & is_kept & is_kept[:, None]
    cosines, is_same = vectors @ vectors.T, is_minor == is_minor[:, None]
    if not (pairs & is_same).any() or not (pairs & ~is_same).any():
        return None
    first, stop = runs(is_minor).T
    return Split(
        float(cosines[pairs & is_same].mean()),
        float(cosines[pairs & ~is_same].mean()),
        int(np.sum(is_minor & is_kept)),
        float(is_minor.mean()),
        _in_recording(np.column_stack([starts[first], starts[stop - 1] + size - 1]) / rate, spans),
    )


def _speech_of(reader: AudioReader, clip: Clip, rate: int) -> tuple[Array, Array]:
    """The samples of the speech, joined, and the seconds [stretches, 2] of the recording that they are from."""
    seconds, parts = reader.seconds(clip), [clip]
    if seconds > _EXCERPTS * _EXCERPT:
        starts = clip.start + np.linspace(0, seconds - _EXCERPT, _EXCERPTS)
        parts = [clip._replace(start=start, end=start + _EXCERPT) for start in starts.tolist()]
    speech, spans = [np.zeros(0, np.float32)], []
    for part in parts:
        samples = reader.read(part)
        found = find_speech(samples, rate)[1]
        speech += [samples[first:stop] for first, stop in np.rint(found * rate).astype(int)]
        spans.append(part.start + found)
    return np.concatenate(speech), np.concatenate(spans)


def _in_recording(times: Array, spans: Array) -> Array:
    """Times in the joined speech, as times in the recording."""
    ends = np.cumsum(spans[:, 1] - spans[:, 0])
    stretch = np.searchsorted(ends, times, "right").clip(max=len(ends) - 1)
    return spans[stretch, 1] - (ends[stretch] - times)


def _best_split(vectors: Array) -> Array:
    """Whether each vector is in the smaller group, for the cut along their main axis that parts the means most."""
    count, centred = len(vectors), vectors - vectors.mean(0)
    order = np.argsort(np.linalg.svd(centred, full_matrices=False)[0][:, 0])
    least = max(2, round(_LEAST_SHARE * count))
    sizes = np.arange(least, count - least + 1)
    scatter = np.square(centred[order].cumsum(0)[sizes - 1]).sum(1) / (sizes * (count - sizes))
    is_first = np.isin(np.arange(count), order[: sizes[scatter.argmax()]])
    is_other = is_first != is_first[0]  # of equal groups, the one that starts later is the second voice
    return is_other if 2 * is_other.sum() <= count else ~is_other


def _without_straddlers(vectors: Array, is_minor: Array) -> Array:
    """Which windows to keep. At each change of group, the less decided of the two may hold both voices."""
    minor, major = unit_length(np.stack([vectors[is_minor].mean(0), vectors[~is_minor].mean(0)]))
    decided = np.abs(vectors @ (minor - major))
    is_kept = np.ones(len(vectors), bool)
    for change in np.flatnonzero(np.diff(is_minor)):
        window = change + int(decided[change + 1] < decided[change])
        if np.sum(is_kept & (is_minor == is_minor[window])) > 1:
            is_kept[window] = False
    return is_kept
