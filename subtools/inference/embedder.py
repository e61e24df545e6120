"""From features to embeddings, by one rule for long input, whatever runs the network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

import numpy as np

from subtools.arrays import Array
from subtools.errors import DataError

MAX_PIECE = 10000  # frames
_MOST_PADDING = 1.25  # a batch's longest piece against its shortest
_BATCHES_AHEAD = 20
_SHORT = MAX_PIECE // 2  # longer pieces keep all threads busy, and several at once would need much memory

Runner = Callable[[Sequence[Array]], Array]


class Embedder(ABC):
    """Call it with the features of several utterances, to get their embeddings.

    It cuts long ones, forms batches and shares the work among threads. A subclass runs the network.
    """

    batch_frames = 0  # padded frames in a batch, for a GPU
    unpadded_frames = 0  # in a batch of pieces of one length, which then share each pass over the weights
    threads = 1  # short pieces that may run side by side
    max_piece = MAX_PIECE
    chunk_size: int | None = None  # Kaldi's models cut long input into pieces of this size, and a rest

    @abstractmethod
    def _run(self, pieces: Sequence[Array]) -> Array:
        """[pieces, dim], for features [frames, bins] that are sorted by length."""

    @abstractmethod
    def _one_thread_each(self) -> AbstractContextManager[Runner]:
        """`_run` for several threads to call at once, without starting threads of its own."""

    @property
    def frames_ahead(self) -> int:
        """How many frames to collect before a call, so that its batches or its threads are full."""
        return _BATCHES_AHEAD * self.batch_frames or 2 * MAX_PIECE * (self.threads - 1)

    def __call__(self, utterances: Sequence[Array]) -> Array:
        """[utterances, dim]. A long one is cut into equal pieces, whose embeddings are averaged by length."""
        pieces = [(at, piece) for at, features in enumerate(utterances) for piece in self._pieces(features)]
        means: list[Array | float] = [0.0] * len(utterances)
        batches = list(self._batches(sorted(pieces, key=lambda pair: len(pair[1]))))
        for batch, vectors in zip(batches, self._run_all([[x for _, x in batch] for batch in batches]), strict=True):
            for (at, piece), vector in zip(batch, vectors, strict=True):
                means[at] += vector.astype(np.float64) * (len(piece) / len(utterances[at]))
        return np.array(means, np.float32)

    def _pieces(self, features: Array) -> list[Array]:
        if self.chunk_size:
            return np.split(features, range(self.chunk_size, len(features), self.chunk_size))
        count = -(-len(features) // self.max_piece)
        return np.split(features, np.arange(1, count) * (len(features) // count))

    def _run_all(self, batches: list[list[Array]]) -> list[Array]:
        """Run the batches. Short ones get a thread each, as threads that share one mostly wait for each other."""
        short, done = [batch for batch in batches if len(batch[-1]) < _SHORT], []
        if self.threads > 1 and len(short) >= 2 * self.threads:
            with self._one_thread_each() as run, ThreadPoolExecutor(self.threads) as pool:
                done = list(pool.map(run, short[::-1]))[::-1]  # the longest first, so that all end together
        return done + [self._run(batch) for batch in batches[len(done) :]]

    def _batches(self, pieces: list[tuple[int, Array]]) -> Iterator[list[tuple[int, Array]]]:
        batch = pieces[:1]
        for pair in pieces[1:]:
            length, shortest = len(pair[1]), len(batch[0][1])
            most = self.batch_frames or self.unpadded_frames * (length == shortest)
            if length * (len(batch) + 1) > most or length > _MOST_PADDING * shortest:
                yield batch
                batch = []
            batch.append(pair)
        if batch:
            yield batch


def finite(vector: Array) -> Array:
    if not np.isfinite(vector).all():
        raise DataError("its embedding is not finite")
    return vector


class EmbeddingQueue:
    """Embeds recordings that come in one or more sections, with no more than `limit` frames waiting.

    `add` each section under its recording's key. `pop` gives the mean of their embeddings, weighted by length.
    """

    def __init__(self, embedder: Embedder, limit: int) -> None:
        self._embedder, self._limit = embedder, limit
        self._waiting: list[tuple[object, Array]] = []
        self._frames = 0  # of those
        self._totals: dict[object, tuple[Array | float, int]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def add(self, key: object, features: Array) -> None:
        self._waiting.append((key, features))
        self._frames += len(features)
        if self._frames >= self._limit:
            self._run()

    def pop(self, key: object) -> tuple[Array, int]:
        """A recording's embedding, and the frames behind it."""
        self._run()
        total, frames = self._totals.pop(key)
        return finite(np.asarray(total / frames, np.float32)), frames

    def _run(self) -> None:
        waiting, self._waiting, self._frames = self._waiting, [], 0
        for (key, features), vector in zip(waiting, self._embedder([x for _, x in waiting]), strict=True):
            total, frames = self._totals.get(key, (0.0, 0))
            self._totals[key] = total + vector.astype(np.float64) * len(features), frames + len(features)
