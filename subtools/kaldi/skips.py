"""The one policy for bad utterances: skip them, list them with reasons, say how many, and fail if too many."""

import logging
from collections.abc import Mapping
from pathlib import Path

from subtools.errors import SubtoolsError
from subtools.kaldi.tables import read_rows, write_table

log = logging.getLogger(__name__)

MAX_BAD = 0.1


def skip_list(directory: Path, tool: str) -> Path:
    return directory / "log" / f"{tool}.skipped"


def write_skips(path: Path, reasons: Mapping[str, str]) -> None:
    """Write `key reason` lines. With nothing to list, an earlier run's list is removed."""
    if reasons:
        write_table(path, {"_".join(key.split()): " ".join(reason.split()) for key, reason in reasons.items()})
    else:
        path.unlink(missing_ok=True)


def report_skips(path: Path, reasons: Mapping[str, str], total: int, max_bad: float) -> None:
    """List the bad utterances among `total`, and raise if they are all, or more than the share `max_bad`."""
    write_skips(path, reasons)
    if not reasons:
        return
    share = len(reasons) / total
    first = "".join(f"\n  {key}: {reasons[key]}" for key in sorted(reasons)[:3])
    summary = f"{len(reasons):,} of {total:,} utterances ({share:.1%})"
    if len(reasons) >= total:
        raise SubtoolsError(f"no utterance is usable. Mend the cause and run again; all are listed in {path}{first}")
    if share > max_bad:
        raise SubtoolsError(
            f"{summary} are bad, more than the {max_bad:.1%} allowed. Mend or remove them, or raise --max-bad "
            f"(a share from 0 to 1). They are listed in {path}{first}"
        )
    log.warning("skipped %s, listed in %s%s", summary, path, first)


def known_skips(directory: Path) -> dict[str, str]:
    """Why earlier tools left utterances out of a directory's tables."""
    lists = sorted(directory.glob("log/*.skipped"))
    return {key: reason for path in lists for _, key, reason in read_rows(path)}
