"""The policy for bad data, applied to examples that a loader had to replace, such as those of a damaged shard."""

import logging
from collections.abc import Iterable
from pathlib import Path

from subtools.egs.loader import Batch
from subtools.errors import SubtoolsError
from subtools.kaldi.skips import write_skips
from subtools.training.group import Group

log = logging.getLogger(__name__)


class BadExamples:
    """Counts the unreadable examples in a pass over `total`, and stops the run when they exceed the share `max_bad`.

    Each rank calls `note` with its batches; all call `check` together, and `finish` at the end of the pass.
    """

    def __init__(self, total: int, max_bad: float, listing: Path, group: Group) -> None:
        self._total, self._max_bad, self._listing, self._group = total, max_bad, listing, group
        self.count = 0  # over all ranks, as far as it has been checked
        self.reasons: dict[str, str] = {}  # by shard, sample or row
        self._own: list[tuple[str, str]] = []

    def note(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._own += [(f"{batch.part} {name}".strip(), reason) for name, reason in batch.replaced]

    @property
    def too_many(self) -> bool:
        """Whether this rank already knows that `check` will end the run."""
        return self.count + len(self._own) > self._max_bad * self._total

    def check(self) -> None:
        """End the run if too much is bad. It comes before a checkpoint, so that resuming cannot get round it."""
        found, self._own = self._group.concatenate(self._own), []
        self.count, self.reasons = self.count + len(found), self.reasons | dict(found)
        if self.too_many:
            self._group.on_first(lambda: self._report(fatal=True))

    def finish(self, *, warn: bool = True) -> None:
        self.check()
        if self.count and warn:
            self._group.on_first(lambda: self._report(fatal=False))
        self.count, self.reasons = 0, {}

    def _report(self, *, fatal: bool) -> None:
        write_skips(self._listing, self.reasons)
        first = "".join(f"\n  {name}: {self.reasons[name]}" for name in sorted(self.reasons)[:3])
        summary = f"{self.count:,} of {self._total:,} examples ({self.count / self._total:.1%}) could not be read"
        kinds = "shard or example" if len(self.reasons) == 1 else "shards or examples"
        where = f"{len(self.reasons):,} damaged {kinds}, listed in {self._listing}{first}"
        if fatal:
            raise SubtoolsError(f"{summary}, more than max_bad={self._max_bad:g}. Restore them, or raise it: {where}")
        log.warning("%s, and others took their places: %s", summary, where)
