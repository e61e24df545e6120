"""Starting this machine's training processes, and ending all when one fails."""

import logging
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from subtools.errors import SubtoolsError
from subtools.jobs.launching import TOOL
from subtools.system.installation import missing_horovod
from subtools.system.processes import core_count, end_with_parent
from subtools.system.ranks import RENDEZVOUS, Place

log = logging.getLogger(__name__)

_GRACE = 10  # seconds for the others to end by themselves after one has failed


def run_ranks(arguments: Sequence[str], count: int, solution: str, node: Place) -> int:
    """Run a tool as `count` ranks on each of `node.size` machines, of which this is one. Returns the exit status."""
    usual = {"OMP_NUM_THREADS": str(max(1, int(os.environ.get("OMP_NUM_THREADS") or core_count()) // count))}
    ranks: list[subprocess.Popen[bytes]] = []

    def forward(number: int, _: object) -> None:
        for process in ranks:
            process.send_signal(number)

    with (_horovod if solution == "horovod" else _ddp)(count, node) as environments:
        before = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            for environment in environments:
                # A session of its own, or each would get Ctrl-C twice and take that as the order to stop at once.
                process = subprocess.Popen(
                    [*TOOL, *arguments],
                    env=os.environ | usual | environment,
                    stdin=subprocess.DEVNULL,
                    start_new_session=True,
                    preexec_fn=lambda: end_with_parent(signal.SIGTERM),
                )
                ranks.append(process)
            return _watch(ranks, node.rank * count)
        finally:
            for process in ranks:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            for number, handler in before.items():
                signal.signal(number, handler)


def _watch(ranks: list[subprocess.Popen[bytes]], first: int) -> int:
    """Wait for the ranks, numbered from `first`, and give the exit status of the one that failed first."""
    status, deadline = 0, float("inf")
    while time.monotonic() < deadline:
        codes = [process.poll() for process in ranks]
        if not status and any(codes):
            # The lowest code is that of a killed rank, which explains the others' failures.
            status, rank = min((code, rank) for rank, code in enumerate(codes, first) if code)
            deadline = time.monotonic() + _GRACE
            if status < 0:
                log.error("rank %d was killed by %s; the same command resumes", rank, signal.Signals(-status).name)
        if None not in codes:
            break
        time.sleep(0.05)
    return 128 - status if status < 0 else status


@contextmanager
def _ddp(count: int, node: Place) -> Iterator[list[dict[str, str]]]:
    with tempfile.TemporaryDirectory(prefix="subtools-ranks-") as folder:
        file = node.rendezvous if node.size > 1 else Path(folder, "rendezvous")
        shared = {"WORLD_SIZE": str(node.size * count), "LOCAL_WORLD_SIZE": str(count)}
        if file:
            shared[RENDEZVOUS] = str(file)
        yield [shared | {"RANK": str(node.rank * count + at), "LOCAL_RANK": str(at)} for at in range(count)]


@contextmanager
def _horovod(count: int, node: Place) -> Iterator[list[dict[str, str]]]:
    """Each rank's environment. horovodrun would kill them five seconds after a signal, too soon for a checkpoint."""
    if node.size > 1:
        raise SubtoolsError("start Horovod on several machines with horovodrun, or use --multi-gpu-solution ddp")
    try:
        from horovod.runner.common.util.hosts import HostInfo, get_host_assignments
        from horovod.runner.gloo_run import create_run_env_vars, create_slot_env_vars
        from horovod.runner.http.http_server import RendezvousServer
    except ImportError as error:
        raise missing_horovod(error) from error
    server, slots = RendezvousServer(), get_host_assignments([HostInfo("localhost", count)], count)
    shared = create_run_env_vars("127.0.0.1", ["lo"], server.start())
    server.init(slots)
    try:
        yield [{k: str(v) for k, v in (shared | create_slot_env_vars(slot)).items()} for slot in slots]
    finally:
        server.stop()
