"""The policy for bad data, applied to examples that a loader had to replace, such as those of a damaged shard."""

import logging
from collections.abc import Iterable
from pathlib import Path

from subtools.egs.loader import Batch
from subtools.errors import SubtoolsError, counted
from subtools.kaldi.skips import skip_list, write_skips
from subtools.training.group import Group

log = logging.getLogger(__name__)


class Damage:
    def __init__(self, max_bad: float, logs: Path, group: Group) -> None:
        self._max_bad, self._listing, self._group = max_bad, skip_list(logs.parent, "train"), group
        self._reasons: dict[str, str] = {}  # by shard or example
        self._replaced = 0  # in this epoch

    def note(self, batches: Iterable[Batch]) -> None:
        for name, reason in (fault for batch in batches for fault in batch.replaced):
            self._replaced += 1
            self._reasons[name] = reason

    def report(self, total: int) -> None:
        """At the end of an epoch of `total` examples."""
        ranks, self._replaced = self._group.gather((self._replaced, self._reasons)), 0
        reasons = {name: reason for _, found in ranks for name, reason in found.items()}
        if count := sum(count for count, _ in ranks):
            self._group.on_first(lambda: self._tell(count, total, reasons))

    def _tell(self, count: int, total: int, reasons: dict[str, str]) -> None:
        write_skips(self._listing, reasons)
        first = "".join(f"\n  {name}: {reasons[name]}" for name in sorted(reasons)[:3])
        summary = f"{count:,} of {total:,} examples ({count / total:.1%}) could not be read"
        where = f"{counted(len(reasons), 'damaged shard or sample')}, listed in {self._listing}{first}"
        if count / total > self._max_bad:
            raise SubtoolsError(f"{summary}, more than max_bad={self._max_bad:g}. Restore them, or raise it: {where}")
        log.warning("%s, and others took their places: %s", summary, where)
