"""Which channel of a recording to decide on, when the user has chosen none.

Ordinary stereo has one voice on every channel that has speech. A call has a party on each, and then only the user
knows which is meant.
"""

from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip
from subtools.backend.scoring import Scorer
from subtools.features.trimming import trimmed
from subtools.tasks.speaker.model.embedding import MIN_SPEECH, speech_seconds
from subtools.tasks.speaker.model.loaded import LoadedModel

_EXAMINED = 300  # seconds from the start
_FRAME = 0.1  # seconds, for levels
_LOUD = -12  # decibels from a channel's usual peak; weaker frames are pauses and echoes
_APART, _MOST_APART = 12, 0.1  # two microphones on one talker differ by so many dB in at most this share of frames
_FAR_APART, _MOST_FAR_APART = 20, 5  # and so many in at most this number, which shows a party who says little
_ANOTHERS = 6  # decibels by which a frame is louder on another channel, if it is that channel's party who speaks
_ECHO = 5  # frames by which an echo may be late
_FAINT = 20  # decibels below the loudest channel
_FALSE_ACCEPTS = 0.001  # for taking two parties as one; they share a line, so more will pass


def choose_channel(model: LoadedModel, reader: AudioReader, clip: Clip) -> tuple[int, bool]:
    """The channel to use, and whether another channel has a different voice."""
    count, rate = reader.recording(clip.location).channels, model.sample_rate
    start = clip._replace(end=clip.start + _EXAMINED) if reader.seconds(clip) > _EXAMINED else clip
    samples = np.stack([reader.read(start._replace(channel=channel)) for channel in range(count)])
    size = round(_FRAME * rate)
    if samples.shape[1] < size:
        return 0, False
    frames = samples[:, : samples.shape[1] // size * size].reshape(count, -1, size)
    levels = 10 * np.log10(frames.var(2) + 1e-6)
    peaks = np.percentile(levels, 95, axis=1)
    levels -= peaks[:, None]
    used = list(range(count))
    if not _move_together(levels):  # only then is the speech detector worth its time
        used = [channel for channel in used if trimmed(samples[channel], rate)[1] >= MIN_SPEECH] or [0]
    chosen = next(channel for channel in used if peaks[channel] >= peaks[used].max() - _FAINT)
    if _move_together(levels[used]):
        return chosen, False
    own = [frames[channel, _without_leaks(levels[used], at)].ravel() for at, channel in enumerate(used)]
    return chosen, not _is_one_voice(model, own)


def _move_together(levels: Array) -> bool:
    """Whether all channels of [channels, frames] get louder and softer together, as they do with one source."""
    for first, second in combinations(levels, 2):
        difference = (first - second)[np.maximum(first, second) > _LOUD]
        apart = np.abs(difference - np.median(difference))
        if np.mean(apart > _APART) > _MOST_APART or np.sum(apart > _FAR_APART) > _MOST_FAR_APART:
            return False
    return True


def _without_leaks(levels: Array, channel: int) -> Array:
    """Which frames of a channel are not another's party, heard through a leak or an echo."""
    padded = np.pad(levels, ((0, 0), (_ECHO, _ECHO)), "edge")
    levels = sliding_window_view(padded, 2 * _ECHO + 1, axis=1).max(2)
    lead = levels[channel] - np.delete(levels, channel, 0).max(0)
    # Halfway between its lead when its own party speaks and when another does, whichever of them is the louder.
    middle = np.percentile(lead[levels.max(0) > _LOUD], [5, 95]).mean()
    return lead >= middle - _ANOTHERS


def _is_one_voice(model: LoadedModel, channels: list[Array]) -> bool:
    if not model.backend_fits or "far" not in model.backend.thresholds:
        return False
    if min(map(len, channels)) < MIN_SPEECH * model.sample_rate:
        return False
    found, others = model.embed.of_samples(channels), np.arange(1, len(channels))
    if min(speech_seconds(found)) < MIN_SPEECH:
        return False
    scores = Scorer(model.backend, found, found).scores(np.zeros_like(others), others)
    return bool(scores.min() >= model.backend.far_threshold(_FALSE_ACCEPTS))
