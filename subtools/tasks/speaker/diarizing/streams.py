"""A recording as a stream of samples, from which stretches are cut in bounded memory."""

import logging
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip

log = logging.getLogger(__name__)

_TOLD_EVERY = 1800  # seconds of audio, in a log that shows no bar
_PHASE_FRAME = 0.25  # seconds, in which channels are compared
_OPPOSED = -0.5  # the correlation below which they would cancel


class Stream:
    """One channel of a recording that `reader` can open, or a mix of all if the clip names none."""

    def __init__(self, reader: AudioReader, clip: Clip) -> None:
        self._reader, self._clip = reader, clip
        self.seconds, self.channels = reader.seconds(clip), reader.recording(clip.location).channels

    def channel(self, number: int) -> "Stream":
        return Stream(self._reader, self._clip._replace(channel=number))

    def cut(self, spans: Array, rate: int, work: str) -> Iterator[Array]:
        """The samples of each span [spans, 2] of seconds, sorted by their starts. Past the end there are zeros.

        `work` is the title of the progress bar.
        """
        blocks, held, offset = self._blocks(rate, work), np.zeros(0, np.float32), 0
        for start, stop in np.rint(spans * rate).astype(int).tolist():
            while offset + len(held) < stop and (block := next(blocks, None)) is not None:
                passed = min(start - offset, len(held))
                held, offset = np.concatenate([held[passed:], block]), offset + passed
            samples = held[start - offset : stop - offset]
            yield np.pad(samples, (0, stop - start - len(samples)))

    def _blocks(self, rate: int, work: str) -> Iterator[Array]:
        self._reader.rate = rate
        channels = range(self.channels) if self._clip.channel is None else [self._clip.channel]
        sources = [self._reader.blocks(self._clip._replace(channel=channel)) for channel in channels]
        seconds, told = 0.0, 0.0
        with tqdm(total=int(self.seconds), desc=work, unit="s", disable=None, leave=False, delay=2) as bar:
            for blocks in zip(*sources, strict=True):
                yield _mixed(np.stack(blocks), rate)
                bar.update(len(blocks[0]) // rate)
                seconds += len(blocks[0]) / rate
                if bar.disable and seconds >= told + _TOLD_EVERY:
                    log.info("%s: %.0f of %.0f minutes", work, seconds / 60, self.seconds / 60)
                    told = seconds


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
