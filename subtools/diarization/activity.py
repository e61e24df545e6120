"""What a segmentation model heard in the overlapping chunks of a recording: from that to pieces, and back to turns."""

from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.ndimage import uniform_filter1d

from subtools.arrays import Array
from subtools.diarization.clustering import NOBODY
from subtools.diarization.pieces import Pieces
from subtools.diarization.turns import Turn, anonymous, covers
from subtools.features.detectors.silero import FRAME_SECONDS, runs

RATE, CHUNK, HOP, FRAMES = 16000, 160000, 270, 589  # the model's samples in a second, a chunk and a frame
_OFFSET = 360  # the sample at which the first frame starts
_STEP = 148  # frames between chunks: 2.5 s, so that four vote on each instant
# Which of a chunk's three local speakers talk in each of the model's classes.
_CLASSES = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]], np.float32)
_TRUST = np.hamming(FRAMES).astype(np.float32)  # the model knows less at a chunk's edges
_DETECTOR_SHARE = 0.35  # of the probability of speech; the segmentation model has the rest
_OVERLAP = 0.4  # the probability from which two people speak
_CLEAR = 0.75  # the probability from which speech is clear; laughter, music and animals seldom reach it
_CERTAIN = 0.97  # or the segmentation model's alone, since Silero is deaf to some noisy calls
_SHORTEST, _LONGEST = 12, 240  # frames of a piece: 0.2 and 4 s
_SHORTEST_OVERLAP = 60  # frames; the model hears shorter ones also where one person speaks
_HINT = 0.3  # of a pause or a change, from which a piece is cut: the model misses changes between alike voices
_EDGE = 50  # frames that such a cut leaves on each side
_CHANGE_FRAMES = 12  # a change of speaker is sought between the frames so far before and after
_CHANGE = 0.25  # the probability from which there is one
_OWN = 90  # frames from which a piece's own label outweighs what the chunks say
_NEARBY = 600  # frames in which a speaker counts as present, where no chunk tells who talks


