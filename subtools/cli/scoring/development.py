"""Tools that calibrate a model, and make the development sets for that."""

from subtools.cli.data.corpora import describe
from subtools.cli.parsing import MODEL, Parser, boolean, experiment_of, jobs_of, natural, positive, probability
from subtools.files import absolute


def calibrate(argv: list[str]) -> None:
    """Fit a model's decisions to your own recordings.

    It needs about 10 speakers or more, with a few recordings each. OUT is a copy of the model with its own thresholds.
    The errors before and after are printed, measured on speakers that were held out of the fit.

    Example:
      subtools calibrate campplus recordings my_model
      subtools verify my_model a.wav b.wav
    """
    parser = Parser(calibrate)
    parser.input("model", MODEL)
    parser.input("corpus", "a folder of <speaker>/<audio>, a manifest or a data directory")
    parser.output("out", "the model directory to write")
    parser.option("--far", "the share of strangers that may pass", probability, 0.01)
    parser.option("--trust-blueprint", "run the Python code in someone else's model", boolean, False)
    parser.device_options("the GPUs that the jobs take in turn")
    parser.job_options()
    args = parser.parse(argv)

    from subtools.tasks.speaker.evaluation.calibrate import calibrate_model
    from subtools.tasks.speaker.model.description import ModelDescription
    from subtools.tasks.speaker.model.extraction import ExtractOptions
    from subtools.tasks.speaker.published import resolve_model

    options = ExtractOptions(
        source="audio", use_gpu=args.use_gpu, gpu_id=args.gpu_id, trust_blueprint=args.trust_blueprint
    )
    model = ModelDescription(resolve_model(args.model))
    print(calibrate_model(model, args.corpus, args.out, args.far, options, jobs_of(args)))
    print(f"{args.out}: the model, with a threshold for {100 * args.far:g}% false accepts")


def calibrate_vectors(argv: list[str]) -> None:
    """Run the last step of `calibrate`, from x-vectors.

    It fits the experiment's first back end, transforms and all. A table DATA/utt2kind may name kinds of speech, which
    then count alike, however large each is.

    Example:
      subtools calibrate-vectors campplus data/dev exp/dev data/degraded exp/degraded exp/backend
    """
    parser = Parser(calibrate_vectors)
    parser.input("model", MODEL)
    parser.input("data", "a data directory")
    parser.input("xvectors", "what `extract` made of it")
    parser.input("copies", "what `degrade-data` made of it")
    parser.input("copies_xvectors", "what `extract` made of those")
    parser.output("backend", "the directory to write")
    parser.experiment_options("an experiment's YAML file, for its section `score`")
    args = parser.parse(argv)

    from subtools.backend.cross_validation import fit_decisions
    from subtools.tasks.speaker.evaluation.calibrate import development_set, errors_text
    from subtools.tasks.speaker.model.description import ModelDescription
    from subtools.tasks.speaker.published import resolve_model

    settings = next(filter(None, experiment_of(args).score.backends.values()))
    dev = development_set(args.data, args.xvectors, args.copies, args.copies_xvectors)
    fit_decisions(dev, settings).save(args.backend)
    print(errors_text(dev, ModelDescription(resolve_model(args.model)), settings, kept=None))


def hold_out_dev(argv: list[str]) -> None:
    """Move some training speakers to a development set.

    It writes ROOT/train and ROOT/dev, with trials, as `prepare-data` does with a whole corpus.
    The setting corpus.dev_speakers says how many speakers are held out.

    Example:
      subtools hold-out-dev --set corpus.dev_speakers=20 data/all data
    """

    parser = Parser(hold_out_dev)
    parser.input("data", "a data directory, which may be ROOT/train")
    parser.output("root", "where the data directories go")
    parser.experiment_options()
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.speaker.data import preparation

    for data in preparation.hold_out_dev(DataDir(args.data), args.root, experiment_of(args)).values():
        print(describe(data))


def degrade_data(argv: list[str]) -> None:
    """Make short, noisy and telephone copies of a dev set.

    The copies are cropped and, at random, reverberant, noisy or 8 kHz mu-law.
    OUT/trials are those of DATA, with a random copy on each side. `train-backend --degrade` does this by itself;
    run it apart to use a cluster, or to keep the copies.

    Example:
      subtools degrade-data --copies 8 --noise musan/noise --rirs data/rirs data/dev data/dev_degraded
    """

    parser = Parser(degrade_data)
    parser.input("data", "a data directory with wav.scp and trials, and perhaps enroll.map")
    parser.output("out", "the data directory to write; its audio goes to archives in OUT/data")
    parser.option("--copies", "of each utterance; a quarter as many of one that is in no target trial", positive, 8)
    parser.input("--noise", "a folder or data directory of noises (default: generated ones)")
    parser.input("--rirs", "the same, of room impulse responses")
    parser.option("--sample-frequency", "sample rate of the copies", positive, 16000)
    parser.option("--seed", "seed of the random choices", natural, 1024)
    parser.job_options()
    args = parser.parse(argv)

    from subtools.egs.augmentation import degraded_data
    from subtools.kaldi.datadir import DataDir
    from subtools.kaldi.enrollment import read_enrollment
    from subtools.kaldi.trials import read_trials

    data = DataDir(args.data)
    data.require("trials", f"run `subtools make-trials {args.data} {args.data}/trials`")
    models = read_enrollment(args.data / "enroll.map") if data.has("enroll.map") else {}
    noise, rirs = ([str(absolute(path))] if path else [] for path in (args.noise, args.rirs))
    plan = degraded_data.Degradation(args.copies, noise, rirs, args.sample_frequency, args.seed)
    degraded_data.degrade_data(data, read_trials(args.data / "trials"), models, args.out, plan, jobs_of(args))
    print(describe(DataDir(args.out)))
