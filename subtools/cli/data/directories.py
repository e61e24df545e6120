"""Tools for data directories."""

import json
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from subtools.cli.data.corpora import describe
from subtools.cli.parsing import Parser, boolean, natural, positive
from subtools.errors import SubtoolsError, counted

if TYPE_CHECKING:
    from subtools.kaldi.datadir import DataDir
    from subtools.kaldi.validation import Inspection


def _inspect(parser: Parser, argv: list[str]) -> "tuple[Inspection, int]":
    parser.input("data", "a data directory")
    parser.option("--decode-audio", "also decode every recording", boolean, False)
    parser.option(
        "--read-archives", "also read all features and VAD decisions, and compare their lengths", boolean, False
    )
    parser.option("--show", "how many cases of each fault to print", positive, 5)
    parser.pipes_option()
    args = parser.parse(argv)

    from subtools.features.checking import check_contents
    from subtools.kaldi.datadir import DataDir
    from subtools.kaldi.validation import Inspection

    inspection = Inspection(DataDir(args.data))
    check_contents(inspection, audio=args.decode_audio, archives=args.read_archives)
    return inspection, args.show


def _print_findings(level: str, findings: dict[str, list[str]], most: int) -> None:
    for what, places in findings.items():
        more = [f"and {len(places) - most:,} more"] if len(places) > most else []
        print(f"{level}: {what} ({len(places):,})", *places[:most], *more, sep="\n  ", file=sys.stderr)


def validate_data(argv: list[str]) -> None:
    """Name every fault of a data directory.

    The exit status is 1 if there is one; warnings do not count.

    Example:
      subtools validate-data --decode-audio true data/train
    """
    inspection, most = _inspect(Parser(validate_data), argv)
    findings, path = inspection.findings, inspection.data.path
    _print_findings("warning", findings.warnings, most)
    _print_findings("fault", findings.faults, most)
    if faults := sum(map(len, findings.faults.values())):
        raise SubtoolsError(
            f"{path} has {counted(faults, 'fault')}; `subtools fix-data` drops what is unusable, with a backup"
        )
    speakers = counted(len(set(inspection.utt2spk.values())), "speaker")
    print(f"{path} is valid: {counted(len(inspection.utt2spk), 'utterance')} of {speakers}")


def fix_data(argv: list[str]) -> None:
    """Repair a data directory, with a backup.

    It sorts the tables, drops unusable utterances from all of them, and rewrites spk2utt.
    Tables that change are first moved to DATA/.backup/<number>. What is dropped is listed with its reason.

    Example:
      subtools fix-data data/train
    """
    from subtools.kaldi.skips import skip_list
    from subtools.kaldi.validation import repair

    inspection, most = _inspect(Parser(fix_data), argv)
    _print_findings("fault", inspection.findings.faults, most)
    kept, _ = repair(inspection)
    path, dropped = inspection.data.path, len(inspection.findings.unusable)
    listed = f", listed in {skip_list(path, 'fix-data')}" if dropped else ""
    print(f"{path}: kept {counted(kept, 'utterance')} and dropped {dropped:,}{listed}")


def summarize_data(argv: list[str]) -> None:
    """Show a data directory's speakers, hours and rates.

    Example:
      subtools summarize-data data/train
    """
    parser = Parser(summarize_data)
    parser.input("data", "a data directory")
    parser.json_option()
    parser.pipes_option()
    args = parser.parse(argv)

    from subtools.corpora.summary import summarize
    from subtools.kaldi.datadir import DataDir

    summary = summarize(DataDir(args.data))
    if args.json:
        print(json.dumps(summary, indent=2))
        return
    opened = f"{summary.pop('sampled', 0):,} utterances opened"
    notes = {"formats": f" (of {opened})"}
    if summary.pop("hours_estimated", False):
        notes["hours"] = notes["seconds"] = f" (estimated from {opened})"
    for name, value in summary.items():
        if isinstance(value, dict):
            value = "; ".join(f"{key}: {number:g}" for key, number in value.items())
        elif isinstance(value, list):
            value = " ".join(value)
        elif not isinstance(value, str):
            value = f"{round(value, 3):,}"
        print(f"{name.replace('_', ' '):<24}{value}{notes.get(name, '')}")


def subset_data(argv: list[str]) -> None:
    """Make a data directory of some utterances or speakers.

    The options apply in the order below.

    Example:
      subtools subset-data --num-speakers 100 --per-speaker 10 data/train data/train_small
    """
    parser = Parser(subset_data)
    parser.input("data", "a data directory")
    parser.output("out", "the data directory to write")
    parser.input("--utt-list", "a file whose lines start with the utterances to keep")
    parser.input("--spk-list", "the same for speakers")
    parser.option("--exclude", "keep all but those listed", boolean, False)
    parser.option("--num-speakers", "keep this many random speakers", positive)
    parser.option("--per-speaker", "keep this many random utterances of each", positive)
    parser.option("--num-utts", "keep this many random utterances", positive)
    parser.option("--seed", "seed of the random choices", natural, 1024)
    args = parser.parse(argv)

    from subtools.kaldi import dataops
    from subtools.kaldi.datadir import DataDir
    from subtools.kaldi.tables import read_rows

    data = DataDir(args.data)
    utterances, speakers = (path and {key for _, key, _ in read_rows(path)} for path in (args.utt_list, args.spk_list))
    options = {name: getattr(args, name) for name in ("exclude", "num_speakers", "per_speaker", "num_utts", "seed")}
    dataops.subset(data, args.out, dataops.choose(data, utterances=utterances, speakers=speakers, **options))
    print(describe(DataDir(args.out)))


