"""Tools from scores to figures."""

import json

from subtools.cli.parsing import Parser, boolean, natural, positive, probability
from subtools.errors import SubtoolsError
from subtools.files.records import read_json


def metrics(argv: list[str]) -> None:
    """Print the EER, DCF and Cllr of scored trials.

    Scores are joined to trials by their ids. The detection costs are normalised.
    actDCF, Cllr and Cavg take the scores as log-likelihood ratios, so they mean something only after calibration.

    Example:
      subtools metrics data/test/trials exp/scores
      subtools metrics --p-target 0.05 --bootstrap 1000 --utt2spk data/test/utt2spk data/test/trials exp/scores
    """
    parser = Parser(metrics)
    parser.input("trials", "pairs of ids, with labels")
    parser.input("scores", "lines of `enroll test score`")
    parser.option("--p-target", "prior of a target; repeatable (default: 0.01 and 0.001)", probability, action="append")
    parser.option("--threshold", "also the misses and false accepts when scores from this up are accepted", float)
    parser.option("--bootstrap", "resample the speakers this many times, for confidence intervals", natural, 0)
    parser.json_option()
    parser.section()
    parser.option("--c-miss", "cost of a miss", float, 1.0)
    parser.option("--c-fa", "cost of a false accept", float, 1.0)
    parser.input("--utt2spk", "the speakers for --bootstrap (default: ids that target trials link)")
    parser.option("--cavg", "for trials of `class utterance`: also Cavg, accuracy and confusions", boolean, False)
    parser.option("--allow-missing", "leave out trials that have no score", boolean, False)
    args = parser.parse(argv)

    from subtools.kaldi.trials import read_trials
    from subtools.metrics.roc import Costs
    from subtools.reports.tables import metrics_text
    from subtools.tasks.speaker.evaluation.score_lists import measure_list

    costs = [Costs(prior, args.c_miss, args.c_fa) for prior in args.p_target or (0.01, 0.001)]
    options = {name: getattr(args, name) for name in ("threshold", "bootstrap", "utt2spk", "cavg", "allow_missing")}
    record = measure_list(read_trials(args.trials), args.scores, costs, **options)
    print(json.dumps(record, indent=2) if args.json else metrics_text(record))


def evaluate(argv: list[str]) -> None:
    """Try an experiment's back ends, and write a report.

    It fits each back end, scores every list of trials, and writes results.json and report.html.
    It reads MODEL/<position>_epoch_<N>/<set>/xvector.scp, as a recipe's stage 4 writes them. If ROOT/dev has trials,
    scores are calibrated on those. The first back end of the final model is also saved as MODEL/backend; one
    that you fitted there moves to MODEL/.backup. The settings are the model's own, unless --config gives others.

    Example:
      subtools evaluate --set score.backends.plda.scorer=plda exp/model data exp
    """

    parser = Parser(evaluate)
    parser.input("model", "a model directory")
    parser.input("root", "the folder of the data directories")
    parser.output("out", "where results.json and report.html go")
    parser.experiment_options("an experiment's YAML file, or one with only the sections `score` and `extract`")
    parser.option("--backend-set", "the data directory that trains the back ends", default="train")
    parser.option("--test-sets", "those with the trials, with spaces between", default="test")
    args = parser.parse(argv)
    if not args.test_sets.split():
        parser.error("--test-sets is empty")

    from subtools.tasks.speaker.evaluation.evaluate import evaluate as evaluate_model
    from subtools.tasks.speaker.evaluation.evaluate import experiment_to_evaluate

    experiment = experiment_to_evaluate(args.model, args.config, args.set)
    evaluate_model(args.model, args.root, args.out, experiment, args.backend_set, args.test_sets.split())


def compare_runs(argv: list[str]) -> None:
    """Say whether runs really differ, and in which settings.

    It prints one table, and compares each run with the first.
    The verdict comes from a paired bootstrap over the test speakers. Only trials that all runs scored are used.

    Example:
      subtools compare-runs --report comparison.html exp/baseline exp/wider exp/campplus
      subtools compare-runs --backend all exp
    """

    parser = Parser(compare_runs)
    parser.input("run", "a work directory, a model directory or test-model's output", str, nargs="+")
    parser.option("--backend", "the back end's name in the results, or `all` for a row each (default: the headline)")
    parser.option("--list", "the list of trials, by its name in the results, as in test/trials_e (default: the first)")
    parser.input("--trials", "compare on this file's trials alone, such as a subset")
    parser.option("--bootstrap", "how many times the speakers are resampled", positive, 1000)
    parser.output("--report", "also write this HTML file, with the DET curves")
    parser.json_option()
    args = parser.parse(argv)
    if args.bootstrap < 20:
        parser.error("--bootstrap must be at least 20, or the intervals mean nothing")

    from subtools.tasks.speaker.evaluation.compare_runs import Comparison
    from subtools.tasks.speaker.evaluation.saved_runs import read_run

    runs = [result for name in args.run for result in read_run(name, args.backend, args.list)]
    comparison = Comparison(runs, args.trials, args.bootstrap)
    if args.report:
        comparison.save_report(args.report)
    print(json.dumps(comparison.record, indent=2) if args.json else comparison.text())


def show_results(argv: list[str]) -> None:
    """Print a results.json as a table.

    It shows the back ends that were tried, the headline EER, and where the results lie.

    Example:
      subtools show-results exp/results.json
    """
    parser = Parser(show_results)
    parser.input("results", "a results.json")
    args = parser.parse(argv)

    from subtools.reports.tables import saved_results_text

    record = read_json(args.results, format_version=1)
    if not record.get("results"):
        raise SubtoolsError(f"{args.results} has no results; `subtools evaluate` writes them")
    print(saved_results_text(record, args.results))
