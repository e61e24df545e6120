"""What the user sees of running jobs: a progress bar, and warnings that cannot wait for their end."""

import logging
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from subtools.files.text import from_bytes

log = logging.getLogger(__name__)


@contextmanager
def job_progress(name: str, total: int, counts: list[Path], notices: Path) -> Iterator[Callable[[], None]]:
    """Gives a function to call while jobs run.

    It logs the warnings that they leave in the folder `notices`, and on a terminal shows the sum of their `counts`.
    """
    shutil.rmtree(notices, ignore_errors=True)
    notices.mkdir()
    bar, last_look = None, 0.0

    def show() -> None:
        nonlocal last_look
        if time.monotonic() < last_look + 0.5:
            return
        last_look = time.monotonic()
        for notice in notices.glob("[0-9]*"):
            with suppress(OSError):
                log.warning("job %s: %s", notice.name, from_bytes(notice.read_bytes()))
                notice.unlink()
        if bar is not None:
            bar.update(max(0, sum(int(path.read_text()) for path in counts if path.is_file()) - bar.n))

    with ExitStack() as stack:
        if sys.stderr.isatty():
            from tqdm import tqdm  # slow to import

            tqdm.monitor_interval = 0  # no thread, so that jobs can be forked
            bar = stack.enter_context(tqdm(total=total, desc=name, unit="utt", leave=False))
        yield show
