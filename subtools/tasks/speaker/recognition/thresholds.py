"""The thresholds that turn scores into decisions."""

import math

from subtools.backend.backend import Backend


def open_set_threshold(backend: Backend, wanted: float | str | None, speakers: int) -> float | None:
    """A saved threshold holds for one comparison. A stranger gets a try at each speaker, so it rises by ln(speakers).

    That divides the false accepts of each try by about their number, as the scores are log-likelihood ratios.
    """
    threshold = backend.threshold(wanted, usual="far")
    if threshold is not None and wanted in (None, "eer", "far"):
        return threshold + math.log(max(speakers, 1))
    return threshold