def chunk_starts(samples: int) -> Array:
    """The first frame of each chunk. The last chunk ends with the recording."""
    last = max(-(-(samples - CHUNK) // HOP), 0)
    return np.rint(np.linspace(0, last, -(-last // _STEP) + 1)).astype(int)


def seconds_of(frames: Array) -> Array:
    return (frames * HOP + _OFFSET) / RATE


def _split(start: int, end: int, hints: Array) -> list[tuple[int, int]]:
    """Cut frames into stretches that are not too long, each time where `hints` of a change of speaker are strongest."""
    stretches, waiting = [], [(start, end)]
    while waiting:
        start, end = waiting.pop()
        inner = hints[start:end][_EDGE:-_EDGE]
        if end - start <= _LONGEST and not (len(inner) and inner.max() > _HINT):
            stretches.append((start, end))
        else:
            cut = start + _EDGE + int(inner.argmax())
            waiting += [(cut, end), (start, cut)]
    return stretches


class Activity:
    """The probabilities [chunks, FRAMES, classes] of a recording, whose chunks begin at the frames `starts`.

    The chunks first vote on where one or two people speak, which gives the `spans` to embed, so that no second is
    embedded twice. Once those have speakers, `turns` finds the second voice of each overlap through the chunks' local
    speakers. `detected` is Silero's probability of speech, a second opinion. `speech` is the probability from which a
    frame is speech, or the regions [regions, 2] that are.
    """

    def __init__(
        self, starts: Array, probabilities: Array, detected: Array, seconds: float, speech: float | Array
    ) -> None:
        self._starts, self._probabilities, self._seconds = starts, probabilities, seconds
        self._votes = np.zeros(starts[-1] + FRAMES, np.float32)
        for start in starts:
            self._votes[start : start + FRAMES] += _TRUST
        times = seconds_of(np.arange(len(self._votes)) + 0.5)
        second_opinion = np.interp(times / FRAME_SECONDS - 0.5, np.arange(len(detected) + 1), np.append(detected, 0))
        heard = self._mean(1 - probabilities[..., 0])
        self._sureness = (1 - _DETECTOR_SHARE) * heard + _DETECTOR_SHARE * second_opinion
        if isinstance(speech, np.ndarray):
            is_speech = is_clear = covers(speech, times)
        else:
            is_speech = self._sureness > speech
            is_clear = (self._sureness > min(_CLEAR, 2 * speech)) | (heard > _CERTAIN)
        is_overlap = self._mean(probabilities[..., 4:].sum(2)) > _OVERLAP
        self._counts = np.where(is_speech & (times < seconds), 1 + is_overlap, 0)
        alone = self._stretches(self._counts == 1, _SHORTEST)
        overlaps = self._stretches(self._counts == 2, _SHORTEST_OVERLAP) if alone else []
        stretches = sorted(alone + overlaps or self._stretches(self._counts > 0, _SHORTEST // 2))
        self._pieces = np.array(stretches, int).reshape(-1, 2)
        self._is_overlap = np.isin(self._pieces[:, 0], [start for start, _ in overlaps])
        self._shares = self._local_shares(self._pieces)
        self._weights, self._clear = (self._seconds_in(mask) for mask in (self._counts > 0, is_clear))
        self.spans = seconds_of(self._pieces)

    def pieces(self, embeddings: Array) -> Pieces:
        return Pieces(self.spans, embeddings, self._weights, self._clear, self._is_overlap)

    def turns(self, labels: Array) -> list[Turn]:
        """Who speaks when, given each piece's speaker."""
        speakers, lengths = labels.max() + 1, self._weights * RATE / HOP
        members = (labels[:, None] == np.arange(speakers)) * (lengths * ~self._is_overlap)[:, None]
        local = self._shares.T @ members  # each local speaker's frames of each speaker
        local = (local / (local.sum(1, keepdims=True) + 1)).reshape(-1, 3, speakers)
        scores, counts = np.zeros((len(self._votes), speakers), np.float32), self._counts.copy()
        for chunk, start in enumerate(self._starts):
            scores[start : start + FRAMES] += self._talking(chunk) @ local[chunk]
        scores /= self._votes[:, None]
        for (start, end), label, length in zip(self._pieces, labels, lengths, strict=True):
            if label == NOBODY:
                counts[start:end] = 0
            else:
                scores[start:end, label] += length / _OWN
        for speaker in range(speakers):  # so that none is outvoted everywhere
            scores[slice(*self._pieces[(lengths * (labels == speaker)).argmax()]), speaker] += 1
        for column in scores.T:
            column += uniform_filter1d(column.clip(max=1), _NEARBY) / 20
        first = scores.argmax(1)
        scores[np.arange(len(first)), first] = -1
        second = scores.argmax(1)
        turns = []
        for speaker in range(speakers):
            talks = ((first == speaker) & (counts > 0)) | ((second == speaker) & (counts > 1))
            spans = seconds_of(runs(talks)).clip(max=self._seconds)
            turns += [Turn(start, end, anonymous(speaker)) for start, end in spans.tolist()]
        return turns

    def _mean(self, values: Array) -> Array:
        """[chunks, FRAMES] to the recording's frames."""
        total = np.zeros(len(self._votes), np.float32)
        for start, own in zip(self._starts, values, strict=True):
            total[start : start + FRAMES] += own * _TRUST
        return total / self._votes

    def _seconds_in(self, mask: Array) -> Array:
        """For each piece, the seconds of its frames that are in `mask`."""
        return np.diff(np.cumulative_sum(mask, include_initial=True)[self._pieces])[:, 0] * HOP / RATE

    def _talking(self, chunk: int) -> Array:
        """[FRAMES, 3]: each local speaker's probability, weighted by the trust in the frame."""
        return self._probabilities[chunk] @ _CLASSES * _TRUST[:, None]

    def _stretches(self, wanted: Array, shortest: int) -> list[tuple[int, int]]:
        """The runs of `wanted` frames, cut where the speaker changes and where they are too long."""
        alone = np.pad(self._probabilities[..., 1:4], ((0, 0), (_CHANGE_FRAMES, _CHANGE_FRAMES), (0, 0)), "edge")
        before, after = alone[:, :FRAMES], alone[:, -FRAMES:]
        change = self._mean(before.sum(2) * after.sum(2) - np.vecdot(before, after))
        cuts = np.array([first + change[first:stop].argmax() for first, stop in runs(change > _CHANGE)], int)
        stretches: list[tuple[int, int]] = []
        hints = uniform_filter1d(change + 1 - self._sureness, 5)
        for first, stop in runs(wanted):
            for start, end in pairwise([first, *cuts[(cuts > first) & (cuts < stop)], stop]):
                if end - start >= shortest:
                    stretches += _split(start, end, hints)
        return stretches

    def _local_shares(self, pieces: Array) -> sparse.csr_array:
        """[pieces, chunks * 3]: the part of each piece that each local speaker stands for."""
        rows, columns, values = list[int](), list[int](), list[float]()
        for chunk, start in enumerate(self._starts):
            talking = self._talking(chunk)
            inside = np.clip(pieces - start, 0, FRAMES)
            for piece in np.flatnonzero(inside[:, 1] > inside[:, 0]).tolist():
                rows += [piece] * 3
                columns += range(3 * chunk, 3 * chunk + 3)
                values += talking[slice(*inside[piece])].sum(0).tolist()
        weights = np.array(values) + 1e-9
        weights /= np.bincount(rows, weights)[rows]
        return sparse.csr_array((weights, (rows, columns)), shape=(len(pieces), 3 * len(self._starts)))
