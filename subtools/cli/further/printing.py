"""What the tools of the further tasks print."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from subtools.cli.parsing import Arguments
from subtools.errors import counted

if TYPE_CHECKING:
    from subtools.reports.task_results import Results


def print_counts(counts: Mapping[Path, int], noun: str) -> None:
    """Print a line such as `data/train: 12 clips` for each file or folder that was written."""
    for path, count in counts.items():
        print(f"{path}: {counted(count, noun)}")


def print_egs(egs: Path, counts: Mapping[str, int]) -> None:
    print(f"{egs}:", ", ".join(f"{count:,} {part}" for part, count in counts.items()))


def print_results(args: Arguments, task: str, results: "Results", note: str, folders: Sequence[Path]) -> None:
    """Print or save the figures, as --results and --json ask. `folders` are those of stage 4 that were scored."""
    from subtools.models.origin import read_origin
    from subtools.reports.task_results import report

    synthetic = any(read_origin(folder)["synthetic"] for folder in folders)
    print(report(task, results, note, synthetic=synthetic, path=args.results, as_json=args.json), end="")
