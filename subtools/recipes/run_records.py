"""The record of one run of a recipe, `train` or `test-model`: its command, settings, code, machine and data."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from subtools.files import absolute, digest, file_digest
from subtools.files.atomic import write_text
from subtools.files.records import read_json, write_json
from subtools.recipes import provenance
from subtools.recipes.fingerprints import input_digests
from subtools.settings import Settings, to_yaml

FORMAT_VERSION = 1
RUNS = "runs"  # the folder of the records, in a recipe's exp/, a model's log/ and the output of test-model
HIDDEN = "<hidden>"


class RunRecord:
    """<name>.json, and the experiment beside it as <name>.yaml. Nothing reads them but `repeat-run`."""

    def __init__(self, path: Path) -> None:
        self.path, self.experiment = path, path.with_suffix(".yaml")

    @classmethod
    def new_in(cls, folder: Path) -> "RunRecord":
        return cls(folder / RUNS / f"{datetime.now(UTC):%Y-%m-%d_%H%M%S_%f}.json")

    def read(self) -> dict[str, Any]:
        return read_json(self.path, format_version=FORMAT_VERSION)

    def begin(self, command: Sequence[str], experiment: Settings, output: Path, **facts: object) -> None:
        """Record `bash RECIPE ...` or `subtools TOOL ...`, which writes the work, model or other directory `output`."""
        write_text(self.experiment, to_yaml(experiment))
        record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "started": datetime.now(UTC).isoformat(timespec="microseconds"),
            "directory": os.getcwd(),
            "command": [re.sub(r"(?<=://)[^/\s]+(?=@)", HIDDEN, word) for word in command],  # a URL's password
            "output": str(absolute(output)),
            **facts,
            "environment": provenance.variables(),
        }
        if command[0] == "bash":
            script = Path(command[1])
            record["recipe"] = {"commit": provenance.head_commit(script.parent), "digest": file_digest(script)}
        write_json(self.path, record | provenance.circumstances())

    def amend(self, **facts: object) -> None:
        write_json(self.path, self.read() | facts)


def corpus_facts(path: Path, ignore: Sequence[Path] = ()) -> dict[str, Any]:
    """A corpus or an egs directory, with a fingerprint as a stage takes it."""
    path = absolute(path)
    inside = [str(absolute(folder)) for folder in ignore if absolute(folder).is_relative_to(path)]
    return {"path": str(path), "without": inside, "fingerprint": digest(input_digests([path], ignore))}
