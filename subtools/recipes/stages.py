"""Records of finished recipe stages, which tell a rerun what is current, what is stale, and why."""

import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError, first_few
from subtools.files import digest
from subtools.files.records import read_json, write_json
from subtools.kaldi.streams import Location
from subtools.kaldi.tables import read_rows
from subtools.recipes.fingerprints import COMMANDS, Watch

FORMAT_VERSION = 1

Values = dict[str, Any]  # by name


@dataclass(frozen=True)
class Verdict:
    """What a record says of its stage, with a reason that can follow "as"."""

    state: str  # "current", "stale", or "missing" when there is no whole result
    reason: str


def decide(verdict: Verdict, *, asked: bool, force: bool) -> tuple[bool, str]:
    """Whether a stage runs, and what to say. A stage that was not `asked` for lies before the first one wanted."""
    if verdict.state == "missing":
        return True, f"running{'' if asked else ' it first'}, as {verdict.reason}"
    if verdict.state == "stale" and asked:
        return True, f"running again, as {verdict.reason}"
    if verdict.state == "stale":
        return False, f"warning: it is stale, as {verdict.reason}, and is left alone"
    if not asked:
        return False, ""
    return force, "running again, as asked" if force else "current, skipped"


class StageRecord:
    """One stage's record: `judge` it, and if the stage is to run, call `begin` before and `finish` after.

    `wanted` holds what the stage depends on, as {group: {name: value}}, and any difference in it counts. A `Watch`
    adds fingerprints that a record may lack, so that a later release can watch more without making it stale.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._pending = path, path.with_suffix(".running")

    def _read(self) -> Values | None:
        return read_json(self.path, format_version=FORMAT_VERSION) if self.path.is_file() else None

    def was_begun(self) -> bool:
        return self.path.exists() or self._pending.exists()

    def fingerprint(self) -> str:
        """What the next stage depends on. Each run of this one gives another."""
        record = self._read()
        if record is None:
            return "none"
        return str(record.get("run") or digest(record["depends"]))

    def judge(
        self, wanted: dict[str, Values], watch: Watch | None = None, reread: Callable[[Values], Values] | None = None
    ) -> Verdict:
        """`reread` gives the recorded settings as today's code takes them, with the defaults of any later ones."""
        record = self._read()
        if record is None:
            return Verdict("missing", "it did not finish last time" if self._pending.exists() else "it has never run")
        if gone := [path for path in record["outputs"] if not os.path.exists(path)]:
            return Verdict("missing", f"its output {gone[0]} is missing")
        for group, now in wanted.items():
            if group == "commands" and watch and COMMANDS in record.get("watched", {}):
                continue  # that fingerprint of them is more exact
            then = record["depends"].get(group, {})
            changed = _changed_settings(then, now, reread) if group == "settings" and reread else _differing(then, now)
            if group == "inputs" and (unnamed := [name for name in changed if name not in now]):
                return Verdict("stale", f"{unnamed[0]} is no longer among its inputs")
            if changed:
                return Verdict("stale", f"{first_few(changed)} changed")
        if watch and (changed := self._check_watched(record, watch)):
            return Verdict("stale", f"{first_few(changed)} changed")
        return Verdict("current", "")

    def _check_watched(self, record: Values, watch: Watch) -> list[str]:
        """What has changed. Files of which the record has no fingerprint have changed if they are newer than it."""
        then, finished = record.get("watched", {}), self.path.stat().st_mtime_ns
        directory = record.get("directory", os.getcwd())
        changed = [
            name
            for name, state in watch.snapshots(directory).items()
            if (state.digest != then[name] if name in then else state.newest > finished)
        ]
        if not changed and watch.digests(directory) != then:
            # From now on, an older file in its place is noticed too.
            self.amend(directory=directory, watched=watch.digests(directory))
        return changed

    def amend(self, **facts: object) -> None:
        """Add to a finished record what an earlier release did not note, if the directory may be written."""
        with suppress(OSError, SubtoolsError):
            write_json(self.path, read_json(self.path) | facts)

    def watched(self) -> dict[str, str]:
        return dict((self._read() or {}).get("watched", {}))

    def trained_on(self) -> dict[str, str]:
        """For a stage that trains, the fingerprints of the audio and pictures when its model was begun."""
        record = read_json(self._pending) if self._pending.is_file() else self._read()
        return dict((record or {}).get("trained_on", {}))

    def begin(
        self,
        wanted: dict[str, Values],
        outputs: Sequence[Path],
        watch: Watch | None = None,
        trained_on: Mapping[str, str] | None = None,
    ) -> None:
        record: Values = {"format_version": FORMAT_VERSION, "depends": wanted, "outputs": [*map(str, outputs)]}
        record["run"] = secrets.token_hex(8)
        if watch:
            record |= {"directory": os.getcwd(), "watched": watch.digests(os.getcwd())}
        if trained_on:
            record["trained_on"] = trained_on
        write_json(self._pending, record)
        self.path.unlink(missing_ok=True)

    def finish(self) -> None:
        """Record the stage as done, with those of its possible outputs that it wrote and the archives behind them."""
        record = read_json(self._pending)
        outputs = [path for path in record["outputs"] if os.path.exists(path)]
        for scp in [Path(path) for path in outputs if path.endswith(".scp") and not path.endswith("wav.scp")]:
            locations = (Location.parse(value) for _, _, value in read_rows(scp))
            outputs += sorted({location.path for location in locations if location.offset is not None})
        write_json(self.path, record | {"outputs": outputs})
        self._pending.unlink()


def _differing(then: Values, now: Values) -> list[str]:
    return [name for name in sorted(now.keys() | then.keys()) if now.get(name) != then.get(name)]


def _changed_settings(then: Values, now: Values, reread: Callable[[Values], Values]) -> list[str]:
    if list(then.items()) == list(now.items()):
        return []
    meant = reread(then)
    if changed := [name for name in _differing(then, now) if meant.get(name) != now.get(name)]:
        return changed
    # The order of named sections counts: the first back end gives the result.
    pairs = zip((name for name in meant if name in now), (name for name in now if name in meant), strict=True)
    return [f"the place of {new.rpartition('.')[0]}" for old, new in pairs if old != new][:1]
