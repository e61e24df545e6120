"""The tools that egs/finetune adds."""

from subtools.cli.data.corpora import describe
from subtools.cli.parsing import MODEL, Parser, experiment_of, jobs_of, positive


def cut_pieces(argv: list[str]) -> None:
    """Write augmented chunks, to fit back ends to.

    The chunks are random, and have the rooms and noises of the experiment's `augment`.
    A back end that is fitted to them sees each speaker vary, even if the corpus has one recording of each.

    Example:
      subtools cut-pieces --set augment.noise=musan/noise data/train data/pieces
    """
    parser = Parser(cut_pieces)
    parser.input("data", "a data directory with wav.scp and utt2dur")
    parser.output("out", "the data directory to write")
    parser.option("--count", "about this many in all, but at least 4 of each speaker", positive, 1000)
    parser.experiment_options("an experiment's YAML file, for egs.chunk_size, the sample rate and `augment`")
    parser.job_options()
    args = parser.parse(argv)

    from subtools.egs.augmentation import backend_chunks
    from subtools.kaldi.datadir import DataDir

    experiment = experiment_of(args, fetch=True)
    frontend, jobs = experiment.frontend(), jobs_of(args, experiment)
    seconds = frontend.num_samples(experiment.egs.chunk_size) / frontend.rate
    options = {"count": args.count, "rate": frontend.rate, "seed": experiment.seed}
    backend_chunks.cut_pieces(DataDir(args.data), args.out, experiment.augment, jobs, seconds=seconds, **options)
    print(describe(DataDir(args.out)))


def choose_adaptation(argv: list[str]) -> None:
    """Choose between a model and its tuned copy.

    The network and its back end are chosen on ROOT/dev. The test sets then show whether that helped.
    OUT/adapted is the chosen model, calibrated, and OUT/results.json has its results. OUT/comparison.html holds the
    model as it came against a new back end alone, and against tuning.

    Example:
      subtools choose-adaptation --config experiment.yaml campplus exp/model exp/model/adaptation data exp
    """

    parser = Parser(choose_adaptation)
    parser.input("original", MODEL, str)
    parser.input("tuned", "a model directory")
    parser.input("work", "has pieces/ from cut-pieces, and x-vectors in {original,tuned}/{pieces,dev,test}")
    parser.input("root", "the folder of the data directories")
    parser.output("out", "where the model and the results go")
    parser.experiment_options("an experiment's YAML file, whose score.backends are the candidates")
    parser.option("--test-sets", "the data directories to test on, with spaces between", default="test")
    args = parser.parse(argv)
    if not (sets := args.test_sets.split()):
        parser.error("--test-sets is empty")

    from subtools.tasks.speaker.evaluation import adaptation
    from subtools.tasks.speaker.published import resolve_model

    original = resolve_model(args.original)
    experiment = experiment_of(args, fetch=True)
    print(adaptation.choose_adaptation(original, args.tuned, args.work, args.root, args.out, experiment, sets).text())
