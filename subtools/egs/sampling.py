"""Which examples each rank gets at each step: the plan of an epoch, its orders, and reading a table by them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from subtools.arrays import Array
from subtools.errors import DataError

# The examples' ids, their arrays, and (name, reason) for each that stands in for a bad one.
Loaded = tuple[list[str], dict[str, Array], list[tuple[str, str]]]
Reader = Callable[[int], Loaded]

_MOST_DRAWS = 100  # to find a readable stand-in


class Plan(NamedTuple):
    """One rank's pass over the data. It settles which examples each step gets, before any is read."""

    edges: Array  # of the joined batches, counted in examples
    rank: int
    ranks: int
    seed: int
    epoch: int
    shuffle: bool
    stand_ins: bool = False  # for the unreadable examples of a table; shards always have them

    def sizes(self, rank: int | None = None) -> Array:
        """A rank's examples at each step."""
        return (np.diff(self.edges) + self.ranks - 1 - (self.rank if rank is None else rank)) // self.ranks

    def order(self, count: int, *salt: int) -> Array:
        rng = np.random.default_rng([self.seed, self.epoch, *salt])
        return rng.permutation(count) if self.shuffle else np.arange(count)


class BatchSource(ABC):
    """The data behind a `Loader`: a table that is read in any order, or shards that are read front to back."""

    is_costly: bool  # whether loading is worth processes of its own

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def reader(self, plan: Plan) -> Reader:
        """A function from a step to its batch. Each worker makes its own, and all must give the same batches."""

    def fitting_workers(self, most: int) -> int:
        """How many workers to use, if there may be `most`."""
        return most

    def worker_of(self, step: int, count: int) -> int:
        """Which of `count` workers loads a step's batch."""
        return step % count


class Examples(Protocol):
    """Examples that can be read in any order."""

    is_costly: bool

    def __len__(self) -> int: ...

    def batch(self, rows: Array, epoch: int) -> tuple[list[str], dict[str, Array]]: ...


class TableSource(BatchSource):
    """Batches from `examples`, shuffled or in the `order` given. Together, the ranks get what one process would."""

    def __init__(self, examples: Examples, order: Callable[[Plan], Array] | None = None) -> None:
        self._examples, self._order, self.is_costly = examples, order, examples.is_costly

    def __len__(self) -> int:
        return len(self._examples)

    def reader(self, plan: Plan) -> Reader:
        return partial(self._read, plan, self._order(plan) if self._order else plan.order(len(self)))

    def _read(self, plan: Plan, order: Array, step: int) -> Loaded:
        rows = order[plan.edges[step] + plan.rank : plan.edges[step + 1] : plan.ranks]
        try:
            return (*self._examples.batch(rows, plan.epoch), [])
        except DataError as error:
            # Stored features come by the thousand in an archive that can be made again, so a lost one ends the run.
            if not plan.stand_ins or (not self.is_costly and _is_missing_file(error)):
                raise
        rows, replaced = rows.copy(), []
        for at, row in enumerate(rows.tolist()):
            if reason := self._fault(row, plan):
                rows[at] = self._stand_in(row, plan, reason)
                replaced.append((f"row-{row + 1}", reason))
        return (*self._examples.batch(rows, plan.epoch), replaced)

    def _fault(self, row: int, plan: Plan) -> str | None:
        try:
            self._examples.batch(np.array([row]), plan.epoch)
        except DataError as error:
            return str(error)
        return None

    def _stand_in(self, row: int, plan: Plan, reason: str) -> int:
        """A readable row, drawn by the seed, the epoch and `row` alone, so that any rank or resumed run agrees."""
        rng = np.random.default_rng([plan.seed, plan.epoch, row, 3])
        for other in rng.choice(len(self), min(len(self), _MOST_DRAWS), replace=False).tolist():
            if not self._fault(other, plan):
                return other
        raise DataError(f"{reason}. No other example that was tried can be read either")


def _is_missing_file(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, FileNotFoundError) or _is_missing_file(error.__cause__))


class Bucketed:
    """Shuffles, sorts stretches of `pool` batches by length, and shuffles the batches, so that little is padding."""

    def __init__(self, lengths: Array, pool: int) -> None:
        self._lengths, self._pool = lengths, pool

    def __call__(self, plan: Plan) -> Array:
        order, size = plan.order(len(self._lengths)), int(plan.edges[1])
        if not plan.shuffle or self._pool < 2:
            return order
        whole = int(plan.edges[-1]) // size  # what is dropped or left over stays random, and is not always the longest
        head = order[: whole * size]
        head = head[np.lexsort((self._lengths[head], np.arange(len(head)) // (size * self._pool)))]
        return np.concatenate([head.reshape(whole, size)[plan.order(whole, 1)].ravel(), order[whole * size :]])


class Balanced:
    """Draws `count` examples, as many of each class as of any other. `members` has the rows of each class."""

    def __init__(self, members: Sequence[Array], count: int) -> None:
        self._members, self._count = [rows for rows in members if len(rows)], count

    def __call__(self, plan: Plan) -> Array:
        rng, rounds = np.random.default_rng([plan.seed, plan.epoch]), -(-self._count // len(self._members))
        table = np.stack([np.resize(rng.permutation(rows), rounds) for rows in self._members], 1)
        return rng.permuted(table, axis=1).ravel()[: self._count]