def combine_data(argv: list[str]) -> None:
    """Join data directories.

    The output comes first, as in Kaldi's combine_data.sh.

    Example:
      subtools combine-data data/train_all data/train data/train_noise
    """
    parser = Parser(combine_data)
    parser.output("out", "the data directory to write")
    parser.input("data", "the directories to join", nargs="+")
    args = parser.parse(argv)

    from subtools.kaldi import dataops
    from subtools.kaldi.datadir import DataDir

    dataops.combine([DataDir(path) for path in args.data], args.out)
    print(describe(DataDir(args.out)))


def split_data(argv: list[str]) -> None:
    """Cut a data directory into parts of equal duration.

    The parts are DATA/split<N>/1 to N.

    Example:
      subtools split-data data/train 8
    """
    parser = Parser(split_data)
    parser.input("data", "a data directory")
    parser.positional("n", "the number of parts", positive)
    args = parser.parse(argv)

    from subtools.jobs.splitting import split_keys
    from subtools.kaldi.datadir import DataDir

    data = DataDir(args.data)
    if args.n > len(data.utterances):
        raise SubtoolsError(f"{data.path} has only {counted(len(data.utterances), 'utterance')}; ask for fewer parts")
    parts = split_keys(data, data.utterances, args.n, from_audio=not data.has("utt2num_frames"), use_durations=True)
    _write_parts(data, {data.path / f"split{args.n}" / str(number): keys for number, keys in enumerate(parts, 1)})


def _write_parts(data: "DataDir", parts: Mapping[Path, Collection[str]]) -> None:
    from subtools.kaldi import dataops
    from subtools.kaldi.datadir import DataDir

    dataops.subsets(data, parts)
    for out in parts:
        print(describe(DataDir(out)))


def split_speakers(argv: list[str]) -> None:
    """Cut a data directory into two that share no speaker.

    Example:
      subtools split-speakers --test-speakers 40 data/all data/train data/test
    """
    parser = Parser(split_speakers)
    parser.input("data", "a data directory")
    parser.output("train", "the data directory of the other speakers")
    parser.output("test", "the data directory of the held-out speakers")
    parser.option("--test-speakers", "how many to hold out (default: a fifth, from 2 to 40)", positive)
    parser.option("--seed", "seed of the choice", natural, 1024)
    args = parser.parse(argv)

    from subtools.kaldi import dataops
    from subtools.kaldi.datadir import DataDir, check_output

    data = DataDir(args.data)
    check_output(args.test, args.data, args.train)
    parts = dataops.hold_out_speakers(data, args.test_speakers or dataops.usual_test_size(data), args.seed)
    _write_parts(data, dict(zip((args.train, args.test), parts, strict=True)))


def prefix_data(argv: list[str]) -> None:
    """Copy a data directory with a prefix on its ids.

    The prefix goes before each utterance, recording and speaker id.

    Example:
      subtools prefix-data vox1- data/vox1 data/vox1_prefixed
    """
    parser = Parser(prefix_data)
    parser.positional("prefix", "one word", str)
    parser.input("data", "a data directory")
    parser.output("out", "the data directory to write")
    parser.option("--speakers", "false keeps the speaker ids", boolean, True)
    args = parser.parse(argv)

    from subtools.kaldi import dataops
    from subtools.kaldi.datadir import DataDir

    dataops.add_prefix(DataDir(args.data), args.out, args.prefix, speakers=args.speakers)
    print(describe(DataDir(args.out)))


def relocate_data(argv: list[str]) -> None:
    """Mend a data directory's paths after files have moved.

    It replaces a folder at the start of the paths in every scp.

    Example:
      subtools relocate-data /mnt/old/corpus /data/corpus data/train
    """
    parser = Parser(relocate_data)
    parser.positional("old", "the folder as the tables have it", str)
    parser.positional("new", "where it is now", str)
    parser.input("data", "a data directory, which is changed in place, with a backup")
    parser.output("--out", "write a new directory instead")
    args = parser.parse(argv)

    from subtools.kaldi import dataops
    from subtools.kaldi.datadir import DataDir

    changed = dataops.relocate(DataDir(args.data), args.out or args.data, args.old, args.new)
    print(f"{args.out or args.data}: changed {counted(changed, 'path')}")
