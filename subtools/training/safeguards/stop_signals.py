"""SIGTERM and Ctrl-C, put off until the step has ended and been saved."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class StopRequest:
    """Inside `deferred`, a signal only sets `number`, which the trainer looks at after each step."""

    number = 0  # of the signal that has come

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Put off SIGTERM and Ctrl-C for the block. A second Ctrl-C stops at once."""

        def note(number: int, _: object) -> None:
            if self.number == number == signal.SIGINT:
                raise KeyboardInterrupt
            self.number = number

        before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
