"""What the user sees of running jobs: a progress bar, and warnings that cannot wait for their end."""

import logging
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from subtools.files.text import from_bytes

log = logging.getLogger(__name__)


class Notices:
    """Passes on the warnings that running jobs leave in a folder, since nobody is watching their logs."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._last_look = folder, 0.0
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()

    def show(self) -> None:
        if time.monotonic() < self._last_look + 0.5:
            return
        self._last_look = time.monotonic()
        for notice in self._folder.glob("[0-9]*"):
            with suppress(OSError):
                log.warning("job %s: %s", notice.name, from_bytes(notice.read_bytes()))
                notice.unlink()

    @contextmanager
    def shown_meanwhile(self) -> Iterator[None]:
        """For a runner that does not return until its jobs have ended."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(0.5):
                self.show()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


@contextmanager
def progress_bar(name: str, total: int, files: list[Path]) -> Iterator[Callable[[], None]]:
    """Gives a function that brings the bar up to date with the jobs' counts. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # no thread, so that jobs can be forked
    with tqdm(total=total, desc=name, unit="utt", leave=False) as bar:

        def show() -> None:
            bar.update(max(0, sum(int(path.read_text()) for path in files if path.is_file()) - bar.n))

        yield show
