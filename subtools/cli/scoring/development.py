"""Tools that make development sets, on which scores are calibrated."""

from subtools.cli.data.corpora import describe
from subtools.cli.parsing import Parser, experiment_of, jobs_of, natural, positive
from subtools.files import absolute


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
