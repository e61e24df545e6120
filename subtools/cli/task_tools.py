"""What the tools of the tasks other than the speaker's share: their arguments, and what they print."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from subtools.cli.parsing import Arguments, Parser
from subtools.errors import counted
from subtools.models.origin import read_origin
from subtools.reports.task_results import Results, report


def task_parser(tool: Callable[..., object], **paths: str) -> Parser:
    """A parser with --config and --set, and a positional path for each keyword, whose value is its help."""
    parser = Parser(tool)
    for name, meaning in paths.items():
        parser.positional(name, meaning)
    parser.experiment_options()
    return parser


def print_counts(counts: Mapping[Path, int], noun: str) -> None:
    """Print a line such as `data/train: 12 clips` for each file or folder that was written."""
    for path, count in counts.items():
        print(f"{path}: {counted(count, noun)}")


def print_egs(egs: Path, counts: Mapping[str, int]) -> None:
    print(f"{egs}:", ", ".join(f"{count:,} {part}" for part, count in counts.items()))


def print_results(args: Arguments, task: str, results: Results, note: str, folders: Sequence[Path]) -> None:
    """Print or save the figures, as --results and --json ask. `folders` are those of stage 4 that were scored."""
    synthetic = any(read_origin(folder)["synthetic"] for folder in folders)
    print(report(task, results, note, synthetic=synthetic, path=args.results, as_json=args.json), end="")
