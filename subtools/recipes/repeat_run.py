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
from subtools.files import absolute, file_digest
from subtools.files.guard import check_directory
from subtools.jobs.job_array import inert
from subtools.jobs.launching import TOOL
from subtools.recipes import provenance, trust
from subtools.recipes.run_records import HIDDEN, RUNS, RunRecord, corpus_facts
from subtools.settings import flattened
from subtools.system.processes import end_with_parent

log = logging.getLogger(__name__)

_PIPES_BANNED = ("SUBTOOLS_ALLOW_PIPES", "false")
_TYPES = {"started": str, "directory": str, "command": list, "output": str, "environment": dict}


@dataclass(frozen=True)
class Repetition:
    """The command that repeats one record, and where to run it. As a string, it is a line for the shell."""

    command: list[str]
    directory: Path
    environment: dict[str, str]
    risks: list[str]  # how it could run someone else's code

    def __str__(self) -> str:
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        words = ["env", *variables, *self.command] if variables else self.command
        return f"cd {_shown(str(self.directory))} && {' '.join(map(_shown, words))}"

    def run(self) -> int:
        log.info("%s", self)
        words = [*TOOL, *self.command[1:]] if self.command[0] == "subtools" else self.command
        environment = os.environ | _anchored_search_paths() | self.environment | {"PWD": str(self.directory)}
        if not self.risks:
            environment["PYTHONSAFEPATH"] = "1"  # or the workers of `multiprocessing` would import from that directory
        return subprocess.call(
            words, cwd=self.directory, env=environment, preexec_fn=lambda: end_with_parent(signal.SIGTERM)
        )


def _anchored_search_paths() -> dict[str, str]:
    """Search paths with absolute entries. A relative or empty one would lead into the record's directory."""
    paths = {name: os.environ.get(name) for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")}
    return {name: ":".join(map(os.path.abspath, path.split(":"))) for name, path in paths.items() if path}


def _shown(word: str) -> str:
    """Quote a word for the shell. Control characters are spelt out, as they could hide a part of the line."""
    return shlex.quote(word) if word.isprintable() else inert(word)


def plan_repetitions(source: Path, out: Path, options: Sequence[str] = ()) -> list[Repetition]:
    """The commands that repeat the runs recorded in `source`, with `out` for their work or model directory.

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
        log.warning("%s", _printable(difference))
    return plans


def run_repetitions(repetitions: Sequence[Repetition], *, trusted: bool) -> int:
    """Run them in order, and give the status of the first that fails. If one has risks, none runs unless `trusted`."""
    risky = [repetition for repetition in repetitions if repetition.risks]
    if risky and not trusted:
        reasons = dict.fromkeys(_printable(risk) for repetition in risky for risk in repetition.risks)
        lines = ["nothing was run, as this record could run code that is not ours:"]
        lines += [f"  {reason}" for reason in reasons]
        lines += ["It would run:", *(f"  {repetition}" for repetition in risky)]
        raise SubtoolsError("\n".join([*lines, "If the record is yours, or you have read all that, give --trust true"]))
    for repetition in repetitions:
        if status := repetition.run():
            return status
    return 0


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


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
    is_record = all(isinstance(facts.get(key), kind) for key, kind in _TYPES.items()) and len(facts["command"]) > 1
    if not is_record or not all(isinstance(word, str) for word in (*facts["command"], *facts["environment"].values())):
        raise SubtoolsError(f"{record.path} is not the record of a run; those lie in exp/{RUNS} and MODEL/log/{RUNS}")
    if not record.experiment.is_file():
        raise SubtoolsError(f"{record.experiment}, which has the run's settings, is missing; restore it from a copy")
    return facts


def _repetition(record: RunRecord, facts: dict[str, Any], out: Path, options: Sequence[str]) -> Repetition:
    """The recorded command with further options at its end, where they override the recorded ones."""
    command, directory = list(facts["command"]), absolute(facts["directory"])
    if not options and any(HIDDEN in word for word in command):
        raise SubtoolsError(f"a password in the command was not recorded; give its option again, after `{out} --`")
    if not directory.is_dir():
        log.warning("%s, where it ran, is gone; its relative paths now start here", _printable(str(directory)))
        directory = Path.cwd()
    # What is allowed is for the caller to say, so not even a recorded ban is brought back.
    environment = {name: value for name, value in facts["environment"].items() if (name, value) != _PIPES_BANNED}
    risks = list(trust.risks(command, directory, environment, record.experiment))
    if command[0] == "bash":
        script = directory / command[1]
        if not script.is_file():
            raise SubtoolsError(f"the recipe {command[1]} is gone; put it back, or correct its path in {record.path}")
        command = ["bash", str(trust.our_recipe(script) or script), *command[2:], *_recipe_options(facts, out)]
    elif command[0] == "subtools":
        command = _tool_command(record, facts, out)
    return Repetition([*command, f"--config={record.experiment}", *options], directory, environment, risks)


def _recipe_options(facts: dict[str, Any], out: Path) -> list[str]:
    """Options that make a recipe run the recorded stages, and write only in `out`."""
    work = Path(os.path.normpath(facts["output"]))
    model = Path(os.path.normpath(facts.get("model_dir") or work / "exp" / "model"))
    place = model.relative_to(work) if model.is_relative_to(work) else Path("exp", model.name)
    options = [f"--work-dir={out}", f"--model-dir={out / place}"]
    if "finished_stage" in facts:
        options += [f"--stage={facts['first_stage']}", f"--stop-stage={facts['finished_stage']}"]
    return options


def _tool_command(record: RunRecord, facts: dict[str, Any], out: Path) -> list[str]:
    """The recorded call of a tool, with `out` in the place of its output."""
    command, directory, output = list(facts["command"]), Path(facts["directory"]), Path(facts["output"])
    places = [at for at, word in enumerate(command) if at > 1 and absolute(directory / word) == output]
    if not places:
        raise SubtoolsError(f"the command in {record.path} no longer leads to its output, {output}; correct it")
    command[places[-1]] = str(out)
    if facts.get("processes", 1) > 1 and not any(word.replace("_", "-").startswith("--gpu-id") for word in command):
        command.append(f"--nproc={facts['processes']}")  # a launcher may have started them
    return command


def _differences(facts: dict[str, Any]) -> Iterator[str]:
    """A sentence for each change in the recipe, the machine, the software or the corpus since the recorded run."""
    script = Path(facts["directory"], facts["command"][1])
    if "recipe" in facts and script.is_file() and file_digest(script) != facts["recipe"]["digest"]:
        yield f"{script} has been edited since"
    then, now = flattened(facts), flattened(provenance.circumstances())
    packages = []
    for name in [name for name in then | now if name in now or name.startswith("packages.")]:
        if then.get(name) != now.get(name):
            change = f"{name.removeprefix('packages.')} was {then.get(name)}, and now is {now.get(name)}"
            if name.startswith("packages."):
                packages.append(change)
            else:
                yield change
    if packages:
        yield f"packages differ: {first_few(packages, 10)}"
    if str(facts.get("commit")).endswith("-dirty"):
        yield "subtools had edits that were not committed, and the record does not hold them"
    corpus = facts.get("corpus")
    if corpus and corpus_facts(Path(corpus["path"]), [*map(Path, corpus["without"])]) != corpus:
        yield f"{corpus['path']} has changed since, or is gone"
