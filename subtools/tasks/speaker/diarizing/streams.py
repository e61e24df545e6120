"""A recording as a stream of samples, from which stretches are cut in bounded memory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from tqdm import tqdm

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip
from subtools.tasks.speaker.model.loaded import LoadedModel

log = logging.getLogger(__name__)

_TOLD_EVERY = 1800  # seconds of audio, in a log that shows no bar
_PHASE_FRAME = 0.25  # seconds, in which channels are compared
_OPPOSED = -0.5  # the correlation below which they would cancel
_LEAST_INPUT = 0.3  # seconds; a shorter piece is repeated, as some networks need so much

Progress = Callable[[str, float], object]  # gets a step's name, and how far it is, from 0 to 1


class Stream:
    """One channel of a recording that `reader` can open, or a mix of all if the clip names none."""

    def __init__(self, reader: AudioReader, clip: Clip, progress: Progress | None = None) -> None:
        self._reader, self._clip, self._progress = reader, clip, progress
        self.seconds, self.channels = reader.seconds(clip), reader.recording(clip.location).channels

    def channel(self, number: int) -> "Stream":
        return Stream(self._reader, self._clip._replace(channel=number), self._progress)

    def cut(self, spans: Array, rate: int, work: str | None = None) -> Iterator[Array]:
        """The samples of each span [spans, 2] of seconds, sorted by their starts. Past the end there are zeros.

        `work` is the step whose progress this reading shows.
        """
        blocks, held, offset = self._blocks(rate), np.zeros(0, np.float32), 0
        with self.reporting(work) as reached:
            for start, stop in np.rint(spans * rate).astype(int).tolist():
                while offset + len(held) < stop and (block := next(blocks, None)) is not None:
                    passed = min(start - offset, len(held))
                    held, offset = np.concatenate([held[passed:], block]), offset + passed
                samples = held[start - offset : stop - offset]
                reached(start / rate)
                yield np.pad(samples, (0, stop - start - len(samples)))

    @contextmanager
    def reporting(self, work: str | None) -> Iterator[Callable[[float], None]]:
        """Gives a function to call with the second that `work` has reached. It moves the bar, or calls `progress`."""
        done = 0.0

        def reached(second: float) -> None:
            nonlocal done
            before, done = done, min(max(done, second), self.seconds)
            bar.update(int(done) - int(before))
            if work and self._progress:
                self._progress(work, done / self.seconds if done < self.seconds else 1.0)
            elif work and bar.disable and done // _TOLD_EVERY > before // _TOLD_EVERY:
                log.info("%s: %.0f of %.0f minutes", work, done / 60, self.seconds / 60)

        is_hidden = True if self._progress or not work else None  # None: only a terminal gets a bar
        with tqdm(total=int(self.seconds), desc=work, unit="s", disable=is_hidden, leave=False, delay=2) as bar:
            reached(0)
            yield reached
            reached(self.seconds)

    def _blocks(self, rate: int) -> Iterator[Array]:
        self._reader.rate = rate
        channels = range(self.channels) if self._clip.channel is None else [self._clip.channel]
        sources = [self._reader.blocks(self._clip._replace(channel=channel)) for channel in channels]
        for blocks in zip(*sources, strict=True):
            yield _mixed(np.stack(blocks), rate)


def embed_spans(model: LoadedModel, stream: Stream, spans: Array, work: str) -> Array:
    """[spans, dim], for spans [spans, 2] of speech in the order of their starts."""
    least = round(_LEAST_INPUT * model.sample_rate)
    pieces = (np.resize(piece, max(len(piece), least)) for piece in stream.cut(spans, model.sample_rate, work))
    # Digital silence, which a user's segments may hold, has no embedding in some networks.
    return np.nan_to_num(model.embed.of_speech(pieces), posinf=0, neginf=0)


def _mixed(channels: Array, rate: int) -> Array:
    """The mean of [channels, samples], in which a channel is turned over wherever it would cancel those before it."""
    total, firsts = channels[0], np.arange(0, channels.shape[1], round(_PHASE_FRAME * rate))
    for channel in channels[1:]:
        shared, own, other = np.add.reduceat([total * channel, channel**2, total**2], firsts, 1, np.float64)
        is_opposed = shared < _OPPOSED * np.sqrt(own * other)
        if is_opposed.any():
            signs = np.interp(np.arange(len(channel)), firsts + _PHASE_FRAME * rate / 2, 1 - 2 * is_opposed)
            channel = channel * signs.astype(np.float32)
        total = total + channel
    return total / len(channels)
