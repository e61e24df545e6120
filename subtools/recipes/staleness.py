"""Judging whether a stage is current, stale or missing, by comparing its record with its dependencies now."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from subtools.errors import first_few
from subtools.recipes.fingerprints import COMMANDS, EARLIER_STAGE, Dependencies, lines_before_fi
from subtools.recipes.stage_records import StageRecord

Values = dict[str, Any]  # by name


@dataclass(frozen=True)
class Verdict:
    state: Literal["current", "stale", "missing"]  # missing: the stage has no whole result
    reason: str = ""  # a clause that can follow "as"


def judge(record: StageRecord, now: Dependencies, reload: Callable[[Values], Values] = dict) -> Verdict:
    """`reload` gives the recorded settings as today's code takes them, with the defaults of any added since."""
    then = record.read()
    if not then:
        return Verdict("missing", "it did not finish last time" if record.was_begun() else "it has never run")
    if gone := [path for path in then["outputs"] if not os.path.exists(path)]:
        return Verdict("missing", f"its output {gone[0]} is missing")
    depends = then["depends"]
    if changed := _changed_settings(depends["settings"], now.settings, reload) or _changed_commands(then, now):
        return _stale(changed)
    if depends.get("after", {}).get(EARLIER_STAGE) != now.earlier_run:
        return _stale([EARLIER_STAGE])
    if dropped := sorted(depends["inputs"].keys() - now.inputs.keys()):
        return Verdict("stale", f"{dropped[0]} is no longer among its inputs")
    if changed := _differing(depends["inputs"], now.inputs) or _changed_files(record, then, now):
        return _stale(changed)
    return Verdict("current")


def _stale(changed: list[str]) -> Verdict:
    return Verdict("stale", f"{first_few(changed)} changed")


def _differing(then: Values, now: Values) -> list[str]:
    return [name for name in sorted(now.keys() | then.keys()) if now.get(name) != then.get(name)]


def _changed_settings(then: Values, now: Values, reload: Callable[[Values], Values]) -> list[str]:
    if list(then.items()) == list(now.items()):
        return []
    meant = reload(then)
    if changed := [name for name in _differing(then, now) if meant.get(name) != now.get(name)]:
        return changed
    # The order of named sections counts too, as the first back end gives the result.
    old_order, new_order = [name for name in meant if name in now], [name for name in now if name in meant]
    moved = [new for old, new in zip(old_order, new_order, strict=True) if old != new]
    return [f"the place of {name.rpartition('.')[0]}" for name in moved[:1]]


def _changed_commands(then: Values, now: Dependencies) -> list[str]:
    """For the oldest records only. Later ones have their commands among the watched files."""
    recorded = then["depends"].get("commands", {}).get(COMMANDS)
    if not recorded or not now.block or COMMANDS in then.get("watched", {}):
        return []
    return [COMMANDS] if recorded != lines_before_fi(*now.block) else []


def _changed_files(record: StageRecord, then: Values, now: Dependencies) -> list[str]:
    """Compare the watched files. Those that the record has no digest of count as changed if they are newer than it."""
    watched, finished = then.get("watched", {}), record.path.stat().st_mtime_ns
    directory = then.get("directory", os.getcwd())
    changed = [
        name
        for name, state in now.snapshots(directory).items()
        if (state.digest != watched[name] if name in watched else state.newest > finished)
    ]
    if not changed and now.watched(directory) != watched:
        record.amend(directory=directory, watched=now.watched(directory))  # so that an older file is noticed too
    return changed
