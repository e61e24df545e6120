"""Decoding audio and computing features in several processes, so that a GPU does not wait for its input."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice

from subtools.arrays import Array
from subtools.egs.workers import Workers
from subtools.features.conditions import Conditions
from subtools.features.sources import NetworkInput

_AHEAD = 8  # utterances for each process

Sections = list[tuple[Array, Conditions | None]]


class _Reader:
    """What each process runs. It opens its own input, whose files and notes are then its own."""

    def __init__(self, open_input: Callable[[Counter[str]], NetworkInput], trim: bool) -> None:
        self._open, self._trim, self._notes = open_input, trim, Counter[str]()
        self._input: NetworkInput | None = None

    def __call__(self, key: str) -> tuple[Sections, Counter[str]]:
        self._input = self._input or self._open(self._notes)
        self._notes.clear()
        return list(self._input.sections(key, trim=self._trim)), self._notes


class Feeder:
    """`NetworkInput.sections` for `keys`, which must be asked for in their order.

    The segments of one recording go to one process, so that a lossy file is decoded once.
    """

    def __init__(
        self,
        open_input: Callable[[Counter[str]], NetworkInput],
        keys: Sequence[str],
        recording_of: Callable[[str], str],
        *,
        processes: int,
        trim: bool,
    ) -> None:
        self._workers = Workers(_Reader(open_input, trim), processes, lambda result: result, may_fork=True)
        self._requests = (self._workers.submit(at % processes, key) for at, key in _numbered(keys, recording_of))
        self._ahead = deque(islice(self._requests, _AHEAD * processes))

    def take(self) -> tuple[Sections, Counter[str]]:
        """The next utterance's sections, and what was noted about it. Raises its DataError."""
        self._ahead.extend(islice(self._requests, 1))
        sections, notes = self._ahead.popleft()()
        return sections, notes

    def close(self) -> None:
        self._workers.close()


def _numbered(keys: Iterable[str], recording_of: Callable[[str], str]) -> Iterator[tuple[int, str]]:
    return ((at, key) for at, (_, own) in enumerate(groupby(keys, recording_of)) for key in own)
