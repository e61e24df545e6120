"""Batches from shards, read front to back, in an order that is known before anything is read.

An epoch lays the shuffled shards end to end. Each rank takes a stretch of that, and cuts it into LANES, which give
batches in turn. A lane is read a window at a time, and shuffled within it. So every rank takes the same number of
steps, any step can be found again, and the number of workers changes nothing.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from subtools.arrays import Array
from subtools.egs.sampling import BatchSource, Loaded, Plan, Reader
from subtools.egs.shards import Sample, ShardList, read_shard
from subtools.errors import DataError

LANES = 8
_PLACES = (0, 4, 2, 6, 1, 5, 3, 7)  # of the lanes in a row, so that successive steps go to different workers
_MOST_LOST_WINDOWS = 1000  # to look through for stand-ins


class Decoder(Protocol):
    """Turns a shard's samples into a task's examples and batches."""

    def example(self, sample: Sample, rng: np.random.Generator, neighbours: Sequence[Sample]) -> Any:
        """One training example. If this raises a DataError, another sample takes the place of this one."""

    def collate(self, examples: Sequence[Any]) -> dict[str, Array]: ...


class _Lost(NamedTuple):
    """A sample that a damaged shard did not give."""

    shard: str
    reason: str


class ShardSource(BatchSource):
    """Batches from `shards` for a `Loader`. `decoder` makes the examples; a rank shuffles within `buffer` samples."""

    is_costly = True

    def __init__(self, shards: ShardList, decoder: Decoder, buffer: int) -> None:
        self.shards, self.decoder, self.buffer = shards, decoder, buffer

    def __len__(self) -> int:
        return len(self.shards)

    def reader(self, plan: Plan) -> Reader:
        return _EpochReader(self, plan)

    def fitting_workers(self, most: int) -> int:
        """With commands for shards, use a number that divides LANES; workers that share a lane would each run them."""
        if not any(location.endswith("|") for location in self.shards.locations):
            return most
        return max((count for count in range(1, most + 1) if LANES % count == 0), default=0)

    def worker_of(self, step: int, count: int) -> int:
        """Each worker gets an equal share of the steps, from few lanes, since it reads their windows whole.

        Think of a lane as `count` slices, which its steps visit in turn. A worker has LANES neighbouring slices.
        """
        turn, lane = divmod(step, LANES)
        return (_PLACES[lane] * count + turn * LANES % count) // LANES


class _Lane:
    """One of the places at which a rank reads, with the window of samples that it holds."""

    def __init__(self, slots: Generator[Sample | _Lost, None, None], position: int) -> None:
        self.slots, self.position = slots, position  # the next that `slots` gives
        self.first = -1  # of the window
        self.window: list[Sample | _Lost] = []
        self.sound: list[Sample] = []


class _EpochReader:
    """Called with a step, it gives that step's batch. It is fastest when a lane's steps come in order."""

    def __init__(self, source: ShardSource, plan: Plan) -> None:
        self._source, self._plan, self._sizes = source, plan, plan.sizes()
        self._order = plan.order(len(source.shards.sizes))
        self._starts = np.append(0, np.cumsum(source.shards.sizes[self._order]))
        by_lane = np.argsort(np.arange(len(self._sizes)) % LANES, kind="stable")
        self._offsets = np.empty(len(self._sizes), np.int64)  # where each step's stretch of the epoch starts
        self._offsets[by_lane] = np.cumsum(self._sizes[by_lane]) - self._sizes[by_lane]
        self._offsets += sum(int(plan.sizes(rank).sum()) for rank in range(plan.rank))
        self._depth = max(1, source.buffer // (LANES * max(1, int(self._sizes[0])))) if plan.shuffle else 1  # steps
        self._lanes: dict[int, _Lane] = {}

    def __call__(self, step: int) -> Loaded:
        lane, plan = self._lane(step), self._plan
        at = int(self._offsets[step]) - lane.first
        keys, examples, replaced = [], [], []
        for place in plan.order(len(lane.window), 1, lane.first)[at : at + self._sizes[step]].tolist():
            rng = np.random.default_rng([plan.seed, plan.epoch, 2, lane.first + place])
            slot = lane.window[place]
            try:
                if isinstance(slot, _Lost):
                    raise DataError(slot.reason)
                key, example = slot.key, self._source.decoder.example(slot, rng, lane.sound)
            except DataError as error:
                name = slot.shard if isinstance(slot, _Lost) else slot.key
                replaced.append((name, str(error)))
                key, example = self._stand_in(lane, rng, f"{name}: {error}")
            keys.append(key)
            examples.append(example)
        return keys, self._source.decoder.collate(examples), replaced

    def _lane(self, step: int) -> _Lane:
        """The step's lane, with the step's window read."""
        turn, number = divmod(step, LANES)
        steps = slice(number + (turn - turn % self._depth) * LANES, None, LANES)
        first, size = int(self._offsets[steps][0]), int(self._sizes[steps][: self._depth].sum())
        lane = self._lanes.get(number)
        if lane is None or (first != lane.first and first < lane.position):
            lane = self._lanes[number] = _Lane(self._slots(first), first)
        if lane.first != first:
            lane.window, lane.sound = [], []  # freed before the next is read
            passed = first - lane.position  # the windows of other workers
            lane.first, lane.position, lane.window = (
                first,
                first + size,
                list(islice(lane.slots, passed, passed + size)),
            )
            lane.sound = [slot for slot in lane.window if isinstance(slot, Sample)]
        return lane

    def _slots(self, position: int) -> Generator[Sample | _Lost, None, None]:
        """One item for each sample that the counts promise, from `position` on, and round again."""
        shards, number = self._source.shards, int(np.searchsorted(self._starts, position, "right")) - 1
        skip = position - int(self._starts[number])
        while True:
            index = self._order[number % len(self._order)]
            location, size = shards.locations[index], int(shards.sizes[index])
            left, reason = size - skip, f"it has fewer than the {size:,} samples of sizes.json; it may be cut short"
            try:
                with closing(read_shard(location, skip)) as samples:
                    for sample in islice(samples, left):
                        left -= 1
                        yield sample
            except DataError as error:
                reason = str(error)
            yield from [_Lost(location, reason)] * left
            number, skip = number + 1, 0

    def _stand_in(self, lane: _Lane, rng: np.random.Generator, fault: str) -> tuple[str, Any]:
        if not lane.sound:  # the whole window is lost, so look further on
            with closing(self._slots(lane.first)) as slots:
                ahead = islice(slots, min(len(self._source), _MOST_LOST_WINDOWS * len(lane.window)))
                lane.sound = list(islice((slot for slot in ahead if isinstance(slot, Sample)), len(lane.window)))
        for place in rng.permutation(len(lane.sound)).tolist():
            try:
                return lane.sound[place].key, self._source.decoder.example(lane.sound[place], rng, lane.sound)
            except DataError:
                continue
        raise DataError(f"found no usable sample in a long stretch of {self._source.shards.path}; {fault}")
