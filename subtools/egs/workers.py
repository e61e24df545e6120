"""Processes that load batches, and stay alive from one pass over the data to the next.

torch's DataLoader cannot do this job. It stops its workers with SIGTERM, which ours must ignore, and it reports a dead
one from a signal handler, at any point of a step.
"""

import multiprocessing
import signal
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import resource_tracker, util
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from subtools.errors import SubtoolsError
from subtools.system.processes import end_with_parent

# Ctrl-C and schedulers signal every process. The trainer must still get the batch that it is waiting for.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Workers:
    """`count` processes, each with its own copy of `load`. `submit` has one of them call it, and `close` ends them.

    A thread fetches each result and gives it to `finish`. A worker is forked if that is Python's default and
    `may_fork` allows it; otherwise it is a new interpreter, and `load` must be picklable.
    """

    def __init__(self, load: Callable[..., Any], count: int, finish: Callable[[Any], Any], *, may_fork: bool) -> None:
        self._finish, self._receiver = finish, ThreadPoolExecutor(1)
        self._processes: list[BaseProcess] = []
        self._connections: list[Connection] = []
        # It also runs when this object is dropped, and at exit before Python would wait for the processes.
        self.close = util.Finalize(self, _kill, (self._processes, self._receiver), exitpriority=0)
        # Never a fork server: a SIGTERM to all processes would end it, and the workers with it.
        forks = may_fork and multiprocessing.get_start_method() == "fork"
        context: Any = multiprocessing.get_context("fork" if forks else "spawn")
        util.get_temp_dir()  # workers then put their sockets in our folder, and a killed one leaves none behind
        if not forks:
            resource_tracker.ensure_running()  # starting it later would unblock the signals
        with _stop_signals_blocked():
            for _ in range(count):
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(theirs, load if forks else None), daemon=True)
                with theirs:  # closed here, so that the worker's death ends the connection
                    process.start()
                self._processes.append(process)
                self._connections.append(ours)
        if not forks:  # only now, so that the interpreters start side by side
            for number in range(count):
                self._send(number, load)

    def submit(self, number: int, *arguments: object) -> Callable[[], Any]:
        """Have worker `number` call `load(*arguments)`. Returns a function that waits for the result, or raises."""
        self._send(number, arguments)
        return partial(self._result, number, self._receiver.submit(self._receive, number))

    def _send(self, number: int, message: object) -> None:
        with suppress(ConnectionError):  # the worker is dead, which `_result` reports
            self._connections[number].send(message)

    def _receive(self, number: int) -> Any:
        result = self._connections[number].recv()
        return result if isinstance(result, Exception) else self._finish(result)

    def _result(self, number: int, future: Future[Any]) -> Any:
        try:
            result = future.result()
        except (EOFError, OSError) as error:
            process = self._processes[number]
            process.join(5)
            if process.exitcode is None:
                raise
            raise _death(process.exitcode) from error
        if isinstance(result, Exception):
            raise result
        return result


def _death(status: int) -> SubtoolsError:
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    advice = ". If memory ran out, lower loader.num_workers" if status == -signal.SIGKILL else ""
    return SubtoolsError(f"a loader worker {how}; the same command resumes{advice}")


def _kill(processes: list[BaseProcess], receiver: ThreadPoolExecutor) -> None:
    receiver.shutdown(wait=False, cancel_futures=True)
    for process in processes:
        process.kill()
    for process in processes:
        process.join()


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """Block SIGINT and SIGTERM while a worker starts; it inherits the mask."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(connection: Connection, load: Callable[..., Any] | None) -> None:
    """A worker's main loop: answer each request with a result or an exception, until the trainer has gone."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    end_with_parent(signal.SIGKILL)
    with suppress(EOFError, ConnectionError):
        load = load or connection.recv()
        while True:
            arguments = connection.recv()
            try:
                result = load(*arguments)
            except SubtoolsError as error:
                result = error
            except Exception as error:
                error.add_note(f"In a loader worker:\n{traceback.format_exc()}")
                result = error
            try:
                connection.send(result)
            except RuntimeError as error:  # torch passes tensors in shared memory, of which a container may have little
                advice = "enlarge /dev/shm, or lower loader.max_prefetch"
                connection.send(SubtoolsError(f"a loader worker cannot pass on its batch ({error}); {advice}"))
