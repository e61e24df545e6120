"""The record of a finished stage, in exp/stages: what it depended on, and what it wrote."""

import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError
from subtools.files import digest
from subtools.files.records import read_json, write_json
from subtools.kaldi.streams import Location
from subtools.kaldi.tables import read_rows
from subtools.recipes.fingerprints import EARLIER_STAGE, Dependencies

FORMAT_VERSION = 1


class StageRecord:
    """Call `begin` before the stage runs, and `finish` after. In between, the record is named `<stage>.running`."""

    def __init__(self, path: Path) -> None:
        self.path, self._running = path, path.with_suffix(".running")

    def read(self) -> dict[str, Any]:
        """The record of the finished stage. It is empty if the stage has not finished."""
        return read_json(self.path, format_version=FORMAT_VERSION) if self.path.is_file() else {}

    def was_begun(self) -> bool:
        return self.path.exists() or self._running.exists()

    def run_id(self) -> str:
        """What the next stage depends on. It changes whenever this stage runs."""
        record = self.read()
        return str(record.get("run") or digest(record["depends"])) if record else "none"

    def trained_on(self) -> dict[str, str]:
        """For a stage that trains, the digests that the audio and pictures had when its model was begun."""
        record = read_json(self._running) if self._running.is_file() else self.read()
        return dict(record.get("trained_on", {}))

    def begin(self, now: Dependencies, outputs: Sequence[Path], trained_on: Mapping[str, str] | None = None) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "depends": {"settings": now.settings, "after": {EARLIER_STAGE: now.earlier_run}, "inputs": now.inputs},
            "outputs": [str(path) for path in outputs],
            "run": secrets.token_hex(8),
            "directory": os.getcwd(),
            "watched": now.watched(os.getcwd()),
        }
        if trained_on:
            record["trained_on"] = trained_on
        write_json(self._running, record)
        self.path.unlink(missing_ok=True)

    def finish(self) -> None:
        """Record the stage as done, with the outputs that it really wrote and the archives behind them."""
        record = read_json(self._running)
        outputs = [path for path in record["outputs"] if os.path.exists(path)]
        for scp in [Path(path) for path in outputs if path.endswith(".scp") and not path.endswith("wav.scp")]:
            locations = (Location.parse(value) for _, _, value in read_rows(scp))
            outputs += sorted({location.path for location in locations if location.offset is not None})
        write_json(self.path, record | {"outputs": outputs})
        self._running.unlink()

    def amend(self, **facts: object) -> None:
        """Add to a finished record what an earlier release did not note, if the directory may be written."""
        with suppress(OSError, SubtoolsError):
            write_json(self.path, read_json(self.path) | facts)
