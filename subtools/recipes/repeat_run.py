"""Running recorded runs again, into a new folder."""

import logging
import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError, first_few
from subtools.files import absolute
from subtools.files.guard import check_directory
from subtools.jobs.launching import TOOL
from subtools.recipes.run_records import HIDDEN, RUNS, RunRecord, circumstances, corpus_facts
from subtools.settings import flattened
from subtools.system.processes import end_with_parent

log = logging.getLogger(__name__)

_KEYS = {"started", "directory", "command", "output", "corpus", "environment"}


@dataclass(frozen=True)
class Repetition:
    """The command that repeats one record, and where to run it. As a string, it is a line for the shell."""

    command: list[str]
    directory: Path
    environment: dict[str, str]

    def __str__(self) -> str:
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        words = ["env", *variables, *self.command] if variables else self.command
        return f"cd {shlex.quote(str(self.directory))} && {shlex.join(words)}"

    def run(self) -> int:
        log.info("%s", self)
        words = [*TOOL, *self.command[1:]] if self.command[0] == "subtools" else self.command
        environment = os.environ | self.environment | {"PWD": str(self.directory)}
        return subprocess.call(
            words, cwd=self.directory, env=environment, preexec_fn=lambda: end_with_parent(signal.SIGTERM)
        )


def plan_repetitions(source: Path, out: Path, options: Sequence[str] = ()) -> list[Repetition]:
    """What repeats the runs recorded in `source`, with `out` for their work or model directory.

    A recipe's result may be the work of several runs, so all that finished a stage are repeated, in their order. Of a
    tool's runs, the last is.
    """
    records = sorted(((record, _read(record)) for record in _find(source)), key=lambda pair: pair[1]["started"])
    records = [pair for pair in records if "finished_stage" in pair[1]] or records[-1:]
    out, first = absolute(out), records[0][1]
    own_data = first.get("first_stage", -1) >= 0
    check_directory(out, names=[path.name for path in out.glob("[!.]*") if not (own_data and path.name == "data")])
    if own_data and not (out / "data").is_dir():
        raise SubtoolsError(
            f"the run started from data that no recorded run made; copy {Path(first['output'], 'data')} into {out}"
        )
    plans = [_repetition(record, facts, out, options) for record, facts in records]
    for difference in dict.fromkeys(text for _, facts in records for text in _differences(facts)):
        log.warning("%s", difference)
    return plans


def _find(source: Path) -> list[RunRecord]:
    if source.is_file():
        return [RunRecord(absolute(source))]
    for folder in (source / "exp" / RUNS, source / RUNS, source / "log" / RUNS, source):
        if folder.name == RUNS and (files := sorted(absolute(folder).glob("[!.]*.json"))):
            return [RunRecord(file) for file in files]
    raise SubtoolsError(
        f"{source} has no record of a run; give a work directory, a trained model or the output of test-model"
    )


def _read(record: RunRecord) -> dict[str, Any]:
    facts = record.read()
    if not facts.keys() >= _KEYS or facts["command"][:1] not in (["bash"], ["subtools"]):
        raise SubtoolsError(f"{record.path} is not the record of a run; those lie in exp/{RUNS} and MODEL/log/{RUNS}")
    if not record.experiment.is_file():
        raise SubtoolsError(f"{record.experiment}, which has the run's settings, is missing; restore it from a copy")
    return facts


def _repetition(record: RunRecord, facts: dict[str, Any], out: Path, options: Sequence[str]) -> Repetition:
    """Options are appended, as the last of a name counts."""
    command, directory, output = list(facts["command"]), Path(facts["directory"]), Path(facts["output"])
    if command[0] == "bash":
        if not Path(command[1]).is_file():
            raise SubtoolsError(f"the recipe {command[1]} is gone; put it back, or correct its path in {record.path}")
        model = Path(facts["model_dir"])
        place = model.relative_to(output) if model.is_relative_to(output) else Path("exp", model.name)
        command += [f"--work-dir={out}", f"--model-dir={out / place}"]
        if "finished_stage" in facts:
            command += [f"--stage={facts['first_stage']}", f"--stop-stage={facts['finished_stage']}"]
    else:
        places = [at for at, word in enumerate(command) if at > 1 and absolute(directory / word) == output]
        if not places:
            raise SubtoolsError(f"the command in {record.path} no longer leads to its output, {output}; correct it")
        command[places[-1]] = str(out)
        if facts.get("processes", 1) > 1 and not any(word.replace("_", "-").startswith("--gpu-id") for word in command):
            command.append(f"--nproc={facts['processes']}")  # a launcher may have started them
    if not directory.is_dir():
        log.warning("%s, where it ran, is gone; its relative paths now start here", directory)
        directory = Path.cwd()
    if not options and any(HIDDEN in word for word in command):
        raise SubtoolsError(f"a password in the command was not recorded; give its option again, after `{out} --`")
    return Repetition([*command, f"--config={record.experiment}", *options], directory, facts["environment"])


def _differences(facts: dict[str, Any]) -> Iterator[str]:
    then, now = flattened(facts), flattened(circumstances(facts["command"]))
    names = [name for name in then | now if name in now or name.startswith("packages.")]
    changed = {
        name: f"{then.get(name)}, and now is {now.get(name)}" for name in names if then.get(name) != now.get(name)
    }
    if changed.pop("recipe.digest", None):
        yield f"{facts['command'][1]} has been edited since"
    yield from (f"{name} was {text}" for name, text in changed.items() if not name.startswith("packages."))
    if packages := [f"{name[9:]} was {text}" for name, text in changed.items() if name.startswith("packages.")]:
        yield f"packages differ: {first_few(packages, 10)}"
    if str(facts.get("commit")).endswith("-dirty"):
        yield "subtools had edits that were not committed, and the record does not hold them"
    corpus = facts["corpus"]
    if corpus and corpus_facts(Path(corpus["path"]), [*map(Path, corpus["without"])]) != corpus:
        yield f"{corpus['path']} has changed since, or is gone"
