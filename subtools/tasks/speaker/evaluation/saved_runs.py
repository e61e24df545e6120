"""A finished run, as its results.json describes it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError, suggestion
from subtools.files import absolute
from subtools.files.records import read_json
from subtools.models.directory import ModelDir
from subtools.settings import flattened, read_yaml


@dataclass(frozen=True)
class SavedResult:
    """One back end of a run on one list of trials."""

    name: str
    file: Path  # results.json
    record: Mapping[str, Any]
    result: Mapping[str, Any]

    def scores(self) -> Path:
        return self._found(Path(self.result["scores"]), "test the model again")

    def trials(self) -> Path:
        # The first release did not record the path, and its recipes keep the data beside exp/.
        usual = self.file.parent.with_name("data") / self.result["trials"]
        return self._found(Path(self.result.get("trials_file", usual)), "name the list with --trials")

    def _found(self, path: Path, remedy: str) -> Path:
        """A recorded path, or its counterpart in a work directory that has been moved."""
        tails = [Path(*path.parts[at:]) for at in range(1, len(path.parts) - 1)]
        places = [path, *(folder / tail for tail in tails for folder in self.file.parents[:2])]
        if found := next(filter(Path.is_file, places), None):
            return found
        raise SubtoolsError(f"{self.name} needs {path}, which does not exist; {remedy}")

    def settings(self) -> dict[str, Any]:
        """By dotted name. Of the back ends, only this one's count."""
        tree, experiment = self.record.get("settings"), ModelDir(Path(self.record["model"])).experiment
        if tree is None:
            tree = read_yaml(experiment) if experiment.is_file() else {}
        backend = (tree.get("score", {}).get("backends") or {}).get(self.result["backend"]) or {}
        rest = {name: section for name, section in tree.items() if name != "score"}
        method = {"method": self.result.get("method")}
        return flattened(rest | {"system": self.result["system"], "backend": method | backend})


def read_run(name: str, backend: str | None = None, trials: str | None = None) -> list[SavedResult]:
    """A run's result for `backend` on the list `trials`, by default its headline. The back end `all` gives each."""
    path = Path(name)
    if not (file := next(filter(Path.is_file, (path, path / "results.json", path / "exp/results.json")), None)):
        what = "has no results.json" if path.exists() else "does not exist"
        raise SubtoolsError(f"{path} {what}; give a recipe's work or model directory, or the output of test-model")
    record = read_json(file, format_version=1)
    if not isinstance(record.get("results"), list) or "model" not in record:
        raise SubtoolsError(f"{file} does not hold the results of speaker verification, which alone can be compared")
    results = [result for result in record["results"] if "eer" in result]
    for key, wanted in (("trials", trials or results[0]["trials"]), ("backend", backend)):
        known = dict.fromkeys(result[key] for result in results)
        if wanted in known:
            results = [result for result in results if result[key] == wanted]
        elif key == "trials" or wanted not in (None, "all"):
            raise SubtoolsError(f"{file} has no result for {wanted}; {suggestion(str(wanted), known)}")
    if backend != "all":
        return [SavedResult(name, absolute(file), record, results[0])]
    keys = ("system", "backend") if len({result["system"] for result in results}) > 1 else ("backend",)
    return [
        SavedResult(" ".join([name, *(result[key] for key in keys)]), absolute(file), record, result)
        for result in results
    ]
