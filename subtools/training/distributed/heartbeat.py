"""Noticing a machine that has gone without closing its connections, for which a collective would wait for hours."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch.distributed as dist

from subtools.system.ranks import Place

log = logging.getLogger(__name__)

_BEAT = 2  # seconds
_SILENCE = "SUBTOOLS_PEER_TIMEOUT"


@contextmanager
def heartbeat(store: dist.Store, place: Place) -> Iterator[None]:
    """End this process if another stays silent. Beats come from a thread, so a busy process is not silent."""
    given = os.environ.get(_SILENCE, "")
    seconds = int(given) if given.isdecimal() else 40
    keys, stop = [f"beat/{rank}" for rank in range(place.size)], threading.Event()
    heard = [b""] * place.size

    def beat() -> None:
        with suppress(RuntimeError):  # the store has gone, and `listen` hears nothing more
            while not stop.is_set():
                store.add(keys[place.rank], 1)
                heard[:] = store.multi_get(keys)
                stop.wait(_BEAT)

    def listen() -> None:
        # Counted in beats, not by the clock, so that a job which the scheduler suspends wakes up unharmed.
        last, silent = list(heard), [0] * place.size
        while not stop.wait(_BEAT):
            now = list(heard)
            silent = [count + 1 if old == new else 0 for count, old, new in zip(silent, last, now, strict=True)]
            last = now
            if max(silent) * _BEAT >= seconds:
                gone = 0 if silent[place.rank] == max(silent) else silent.index(max(silent))  # rank 0 has the store
                log.error("no word from rank %d for %d s (%s); the same command resumes", gone, seconds, _SILENCE)
                os._exit(1)  # the main thread is inside a collective, and would see no signal

    threads = [threading.Thread(target=work, daemon=True) for work in (beat, listen)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(_BEAT)
