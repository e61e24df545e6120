"""Noticing enrolments that look wrong: a recording that does not fit its speaker, or fits another."""

import logging
import math
from collections.abc import Iterator

import numpy as np

from subtools.backend.scoring import Scorer
from subtools.errors import counted
from subtools.tasks.speaker.recognition.gallery import Gallery
from subtools.tasks.speaker.recognition.thresholds import search_threshold

log = logging.getLogger(__name__)

_MOST_CHECKED = 1000  # of one enrolment; each is searched for among all speakers
_MOST_TOLD = 20


def warn_of_doubts(gallery: Gallery, rows: list[int]) -> None:
    """Warn of the doubtful ones among these rows of the store."""
    checked = rows[:: math.ceil(len(rows) / _MOST_CHECKED)]
    doubts = list(_doubts(gallery, checked))
    for doubt in doubts[:_MOST_TOLD]:
        log.warning("%s", doubt)
    if len(doubts) > _MOST_TOLD:
        log.warning("and %s; `subtools check-labels` lists such recordings", counted(len(doubts) - _MOST_TOLD, "other"))
    if len(checked) < len(rows):
        log.info("%s of the %s were checked against the others", f"{len(checked):,}", counted(len(rows), "recording"))


def _doubts(gallery: Gallery, rows: list[int]) -> Iterator[str]:
    recordings, own_scores = gallery.recordings(rows), _own_scores(gallery, rows)
    same, other = gallery.backend.thresholds.get("eer"), search_threshold(gallery, None, None)
    for row, name, best in zip(rows, recordings.keys, gallery.best(recordings, 2), strict=True):
        speaker, own = gallery.contents.entries[row].speaker, own_scores.get(row)
        if own is not None and same is not None and own < same:
            yield f"{name} does not sound like the other recordings of {speaker} (score {own:.2f})"
        rival, score = next((pair for pair in best if pair[0] != speaker), (None, -math.inf))
        limit = own if other is None else other  # without thresholds, only a better fit is a sign
        if limit is not None and score >= limit:
            yield f"{name}, enrolled as {speaker}, sounds like {rival} (score {score:.2f})"


def _own_scores(gallery: Gallery, rows: list[int]) -> dict[int, float]:
    """Each row's score against the rest of its speaker's recordings, where there are any."""
    contents = gallery.contents
    rests = {row: [x for x in contents.speakers[contents.entries[row].speaker] if x != row] for row in rows}
    rests = {row: rest for row, rest in rests.items() if rest}
    if not rests:
        return {}
    alone, pairs = gallery.recordings(list(rests)), np.arange(len(rests))
    scores = Scorer(gallery.backend, gallery.means(list(rests.values()), alone.keys), alone).scores(pairs, pairs)
    return dict(zip(rests, scores.tolist(), strict=True))
