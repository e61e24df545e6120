"""Argument parsing in Kaldi's manner, and the options that several tools share."""

import argparse
import dataclasses
import inspect
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

from subtools.errors import SubtoolsError, suggestion
from subtools.files import guard
from subtools.settings import alternatives, setting_types

if TYPE_CHECKING:
    from subtools.inference.workers import ModelUse
    from subtools.jobs.utterance_jobs import JobOptions
    from subtools.models.stored import E
    from subtools.tasks.speaker.experiment import Experiment
    from subtools.training.experiment import BaseExperiment

Arguments = argparse.Namespace
Kind = Callable[[str], Any]
MODEL = "a name from list-models, such as campplus; a model directory; or hf:owner/name"
RARE = "less common options"
RUNNING = "where it runs"
_TRUTH = {"true": True, "false": False}


def boolean(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return _TRUTH[text.lower()]


def _bounded(kind: type, low: float, high: float, wanted: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if low <= (value := kind(text)) <= high:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {wanted}, not {text!r}")

    return convert


positive = _bounded(int, 1, 2**62, "a whole number from 1")
natural = _bounded(int, 0, 2**62, "a whole number from 0")
share = _bounded(float, 0, 1, "a share from 0 to 1")
probability = _bounded(float, 1e-12, 1 - 1e-12, "a probability between 0 and 1")
_METAVARS: dict[Kind, str] = {
    boolean: "[BOOL]",
    Path: "PATH",
    positive: "N",
    natural: "N",
    int: "N",
    float: "X",
    share: "SHARE",
    probability: "P",
}


def gpu_ids(text: str) -> tuple[int, ...]:
    ids = tuple(map(natural, text.replace(",", " ").split()))
    if len(set(ids)) < len(ids):
        raise argparse.ArgumentTypeError(f"{text!r} names a GPU twice")
    return ids


def specifier(text: str) -> str:
    """The kind of an argument that may be one of Kaldi's specifiers, such as `scp:FILE` or `ark:command |`."""
    return text


class _Formatter(argparse.HelpFormatter):
    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(text, width, break_on_hyphens=False)  # names of tools and options stay whole


class Parser(argparse.ArgumentParser):
    """The parser of one tool. The tool's docstring is its help: a short sentence, the details, and `Example:`.

    Declare each file or folder with `input` or `output`, which puts it under the guard, and other arguments with
    `positional` or `option`. Then call `parse`. `--a-b x`, `--a_b x` and `--a-b=x` are one option.
    """

    def __init__(self, tool: Callable[..., object]) -> None:
        super().__init__(prog="subtools " + tool.__name__.replace("_", "-"), allow_abbrev=False, add_help=False)
        self.usage = "%(prog)s [options]"
        self._text, _, self._example = inspect.cleandoc(tool.__doc__ or "").partition("\n\nExample:\n")
        self._inputs: list[argparse.Action] = []
        self._outputs: list[argparse.Action] = []
        self._sections: dict[str, list[argparse.Action]] = {"arguments": [], "options": []}
        self._section = "options"
        self.add_argument("-h", "--help", action="help")
        pipes = "true runs any command that a table holds, false none (default: only the usual decoders, such as sox)"
        self._pipes = self.add_argument("--allow-pipes", type=boolean, metavar="[BOOL]", help=pipes)

    def input(self, name: str, meaning: str, kind: Kind = Path, **more: Any) -> None:
        """A file or folder that the tool reads. A name with two dashes makes it an option."""
        self._inputs.append(self._declare(name, meaning, kind, **more))

    def output(self, name: str, meaning: str, kind: Kind = Path, **more: Any) -> None:
        """A file or folder that the tool writes. A name with two dashes makes it an option."""
        self._outputs.append(self._declare(name, meaning, kind, **more))

    def _declare(self, name: str, meaning: str, kind: Kind, **more: Any) -> argparse.Action:
        return (self.option if name.startswith("--") else self.positional)(name, meaning, kind, **more)

    def positional(self, name: str, meaning: str, kind: Kind = Path, **more: Any) -> argparse.Action:
        action = self.add_argument(name, metavar=name.upper(), type=kind, help=meaning, **more)
        shape = {None: " {}", "?": " [{}]", "*": " [{}...]", "+": " {}..."}[more.get("nargs")]
        self.usage = f"{self.usage}{shape.format(name.upper())}"
        self._sections["arguments"].append(action)
        return action

    def option(
        self, flag: str, meaning: str, kind: Kind = str, default: Any = None, section: str = "", **more: Any
    ) -> argparse.Action:
        if "choices" not in more:
            more.setdefault("metavar", _METAVARS.get(kind))
        if default not in (None, [], ()) and default is not False:
            meaning += f" (default: {'true' if default is True else default})"
        action = self.add_argument(flag, type=kind, default=default, help=meaning.replace("%", "%%"), **more)
        self._sections.setdefault(section or self._section, []).append(action)
        return action

    def section(self, title: str = RARE) -> None:
        """Show the options that are declared from here on under this title, after the common ones."""
        self._section = title

    def format_help(self) -> str:
        summary, *details = self._text.split("\n\n")
        width = min(shutil.get_terminal_size().columns, 100) - 1
        formatter = _Formatter(self.prog, max_help_position=28, width=width)
        for title in sorted(self._sections, key=lambda title: (title == RARE, title == RUNNING)):
            formatter.start_section(title)
            formatter.add_arguments(self._sections[title])
            formatter.end_section()
        # A paragraph with indented lines is a table, and keeps its shape.
        paragraphs = [
            part if "\n  " in part else textwrap.fill(part, width, break_on_hyphens=False) for part in details
        ]
        usage = f"usage: {self.usage}".replace("%(prog)s", self.prog)
        return "\n\n".join([summary, self._example, usage, *paragraphs, formatter.format_help()]).rstrip() + "\n"

    def json_option(self) -> None:
        self.option("--json", "print JSON", boolean, False)

    def pipes_option(self) -> None:
        """Show --allow-pipes in the help. Every tool accepts it."""
        self._sections.setdefault(RARE, []).append(self._pipes)

    def job_options(self) -> None:
        self.option("--nj", "number of jobs (default: one per core)", positive, section=RUNNING)
        runners = "what runs the jobs: local, slurm or sge with options, or a program such as Kaldi's run.pl"
        self.option("--cmd", runners, default="local", section=RUNNING)
        most = "fail if more than this share of the utterances is bad (default: 0.1)"
        self.option("--max-bad", most, share, section=RARE)
        self.pipes_option()

    def device_options(self, meaning: str) -> None:
        choice = "true insists on a GPU and false on the CPU (default: a GPU if there is one)"
        self.option("--use-gpu", choice, boolean, section=RUNNING)
        meaning += " (default: the one with the most free memory)"
        self.option("--gpu-id", meaning, gpu_ids, (), section=RUNNING, metavar="A,B,...")

    def precision_option(self) -> None:
        meaning = "fp32 is exact; auto may be faster on a CPU, and keeps a cosine of 0.999 to it"
        self.option("--precision", meaning, default="auto", choices=["auto", "fp32"])

    def experiment_options(self, meaning: str = "an experiment's YAML file", *, rewritten: bool = False) -> None:
        """--config and --set. With `rewritten`, the file may be the copy that the tool keeps in its output."""
        (self.output if rewritten else self.input)("--config", meaning, str, metavar="FILE")
        change = "change one setting of the experiment; repeatable"
        self.option("--set", change, default=[], action="append", metavar="A.B=C")

    def egs_arguments(self, data: str) -> None:
        """DATA EGS and the options of a tool that makes another task's examples."""
        self.input("data", data)
        self.output("egs", "the egs directory to make")
        self.input("--valid", "another set, to validate on")
        self.experiment_options()

    def model_arguments(self, data: str, batch_size: int | None = 16) -> None:
        """MODEL DATA OUT and the options of a tool that runs a trained model."""
        self.input("model", "a model directory")
        self.input("data", data)
        self.output("out", "the folder for the results")
        self.option("--epoch", "the weights to use", default="final")
        self.option("--batch-size", "examples at a time; it changes no result", positive, batch_size, section=RUNNING)
        self.device_options("the GPUs, which the jobs take in turn")
        self.job_options()

    def results_options(self) -> None:
        self.output("--results", "save the figures in this JSON file, for show-results, and do not print them")
        self.json_option()

    def kaldi_options(self, kind: type, common: Collection[str] = ()) -> None:
        """An option for each field of a dataclass. Those not named in `common` are shown among the rare ones.

        `given_options` collects those that were used.
        """
        for field in dataclasses.fields(kind):
            self._field_option(kind, field, "options" if field.name in common else RARE)

    def registry_options(self, kinds: Mapping[str, type], common: Collection[str] = ()) -> None:
        """The same for all the choices of --type. Each option is shown under the names of those that take it."""
        takers: dict[str, list[str]] = {}
        for name, kind in kinds.items():
            for field in dataclasses.fields(kind):
                takers.setdefault(field.name, []).append(name)
        for name, kind in kinds.items():
            for field in dataclasses.fields(kind):
                if takers[field.name][0] == name:
                    section = "options" if field.name in common else f"for --type {', '.join(takers[field.name])}"
                    self._field_option(kind, field, section)

    def _field_option(self, kind: type, field: dataclasses.Field[Any], section: str) -> None:
        flag, value = "--" + field.name.replace("_", "-"), alternatives(setting_types(kind)[field.name])[0]
        if flag not in self._option_string_actions:
            shown = "" if field.default is None else f" (default: {str(field.default).lower()})"
            self.option(flag, field.metadata["help"] + shown, boolean if value is bool else value, section=section)

    def parse(self, argv: Sequence[str]) -> Arguments:
        words = list(argv)
        for at, word in enumerate(argv[: argv.index("--") if "--" in argv else None]):
            if word.startswith("--"):
                flag, equals, value = word.partition("=")
                flag = flag.replace("_", "-")
                if (action := self._option_string_actions.get(flag)) is None:
                    self.error(f"unknown option {flag}; {suggestion(flag, self._option_string_actions)}")
                following = "".join(argv[at + 1 : at + 2]).lower()
                if action.type is boolean and not equals and following not in (*_TRUTH, "yes", "no", "0", "1"):
                    equals, value = "=", "true"  # a bare --flag
                words[at] = flag + equals + value
        arguments = self.parse_intermixed_args(words)
        if arguments.allow_pipes is not None:
            from subtools.kaldi.streams import ALLOW_PIPES

            os.environ[ALLOW_PIPES] = str(arguments.allow_pipes).lower()
        inputs, scps = _files(self._inputs, arguments)
        guard.declare(inputs, _files(self._outputs, arguments)[0], scps)
        return arguments

    def error(self, message: str) -> NoReturn:
        example = self._example.partition("\n")[0].strip()
        is_about_one_word = message.startswith(("unknown option", "argument ", "--"))
        advice = f"For example: {example}\n" if example and not is_about_one_word else ""
        print(f"{self.prog}: error: {message}\n{advice}See `{self.prog} --help`.", file=sys.stderr)
        raise SystemExit(2)


def _files(declared: Sequence[argparse.Action], arguments: Arguments) -> tuple[list[Path], list[Path]]:
    """The paths that the declared arguments name, and those of them that a specifier calls an scp."""
    names, scps = [], []
    for action in declared:
        given = getattr(arguments, action.dest)
        for text in map(str, filter(None, given if isinstance(given, list) else [given])):
            if action.type is specifier:
                from subtools.kaldi.archives import Specifier
                from subtools.kaldi.streams import Location

                ark, scp, _ = Specifier.parse(text)
                names += [name for name in (ark and Location.parse(ark).path, scp) if name]
                scps += [Path(scp)] if scp else []
            else:
                names.append(text)
    # A command such as `gunzip -c a.gz |` may read any file that it mentions.
    names += [word for name in names if name.endswith("|") for word in re.findall(r"""[^\s|<:'"]+""", name)]
    return [Path(name) for name in names if name != "-"], scps


def given_options(arguments: Arguments, *kinds: type) -> dict[str, object]:
    names = (field.name for kind in kinds for field in dataclasses.fields(kind))
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def experiment_of(arguments: Arguments, *, fetch: bool = False, **flags: Any) -> "Experiment":
    """The experiment of --config and --set. `flags` are settings, with __ for the dot, that options have given.

    A tool that uses the sections `features` or `model` must `fetch` the published model that they may come from.
    """
    from subtools.tasks import load_any_experiment

    changes = [f"{name.replace('__', '.')}={value}" for name, value in flags.items() if value is not None]
    return cast("Experiment", load_any_experiment(arguments.config, [*arguments.set, *changes], "speaker", fetch=fetch))


def task_experiment(arguments: Arguments, kind: "type[E]") -> "E":
    """The same for a tool of another task, whose extra must be installed."""
    from subtools.tasks import load_any_experiment, require_extra

    require_extra(task := vars(kind)["task"])
    return cast("E", load_any_experiment(arguments.config, arguments.set, task))


def model_use(arguments: Arguments) -> "ModelUse":
    from subtools.inference.workers import ModelUse

    return ModelUse(arguments.model, arguments.epoch, arguments.batch_size or 0, arguments.use_gpu, arguments.gpu_id)


def experiment_if_given(arguments: Arguments, **flags: Any) -> "Experiment | None":
    """For tools whose --config may also be a Kaldi option file."""
    if not arguments.config or arguments.config.lower().endswith((".yaml", ".yml")):
        return experiment_of(arguments, **flags) if arguments.config or arguments.set else None
    if arguments.set:
        raise SubtoolsError(f"--set changes an experiment, and {arguments.config} is not YAML; give options by name")
    return None


def jobs_of(arguments: Arguments, experiment: "BaseExperiment | None" = None) -> "JobOptions":
    from subtools.jobs.utterance_jobs import JobOptions
    from subtools.kaldi.skips import MAX_BAD

    max_bad = first_given(arguments.max_bad, experiment.max_bad if experiment else MAX_BAD)
    return JobOptions(arguments.nj, arguments.cmd, max_bad)


def first_given(*values: Any) -> Any:
    return next(value for value in values if value is not None)
