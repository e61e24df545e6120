"""The tools of stage 0."""

from typing import Any, TypeVar

from subtools.cli.parsing import Arguments, Parser, boolean, experiment_if_given, first_given, given_options, jobs_of
from subtools.errors import counted
from subtools.features import tools
from subtools.features.options import FEATURE_TYPES, CmnOptions, FbankOptions, MfccOptions, VadOptions
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.options import find_conf, load_options
from subtools.tasks import load_any_experiment

T = TypeVar("T")
_CONFIG = "a Kaldi option file, or an experiment's YAML file; options given here win"


def _options(kind: type[T], args: Arguments, from_experiment: dict[str, Any] | None, *flags: type) -> T:
    """Options from the experiment or else from the option file, and on top those of the command line."""
    path = find_conf(args.config) if args.config and from_experiment is None else None
    return load_options(kind, path, (from_experiment or {}) | given_options(args, *flags))


def make_features(argv: list[str]) -> None:
    """Compute Kaldi's fbank or MFCC features: DATA/feats.scp, utt2num_frames, utt2dur and frontend.json.

    Archives go to DATA/data and logs to DATA/log. Bad audio is skipped and listed in DATA/log/make-features.skipped.

    Example:
      subtools make-features --config fbank80.conf --with-vad true --nj 4 data/train
    """
    parser = Parser(make_features)
    parser.positional("data", "a data directory with wav.scp")
    parser.option("--type", "the kind of feature (default: fbank)", choices=list(FEATURE_TYPES))
    parser.experiment_options(_CONFIG)
    parser.option(
        "--compress", "store a quarter of the bytes, with Kaldi's lossy compression (default: false)", boolean
    )
    parser.option("--with-vad", "write vad.scp in the same pass (default: as the experiment says, else false)", boolean)
    parser.option("--vad-config", "the VAD's option file; implies --with-vad", metavar="FILE")
    parser.job_options()
    parser.kaldi_options(FbankOptions, MfccOptions)
    args = parser.parse(argv)
    experiment = experiment_if_given(args, features__type=args.type)
    settings, vad = (experiment.features, experiment.frontend().vad) if experiment else (None, None)
    kind = FEATURE_TYPES[settings.type if settings else args.type or "fbank"]
    options = _options(kind, args, settings.options if settings else None, FbankOptions, MfccOptions)
    if args.vad_config or (args.with_vad and not vad):
        vad = load_options(VadOptions, args.vad_config and find_conf(args.vad_config))
    compress = first_given(args.compress, bool(settings and settings.compress))
    vad = None if args.with_vad is False else vad
    done = tools.make_features(DataDir(args.data), options, jobs_of(args, experiment), vad=vad, compress=compress)
    print(
        f"{args.data / 'feats.scp'}: {counted(done, 'utterance')}, {options.dim} columns" + ", with vad.scp" * bool(vad)
    )


def make_spectrograms(argv: list[str]) -> None:
    """Compute the mel spectrograms of an experiment's `features`: DATA/feats.scp, utt2num_frames and utt2dur.

    Example:
      subtools make-spectrograms --config egs/asr/conf/published.yaml --nj 4 data/train
    """
    parser = Parser(make_spectrograms)
    parser.positional("data", "a data directory with wav.scp")
    parser.experiment_options("an experiment of the task asr or audio_text")
    parser.job_options()
    args = parser.parse(argv)

    from subtools.features import spectrogram

    experiment = load_any_experiment(args.config, args.set, None if args.config else "asr")
    if not isinstance(settings := getattr(experiment, "features", None), spectrogram.SpectrogramSettings):
        parser.error(f"the task {experiment.task} has no spectrograms to store")
    done = spectrogram.make_spectrograms(DataDir(args.data), settings, jobs_of(args, experiment))
    print(f"{args.data / 'feats.scp'}: {counted(done, 'utterance')}, {settings.bins} columns")


def compute_vad(argv: list[str]) -> None:
    """Write DATA/vad.scp, with 1 for each voiced frame, by Kaldi's energy rule.

    The log energy is the features' own where they have it, and else is computed from the audio.

    Example:
      subtools compute-vad --config vad.conf data/train
    """
    parser = Parser(compute_vad)
    parser.positional("data", "a data directory with feats.scp")
    parser.experiment_options(_CONFIG)
    parser.job_options()
    parser.kaldi_options(VadOptions)
    args = parser.parse(argv)
    experiment = experiment_if_given(args)
    options = _options(VadOptions, args, experiment.features.vad_options if experiment else None, VadOptions)
    done = tools.compute_vad(DataDir(args.data), options, jobs_of(args, experiment))
    print(f"{args.data / 'vad.scp'}: {counted(done, 'utterance')}")


def normalize_features(argv: list[str]) -> None:
    """Make a data directory whose features have had sliding CMN and have lost their unvoiced frames.

    Example:
      subtools normalize-features data/train data/train_nosil
    """
    parser = Parser(normalize_features)
    parser.positional("data", "a data directory with feats.scp and vad.scp")
    parser.positional("out", "the data directory to write")
    parser.experiment_options(_CONFIG)
    parser.option("--cmn", "subtract the sliding mean (default: true)", boolean)
    parser.option("--vad", "keep only the voiced frames (default: true)", boolean)
    parser.option("--compress", "use Kaldi's lossy compression (default: false)", boolean)
    parser.job_options()
    parser.kaldi_options(CmnOptions)
    args = parser.parse(argv)
    experiment = experiment_if_given(args)
    settings = experiment.features if experiment else None
    cmn = _options(CmnOptions, args, settings.cmn_options if settings else None, CmnOptions)
    done = tools.normalize_features(
        DataDir(args.data),
        args.out,
        cmn if first_given(args.cmn, not settings or settings.cmn) else None,
        jobs_of(args, experiment),
        vad=first_given(args.vad, not settings or settings.vad is not False),
        compress=first_given(args.compress, bool(settings and settings.compress)),
    )
    print(f"{args.out / 'feats.scp'}: {counted(done, 'utterance')}")


def compute_durations(argv: list[str]) -> None:
    """Decode all the audio and write DATA/utt2dur, which wav egs need. Bad audio is skipped and listed.

    Example:
      subtools compute-durations --nj 8 data/train
    """
    parser = Parser(compute_durations)
    parser.positional("data", "a data directory with wav.scp")
    parser.experiment_options("an experiment's YAML file, for its max_bad")
    parser.job_options()
    args = parser.parse(argv)
    experiment = load_any_experiment(args.config, args.set) if args.config or args.set else None
    done = tools.compute_durations(DataDir(args.data), jobs_of(args, experiment))
    print(f"{args.data / 'utt2dur'}: {counted(done, 'utterance')}")
