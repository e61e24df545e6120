"""The enrolled speakers of a store, made ready for scoring, and a store that keeps them so between calls."""

import os
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.backend.backend import Backend
from subtools.backend.scoring import Scorer
from subtools.backend.transforms import Step, apply_steps, unit_length
from subtools.backend.vectors import Vectors
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.recognition import store
from subtools.tasks.speaker.recognition.store import Contents

_SHORTLIST = 256  # speakers nearest by cosine, whom the whole back end then scores
_COSINES_AT_ONCE = 2**22
_SAMPLED_SPEAKERS, _SAMPLED_RECORDINGS = 150, 3  # for the scores among strangers
_TYPICAL_SECONDS = 5.0  # of an embedding that was enrolled without its length


class Gallery:
    """A store's contents under one back end. Each part is computed when it is first needed."""

    def __init__(self, contents: Contents, backend: Backend) -> None:
        self.contents, self.backend = contents, backend
        self.names = list(contents.speakers)

    def __len__(self) -> int:
        return len(self.names)

    def means(self, groups: list[list[int]], keys: list[str]) -> Vectors:
        """For each group of the store's rows, the mean embedding, with the group's speech and conditions."""
        counts = np.fromiter(map(len, groups), int)
        rows, starts = list(chain.from_iterable(groups)), np.cumsum(counts) - counts
        matrix, measured = self._mean_embeddings(groups), self.contents.conditions(rows)
        seconds = np.array([self.contents.entries[row].seconds or _TYPICAL_SECONDS for row in rows])
        speech = measured[:, :1] + 1e-9
        pooled = np.add.reduceat(np.column_stack([speech, speech * measured[:, 1:]]), starts)
        pooled[:, 1:] /= pooled[:, :1]  # as in Conditions.pooled
        seconds = np.add.reduceat(seconds, starts)
        return Vectors("the store", keys, matrix, self.contents.model, counts=counts, speech=seconds, conditions=pooled)

    def _mean_embeddings(self, groups: list[list[int]]) -> Array:
        counts, matrix = np.fromiter(map(len, groups), int), self.contents.matrix
        means = matrix[[group[0] for group in groups]]
        for count in np.unique(counts[counts > 1]).tolist():  # all groups of one size at once
            alike = np.flatnonzero(counts == count)
            means[alike] = matrix[np.array([groups[at] for at in alike.tolist()])].mean(1)
        return means

    def speakers(self, names: list[str]) -> Vectors:
        return self.means([self.contents.speakers[name] for name in names], names)

    def recordings(self, rows: list[int]) -> Vectors:
        keys = [self.contents.entries[row].source or "a recording" for row in rows]
        return self.means([[row] for row in rows], keys)

    def best(self, tests: Vectors, top_k: int) -> Iterator[list[tuple[str, float]]]:
        """For each test vector, the `top_k` best speakers and their scores, the best first."""
        step = min(64, max(1, _COSINES_AT_ONCE // len(self)))
        for first in range(0, len(tests), step):
            block = tests.take(np.arange(first, min(first + step, len(tests))))
            nearest = self._nearest(block, max(_SHORTLIST, top_k))
            chosen, places = np.unique(nearest.ravel(), return_inverse=True)
            scorer = Scorer(self.backend, self.speakers([self.names[at] for at in chosen.tolist()]), block)
            scores = scorer.scores(places, np.arange(len(block)).repeat(nearest.shape[1])).reshape(nearest.shape)
            for speakers, own in zip(nearest, scores, strict=True):
                yield [(self.names[speakers[at]], float(own[at])) for at in np.argsort(-own, kind="stable")[:top_k]]

    def _nearest(self, tests: Vectors, count: int) -> Array:
        """[tests, count] of the speakers with the highest cosines, in no order; or of all, if there are no more."""
        if len(self) <= count:
            return np.tile(np.arange(len(self)), (len(tests), 1))
        cosines = apply_steps(self.backend.steps, tests.matrix) @ self._directions.T
        return np.argpartition(cosines, -count)[:, -count:]

    @cached_property
    def _directions(self) -> Array:
        """The speakers' means after the back end's transforms, in float32 for speed, and of length 1."""
        means = self._mean_embeddings(list(self.contents.speakers.values()))
        for step in self.backend.steps:
            means = (step if step.array is None else Step(step.kind, step.array.astype(np.float32)))(means)
        return unit_length(means)

    @cached_property
    def stranger_scores(self) -> Array:
        """The scores of enrolled recordings against the other speakers. Each sampled speaker gives equally many."""
        names = self.names[:: -(-len(self) // _SAMPLED_SPEAKERS)]
        own = [self.contents.speakers[name] for name in names]
        rows = [group[at * len(group) // _SAMPLED_RECORDINGS] for group in own for at in range(_SAMPLED_RECORDINGS)]
        speaker, recording = np.nonzero(np.arange(len(names))[:, None] != np.arange(len(rows)) // _SAMPLED_RECORDINGS)
        return Scorer(self.backend, self.speakers(names), self.recordings(rows)).scores(speaker, recording)


class OpenStore:
    """A store with its model, in a directory or, without a `path`, in memory. Threads may share it.

    The directory is read again only when it has changed, in this process or another.
    """

    def __init__(self, model: LoadedModel, path: Path | None) -> None:
        self.model, self.path = model, path
        self._latest: tuple[object, Contents] = None, store.empty(model.identity)  # with its `store.version`
        self._gallery: Gallery | None = None

    def contents(self) -> Contents:
        """What it holds now. A store that is not yet made is empty."""
        known, contents = self._latest
        if self.path and (version := store.version(self.path)) != known:
            contents = store.read_store(self.path, self.model.identity) if version else store.empty(contents.model)
            self._latest = version, contents
        return contents

    def gallery(self) -> Gallery:
        """Its speakers, of whom there must be some."""
        contents, gallery = self.contents(), self._gallery
        if not contents.entries:
            if self.path:
                store.read_store(self.path)  # refuses what is no store at all
            raise SubtoolsError(f"{self.path or 'the store'} has no speakers; add some with `subtools enroll`")
        if gallery is None or gallery.contents is not contents:
            gallery = self._gallery = Gallery(contents, self.model.backend)
        return gallery

    def update(self, change: Callable[[Contents], Contents]) -> Contents:
        if self.path:
            return store.update(self.path, self.model.identity, change)
        with _memory_lock:
            self._latest = None, change(self._latest[1])
            return self._latest[1]


def _renew_lock() -> None:
    """A forked child would wait for ever on a lock that another thread held at the fork."""
    global _memory_lock
    _memory_lock = threading.Lock()


_memory_lock = threading.Lock()  # for updates of stores in memory
os.register_at_fork(after_in_child=_renew_lock)
