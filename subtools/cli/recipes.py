"""Tools that recipes and jobs are built from."""

import logging
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from subtools.cli.parsing import Arguments, Parser, boolean, natural, positive
from subtools.errors import SubtoolsError, suggestion
from subtools.jobs import job_array, worker
from subtools.jobs.submission import ENGINES, MAX_LAG, Submission
from subtools.recipes.run_records import RunRecord, corpus_facts
from subtools.recipes.stage_records import StageRecord
from subtools.recipes.stages import Stage, begin_stage
from subtools.tasks import load_any_experiment, own_checks

if TYPE_CHECKING:
    from subtools.training.experiment import BaseExperiment

log = logging.getLogger(__name__)

SKIP = 10  # the exit status of `stage` when there is nothing to do


def show_config(argv: list[str]) -> None:
    """Print an experiment with all its defaults.

    The settings are checked first. Without --config, it prints the defaults alone.

    Example:
      subtools show-config --config egs/quickstart/conf/experiment.yaml --set model.channels=256
    """
    from dataclasses import asdict

    from subtools.settings import flattened, recorded, to_yaml

    parser = Parser(show_config)
    parser.experiment_options()
    meaning = "print only this setting, or `systems` or `backends`, on one line; repeatable"
    parser.option("--get", meaning, default=[], action="append", metavar="A.B")
    args = parser.parse(argv)
    # A recipe asks for its `systems`, which depend on the network that it inherits.
    experiment = load_any_experiment(args.config, args.set, fetch="systems" in args.get)
    if awaited := getattr(experiment, "awaited_model", None):
        log.info("%s has not been downloaded yet, so what is inherited from it is not shown", awaited)
    values = flattened(recorded(asdict(experiment)))  # a record of the settings themselves would lack later ones
    values |= experiment.derived()
    for name in args.get:
        if name not in values:
            raise SubtoolsError(f"unknown setting {name}; {suggestion(name, values)}")
        value = values[name]
        if isinstance(value, list):
            print(*value)
        else:
            print(str(value).lower() if isinstance(value, bool | None) else value)
    if not args.get:
        print(to_yaml(experiment), end="")


def repeat_run(argv: list[str]) -> int:
    """Repeat a recorded run, into a new folder.

    The record may be that of a work directory, a model or test-model's output.
    It uses the recorded settings, and says what differs in the code, the packages, the machine and the corpus.
    A record that could run code other than ours is only shown, until you give --trust. Options after `--` go to
    the command.

    Example:
      subtools repeat-run ~/mine ~/again
      subtools repeat-run exp/model exp/other_seed -- --set seed=2
    """
    from subtools.recipes.repeat_run import plan_repetitions, run_repetitions

    parser = Parser(repeat_run)
    parser.input("run", "such a folder, or one record in it")
    parser.output("out", "the new folder")
    parser.option("--dry-run", "only print the commands", boolean, False)
    parser.option("--trust", "also run the scripts, blueprints and commands that the record names", boolean, False)
    end = argv.index("--") if "--" in argv else len(argv)
    args = parser.parse(argv[:end])
    repetitions = plan_repetitions(args.run, args.out, argv[end + 1 :])
    if args.dry_run:
        print(*repetitions, sep="\n")
        return 0
    return run_repetitions(repetitions, trusted=args.trust)


def submit(argv: list[str]) -> None:
    """Run a job array here, on Slurm or on Grid Engine.

    It works as Kaldi's run.pl, slurm.pl and queue.pl do, and waits for the tasks.
    JOB is replaced by each task's number in the log's name and in the command, which bash runs. After a failure,
    the same call runs only the unfinished tasks. Ending this process cancels them. Options with one dash, such as
    -p short, go to the scheduler as they are; the conf file may define further ones with two.

    Example:
      subtools submit local --max-jobs-run 2 JOB=1:4 log/count.JOB.log wc -l data/split4/JOB/utt2spk
      subtools submit slurm --gpu 1 --mem 16G --time 4:00:00 log/mine.log python mine.py
    """
    parser = Parser(submit)
    parser.positional("engine", "where the tasks run", str, choices=ENGINES)
    parser.usage = "%(prog)s local|slurm|sge [options] [JOB=1:N] LOG COMMAND..."
    parser.option(
        "--max-jobs-run", "the most tasks at once (default: no limit; on this machine, by its cores)", positive
    )
    parser.option("--num-threads", "cores for each task", positive)
    for name, meaning in (("gpu", "GPUs on each node"), ("mem", "memory"), ("time", "time"), ("nodes", "nodes")):
        parser.option(f"--{name}", f"{meaning} for each task; no effect with local", metavar="X")
    parser.input("--config", "in the format of Kaldi's queue.conf (default: conf/slurm.conf or conf/sge.conf)")
    parser.option("--resume", "false also runs the tasks that an unfinished array has done", boolean, True)
    parser.option("--max-lag", "seconds that a shared file system may lag", natural, MAX_LAG)
    parser.parse(["--help"] if {"-h", "--help"} & set(argv[:2]) else argv[:1])  # the conf file names the other options
    submission, rest = Submission.parse(argv)
    submission.complete(job_array.kaldi_tasks(rest))


