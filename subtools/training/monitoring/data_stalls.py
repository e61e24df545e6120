"""Telling the user when a run is held back by its data."""

import logging

log = logging.getLogger(__name__)

_WINDOW = 60  # seconds of training that are judged together
_LEAST_STEPS = 20


class DataWaits:
    """Warns once if a minute of training mostly waited for data. A run's first step waits for its workers to start."""

    def __init__(self) -> None:
        self._steps, self._waited, self._seconds, self._has_told = -1, 0.0, 0.0, False

    def note(self, waited: float, seconds: float) -> None:
        self._steps += 1
        if self._has_told or not self._steps:
            return
        self._waited, self._seconds = self._waited + waited, self._seconds + seconds
        if self._seconds < _WINDOW or self._steps < _LEAST_STEPS:
            return
        if self._waited > self._seconds / 2:
            self._has_told = True
            log.warning(
                "%.0f%% of the last %.0f s went into waiting for data. Give the run more cores, or raise "
                "loader.num_workers. If the disk is slow, copy the egs to a local one, or set egs.type=shards. "
                "For FLAC, or another rate than the model's, egs.decode=all helps",
                100 * self._waited / self._seconds,
                self._seconds,
            )
        self._steps, self._waited, self._seconds = 0, 0.0, 0.0
