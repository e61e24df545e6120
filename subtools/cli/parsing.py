"""Argument parsing in Kaldi's manner, and the options that several tools share."""

import argparse
import dataclasses
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, cast

from subtools.errors import SubtoolsError, suggestion
from subtools.kaldi.options import option_types
from subtools.kaldi.skips import MAX_BAD
from subtools.kaldi.streams import ALLOW_PIPES

if TYPE_CHECKING:
    from subtools.inference.workers import ModelUse
    from subtools.jobs.utterance_jobs import JobOptions
    from subtools.models.stored import E
    from subtools.tasks.speaker.experiment import Experiment
    from subtools.training.experiment import BaseExperiment

Arguments = argparse.Namespace
MODEL = "a model directory, a name from list-models, or hf:owner/name"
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


def gpu_ids(text: str) -> tuple[int, ...]:
    ids = tuple(map(natural, text.replace(",", " ").split()))
    if len(set(ids)) < len(ids):
        raise argparse.ArgumentTypeError(f"{text!r} names a GPU twice")
    return ids


class Parser(argparse.ArgumentParser):
    """The parser of one tool, whose docstring is its help and ends with an example.

    Declare arguments with `positional` and `option`, then call `parse`. `--a-b x`, `--a_b x` and `--a-b=x` are one.
    """

    def __init__(self, tool: Callable[..., object]) -> None:
        description, _, example = inspect.cleandoc(tool.__doc__ or "").partition("\n\nExample:\n")
        name = tool.__name__.replace("_", "-")
        super().__init__(
            prog=f"subtools {name}",
            description=description,
            epilog=example and f"example:\n{example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self._names: list[str] = []

    def positional(self, name: str, meaning: str, kind: Callable[[str], Any] = Path, **more: Any) -> None:
        self.add_argument(name, metavar=name.upper(), type=kind, help=meaning, **more)
        self._names.append(name.upper() + ("..." if more.get("nargs") in ("+", "*") else ""))
        self.usage = " ".join(["%(prog)s [options]", *self._names])

    def option(
        self, flag: str, meaning: str, kind: Callable[[str], Any] = str, default: Any = None, **more: Any
    ) -> None:
        names = {
            boolean: "BOOL",
            Path: "PATH",
            positive: "N",
            natural: "N",
            int: "N",
            float: "X",
            share: "SHARE",
            probability: "P",
        }
        if "choices" not in more:
            more.setdefault("metavar", names.get(kind))
        shown = "" if default in (None, [], ()) else f" (default: {default})"
        if kind is boolean:
            shown = shown.lower()
        self.add_argument(flag, type=kind, default=default, help=(meaning + shown).replace("%", "%%"), **more)

    def json_option(self) -> None:
        self.option("--json", "print JSON", boolean, False)

    def pipes_option(self) -> None:
        self.option("--allow-pipes", "run the commands that scp files hold, as Kaldi does (default: true)", boolean)

    def job_options(self) -> None:
        self.option("--nj", "number of jobs (default: one per core)", positive)
        self.option(
            "--cmd",
            "what runs the jobs: local, slurm or sge with options, or a program such as Kaldi's run.pl",
            default="local",
        )
        self.option("--max-bad", f"fail if more than this share of the utterances is bad (default: {MAX_BAD})", share)
        self.pipes_option()

    def device_options(self, meaning: str) -> None:
        self.option("--use-gpu", "true insists on a GPU and false on the CPU (default: a GPU if there is one)", boolean)
        self.option(
            "--gpu-id", f"{meaning} (default: the one with the most free memory)", gpu_ids, (), metavar="A,B,..."
        )

    def experiment_options(self, meaning: str = "an experiment's YAML file") -> None:
        self.option("--config", meaning, metavar="FILE")
        self.option(
            "--set", "change one setting of the experiment; repeatable", default=[], action="append", metavar="A.B=C"
        )

    def egs_arguments(self, data: str) -> None:
        """DATA EGS and the options of a tool that makes another task's examples."""
        self.positional("data", data)
        self.positional("egs", "the egs directory to make")
        self.option("--valid", "another set, to validate on", Path)
        self.experiment_options()

    def model_arguments(self, data: str, batch_size: int | None = 16) -> None:
        """MODEL DATA OUT and the options of a tool that runs a trained model."""
        self.positional("model", "a model directory")
        self.positional("data", data)
        self.positional("out", "the folder for the results")
        self.option("--epoch", "the weights to use", default="final")
        self.option("--batch-size", "examples at a time; it changes no result", positive, batch_size)
        self.device_options("the GPUs, which the jobs take in turn")
        self.job_options()

    def results_options(self) -> None:
        self.option("--results", "save the figures in this JSON file, for show-results, and do not print them", Path)
        self.json_option()

    def kaldi_options(self, *kinds: type) -> None:
        """An option for each field of the dataclasses. `given_options` collects those that were used."""
        for kind in kinds:
            for field in dataclasses.fields(kind):
                flag, value = "--" + field.name.replace("_", "-"), option_types(kind)[field.name]
                if flag not in self._option_string_actions:
                    shown = "" if field.default is None else f" (default: {str(field.default).lower()})"
                    self.option(flag, field.metadata["help"] + shown, boolean if value is bool else value)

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
        if getattr(arguments, "allow_pipes", None) is not None:
            os.environ[ALLOW_PIPES] = str(arguments.allow_pipes).lower()
        return arguments

    def error(self, message: str) -> NoReturn:
        print(f"{self.prog}: error: {message}\nSee `{self.prog} --help`.", file=sys.stderr)
        raise SystemExit(2)


def given_options(arguments: Arguments, *kinds: type) -> dict[str, object]:
    names = (field.name for kind in kinds for field in dataclasses.fields(kind))
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def experiment_of(arguments: Arguments, **flags: object) -> "Experiment":
    """The experiment of --config and --set. `flags` are settings, with __ for the dot, that options have given."""
    from subtools.tasks.speaker.experiment import load_experiment  # pydantic is slow to import

    changes = [f"{name.replace('__', '.')}={value}" for name, value in flags.items() if value is not None]
    return load_experiment(arguments.config, [*arguments.set, *changes])


def task_experiment(arguments: Arguments, kind: "type[E]") -> "E":
    """The same for a tool of another task, whose extra must be installed."""
    from subtools.tasks import load_any_experiment, require_extra

    require_extra(task := kind.model_fields["task"].default)
    return cast("E", load_any_experiment(arguments.config, arguments.set, task))


def model_use(arguments: Arguments) -> "ModelUse":
    from subtools.inference.workers import ModelUse

    return ModelUse(arguments.model, arguments.epoch, arguments.batch_size or 0, arguments.use_gpu, arguments.gpu_id)


def experiment_if_given(arguments: Arguments, **flags: object) -> "Experiment | None":
    """For tools whose --config may also be a Kaldi option file."""
    if not arguments.config or arguments.config.lower().endswith((".yaml", ".yml")):
        return experiment_of(arguments, **flags) if arguments.config or arguments.set else None
    if arguments.set:
        raise SubtoolsError(f"--set changes an experiment, and {arguments.config} is not YAML; give options by name")
    return None


def jobs_of(arguments: Arguments, experiment: "BaseExperiment | None" = None) -> "JobOptions":
    from subtools.jobs.utterance_jobs import JobOptions

    max_bad = first_given(arguments.max_bad, experiment.max_bad if experiment else MAX_BAD)
    return JobOptions(arguments.nj, arguments.cmd, max_bad)


def first_given(*values: Any) -> Any:
    return next(value for value in values if value is not None)