def run_job(argv: list[str]) -> None:
    """Do one job that another tool has planned.

    Example:
      subtools run-job data/train/.make-features.jobs 1
    """
    parser = Parser(run_job)
    parser.input("work", "the folder with the plan")
    parser.positional("job", "the job's number", positive)
    parser.option("--attempt", "wait until the plan is that of this attempt")
    args = parser.parse(argv)
    worker.run_job(args.work, args.job, args.attempt)


def was_trained_on(argv: list[str]) -> int:
    """Exit with 0 if a speaker model was trained on these egs, and else with 10.

    Example:
      subtools was-trained-on exp/egs exp/model
    """
    from subtools.egs.table import EgsDir
    from subtools.models.directory import ModelDir

    parser = Parser(was_trained_on)
    parser.input("egs", "an egs directory, which need not exist")
    parser.input("model", "a model directory")
    args = parser.parse(argv)
    recorded = ModelDir(args.model).manifest().get("run", {}).get("inputs", {}).get("the egs")
    return 0 if args.egs.is_dir() and recorded and recorded == EgsDir(args.egs).fingerprint() else SKIP


def stage(argv: list[str]) -> int:
    """Decide whether a recipe's stage must run (exit status 0) or not (10), and say why; or record it as finished.

    Example:
      subtools stage begin exp/stages/1.json --title "1 (filter)" --reads data/train/utt2spk --writes data/out/utt2spk
    """
    parser = Parser(stage)
    parser.positional("action", "begin or finish", str, choices=["begin", "finish"])
    parser.positional("record", "the stage's record")
    parser.option("--title", "for messages", default="")
    parser.option("--asked", "false for a stage before --stage, which runs only if it has no result", boolean, True)
    parser.option("--force", "run even if current", boolean, False)
    parser.option("--after", "the record of the stage before", Path)
    parser.option("--script", "the recipe, whose commands for the stage count too", Path)
    parser.option("--line", "of the stage's `if` in it", positive)
    parser.experiment_options()
    parser.option("--settings", "the experiment's sections that the stage uses", default=[], nargs="*", action="extend")
    parser.option("--reads", "its input files and folders", Path, [], nargs="*", action="extend")
    parser.option("--ignore", "folders in those that do not count", Path, [], nargs="*", action="extend")
    parser.option("--writes", "the files that it may write", Path, [], nargs="*", action="extend")
    parser.option("--made-by-hand", "if this exists though the stage never ran, the user has done its work", Path)
    meaning = "data directories: the training set, and then those that it must not overlap"
    parser.option("--apart", meaning, Path, [], nargs="*", action="extend")
    _run_options(parser)
    args = parser.parse(argv)
    if args.action == "finish":
        StageRecord(args.record).finish()
        if args.run_record:
            RunRecord(args.run_record).amend(finished_stage=args.number)
        return 0
    experiment = load_any_experiment(args.config, args.set, fetch=True)
    described = Stage(**{field.name: getattr(args, field.name) for field in fields(Stage)})
    return 0 if begin_stage(described, experiment, partial(_begin_run, args, experiment)) else SKIP


def _run_options(parser: Parser) -> None:
    """The options that describe the recipe's whole run."""
    parser.option("--run-record", "the record of the recipe's run, in <work directory>/exp/runs", Path)
    parser.option("--number", "the stage's", int)
    parser.option("--last", "the last stage that will run", int, 5)
    parser.option("--word", "of the recipe's command line; repeatable", default=[], action="append")
    parser.option("--corpus", "the recipe's", Path)
    parser.option("--model-dir", "the recipe's", Path)
    parser.option("--trains", "false for a recipe that only uses a model", boolean, True)
    parser.option("--cmd", "what will run the training", default="local")
    parser.device_options("the GPUs to train on")


def _begin_run(args: Arguments, experiment: "BaseExperiment") -> None:
    """Check the whole run's settings and record it, before the first stage that runs."""
    if not args.run_record or args.run_record.exists():
        return
    from subtools.training.preflight import RunPlan, refuse_conflicts

    exp = args.run_record.parent.parent
    data, generates = exp.with_name("data"), args.corpus is None and "synthetic" in args.settings
    given = {name: getattr(args, name) for name in ("model_dir", "corpus", "trains", "cmd", "use_gpu", "gpu_id")}
    refuse_conflicts(
        experiment, RunPlan(args.number, args.last, data, generates=generates, **given), own_checks(experiment)
    )
    facts = {
        "model_dir": str(args.model_dir),
        "first_stage": args.number,
        "corpus": args.corpus and corpus_facts(args.corpus, [data, exp, args.model_dir]),
    }
    RunRecord(args.run_record).begin(args.word, experiment, exp.parent, **facts)
