"""The tools of stage 0."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from subtools.cli.parsing import Arguments, Parser, boolean, experiment_if_given, first_given, given_options, jobs_of
from subtools.errors import SubtoolsError, counted
from subtools.kaldi.options import find_conf, load_options
from subtools.tasks import load_any_experiment

log = logging.getLogger(__name__)

T = TypeVar("T")
_CONFIG = "a Kaldi option file, or an experiment's YAML file; options given here win"


def _options(kind: type[T], args: Arguments, from_experiment: dict[str, Any] | None, *flags: type) -> T:
    """Options from the experiment or else from the option file, and on top those of the command line."""
    path = find_conf(args.config) if args.config and from_experiment is None else None
    return load_options(kind, path, (from_experiment or {}) | given_options(args, *flags))


def make_features(argv: list[str]) -> None:
    """Compute fbank, MFCC or other features.

    It writes DATA/feats.scp, utt2num_frames, utt2dur and frontend.json.
    Archives go to DATA/data and logs to DATA/log. Bad audio is skipped and listed in DATA/log/make-features.skipped.
    With --normalized, one pass over the audio also does the work of compute-vad and normalize-features.

    Example:
      subtools make-features --config fbank80.conf --with-vad true --nj 4 data/train
      subtools make-features --config fbank80.conf --vad-config vad.conf --normalized data/train_nosil data/train
    """
    from subtools.features.extractors import EXTRACTORS

    parser = Parser(make_features)
    parser.input("data", "a data directory with wav.scp")
    parser.option("--type", "the kind (default: fbank, or mfcc if --config has --num-ceps)", choices=list(EXTRACTORS))
    parser.experiment_options(_CONFIG)
    parser.option(
        "--compress", "store a quarter of the bytes, with Kaldi's lossy compression (default: false)", boolean
    )
    parser.option("--with-vad", "write vad.scp in the same pass (default: as the experiment says, else false)", boolean)
    parser.input("--vad-config", "the VAD's option file; implies --with-vad", str, metavar="FILE")
    normalized = "also make this data directory, as normalize-features would with the experiment or with its defaults"
    parser.output("--normalized", normalized, metavar="OUT")
    parser.job_options()
    parser.registry_options(EXTRACTORS, common=["sample_frequency", "num_mel_bins", "num_ceps"])
    args = parser.parse(argv)

    from subtools.features.cmn import CmnOptions
    from subtools.features.detectors import DETECTORS
    from subtools.features.frontend import USUAL_DETECTOR, Frontend, kind_of
    from subtools.features.tools import features, one_pass
    from subtools.kaldi.datadir import DataDir

    experiment = experiment_if_given(args, fetch=True, features__type=args.type)
    flags = given_options(args, *EXTRACTORS.values())
    if experiment:
        settings, detector = experiment.features, experiment.frontend().vad
        options = load_options(EXTRACTORS[settings.type], overrides=settings.options | flags)
    else:
        conf, detector = find_conf(args.config) if args.config else None, None
        options = load_options(EXTRACTORS[args.type or _kind_of_options(conf, flags)], conf, flags)
    needs_vad = args.normalized and not (experiment and experiment.features.vad is False)
    if args.with_vad is False:
        detector = None
    elif args.vad_config or ((args.with_vad or needs_vad) and not detector):
        kind = DETECTORS[experiment.features.vad_type if experiment else USUAL_DETECTOR]
        detector = load_options(kind, args.vad_config and find_conf(args.vad_config))
    compress = first_given(args.compress, bool(experiment and experiment.features.compress))
    data, jobs = DataDir(args.data), jobs_of(args, experiment)
    if args.normalized:
        cmn = experiment.frontend().cmn if experiment else CmnOptions()
        frontend = Frontend(options, cmn, detector, voiced_only=detector is not None)
        done, kept = one_pass.make_both(data, args.normalized, frontend, jobs, compress=compress)
    else:
        done = features.make_features(data, options, jobs, vad=detector, compress=compress)
    made = f"{counted(done, 'utterance')}, {options.dim} columns of {kind_of(options)} at {options.rate} Hz"
    print(f"{args.data / 'feats.scp'}: {made}{', with vad.scp' if detector else ''}")
    if args.normalized:
        print(f"{args.normalized / 'feats.scp'}: {counted(kept, 'utterance')}")


def _kind_of_options(conf: Path | None, flags: dict[str, object]) -> str:
    from subtools.features.extractors.kaldi import has_mfcc_options

    if has_mfcc_options(conf, ()):
        return "mfcc"
    for name in flags:
        if has_mfcc_options(None, [name]):
            raise SubtoolsError(f"unknown option --{name.replace('_', '-')} for fbank; for MFCC, give --type mfcc")
    if conf and "mfcc" in conf.name.lower():
        log.warning("making fbank features, though the options are in %s; for MFCC, give --type mfcc", conf.name)
    return "fbank"


def declare_features(argv: list[str]) -> None:
    """Record how Kaldi made a directory's features.

    A model that is trained on them can then also start from audio.
    If DATA has wav.scp, a few utterances are computed again to check that.

    Example:
      subtools declare-features --config mfcc80.conf data/train
      subtools declare-features --config mfcc80.conf --normalized true --vad-config vad.conf data/train_nosil
    """
    from subtools.features.cmn import CmnOptions

    parser = Parser(declare_features)
    parser.input("data", "a data directory with feats.scp")
    parser.input("--config", "the option file that made the features", str, metavar="FILE", required=True)
    parser.option("--type", "of those features (default: by the file)", choices=["fbank", "mfcc"])
    parser.option("--normalized", "they have had sliding CMN, with the options below", boolean, False)
    parser.input(
        "--vad-config", "the options of vad.scp; with --normalized, unvoiced frames are gone", str, metavar="FILE"
    )
    parser.kaldi_options(CmnOptions)
    args = parser.parse(argv)

    from subtools.features.frontend import Frontend
    from subtools.features.tools import declaration
    from subtools.kaldi.datadir import DataDir

    named = declaration.named_frontend(find_conf(args.config), args.type, args.vad_config)
    frontend = Frontend(named.features, vad=named.vad)
    if args.normalized:
        frontend = replace(named, cmn=load_options(CmnOptions, overrides=given_options(args, CmnOptions)))
    error = declaration.declare(DataDir(args.data), frontend)
    checked = "not checked against audio" if error is None else f"the audio agrees to {error:.1%} of their deviation"
    print(f"{args.data}: {frontend.describe()}; {checked}")


def make_spectrograms(argv: list[str]) -> None:
    """Compute mel spectrograms for the asr and audio tasks.

    It follows the experiment's `features`, and writes DATA/feats.scp, utt2num_frames and utt2dur.

    Example:
      subtools make-spectrograms --config egs/asr/conf/published.yaml --nj 4 data/train
    """
    parser = Parser(make_spectrograms)
    parser.input("data", "a data directory with wav.scp")
    parser.experiment_options("an experiment of the task asr or audio_text")
    parser.job_options()
    args = parser.parse(argv)

    from subtools.features.extractors.spectrogram import SpectrogramOptions
    from subtools.features.tools import features
    from subtools.kaldi.datadir import DataDir

    experiment = load_any_experiment(args.config, args.set, None if args.config else "asr")
    if not isinstance(settings := getattr(experiment, "features", None), SpectrogramOptions):
        parser.error(f"the task {experiment.task} has no spectrograms to store")
    done = features.make_features(DataDir(args.data), settings, jobs_of(args, experiment))
    print(f"{args.data / 'feats.scp'}: {counted(done, 'utterance')}, {settings.bins} columns")


def compute_vad(argv: list[str]) -> None:
    """Find the voiced frames of each utterance.

    It writes DATA/vad.scp, with 1 for each voiced frame, by Kaldi's energy rule or by a network (--type silero).
    The log energy is the features' own where they have it, and else is computed from the audio.

    Example:
      subtools compute-vad --config vad.conf data/train
    """
    from subtools.features.detectors import DETECTORS
    from subtools.features.frontend import USUAL_DETECTOR

    parser = Parser(compute_vad)
    parser.input("data", "a data directory with feats.scp")
    parser.option("--type", f"the speech detector (default: {USUAL_DETECTOR})", choices=list(DETECTORS))
    parser.experiment_options(_CONFIG)
    parser.job_options()
    parser.registry_options(DETECTORS)
    args = parser.parse(argv)

    from subtools.features.tools import vad
    from subtools.kaldi.datadir import DataDir

    experiment = experiment_if_given(args, fetch=True, features__vad_type=args.type)
    kind = DETECTORS[experiment.features.vad_type if experiment else args.type or USUAL_DETECTOR]
    options = _options(kind, args, experiment.features.vad_options if experiment else None, *DETECTORS.values())
    done = vad.compute_vad(DataDir(args.data), options, jobs_of(args, experiment))
    print(f"{args.data / 'vad.scp'}: {counted(done, 'utterance')}")


def normalize_features(argv: list[str]) -> None:
    """Apply sliding CMN and drop the unvoiced frames.

    Example:
      subtools normalize-features data/train data/train_nosil
    """
    from subtools.features.cmn import CmnOptions

    parser = Parser(normalize_features)
    parser.input("data", "a data directory with feats.scp and vad.scp")
    parser.output("out", "the data directory to write")
    parser.experiment_options(_CONFIG)
    parser.option("--cmn", "subtract the sliding mean (default: true)", boolean)
    parser.option("--vad", "keep only the voiced frames (default: true)", boolean)
    parser.option("--compress", "use Kaldi's lossy compression (default: false)", boolean)
    parser.job_options()
    parser.kaldi_options(CmnOptions)
    args = parser.parse(argv)

    from subtools.features.tools import normalization
    from subtools.kaldi.datadir import DataDir

    experiment = experiment_if_given(args, fetch=True)
    settings = experiment.features if experiment else None
    cmn = _options(CmnOptions, args, settings.cmn_options if settings else None, CmnOptions)
    done = normalization.normalize_features(
        DataDir(args.data),
        args.out,
        cmn if first_given(args.cmn, not settings or settings.cmn) else None,
        jobs_of(args, experiment),
        vad=first_given(args.vad, not settings or settings.vad is not False),
        compress=first_given(args.compress, bool(settings and settings.compress)),
    )
    print(f"{args.out / 'feats.scp'}: {counted(done, 'utterance')}")


def segment_speech(argv: list[str]) -> None:
    """Cut a data directory's recordings at their pauses.

    OUT has a segment for each stretch of speech. The audio is not copied.

    Example:
      subtools segment-speech --min-pause 0.5 data/calls data/calls_speech
    """
    from subtools.features.detectors import DETECTORS
    from subtools.features.tools import segmentation

    parser = Parser(segment_speech)
    parser.input("data", "a data directory with wav.scp")
    parser.output("out", "the data directory to write")
    parser.option("--type", "the speech detector", default="silero", choices=list(DETECTORS))
    parser.option("--min-pause", "the seconds without speech that end a segment", float, segmentation.MIN_PAUSE)
    parser.job_options()
    parser.registry_options(DETECTORS)
    args = parser.parse(argv)

    from subtools.features.extractors.waveform import WaveformOptions
    from subtools.features.frontend import Frontend
    from subtools.kaldi.datadir import DataDir

    detector = load_options(DETECTORS[args.type], overrides=given_options(args, *DETECTORS.values()))
    frontend = Frontend(WaveformOptions(), vad=detector)
    done = segmentation.segment_speech(DataDir(args.data), args.out, frontend, jobs_of(args), args.min_pause)
    print(f"{args.out / 'segments'}: {counted(done, 'segment')}")


def compute_durations(argv: list[str]) -> None:
    """Decode all the audio and write its durations.

    Wav egs need the result, DATA/utt2dur. Bad audio is skipped and listed.

    Example:
      subtools compute-durations --nj 8 data/train
    """
    parser = Parser(compute_durations)
    parser.input("data", "a data directory with wav.scp")
    parser.experiment_options("an experiment's YAML file, for its max_bad")
    parser.job_options()
    args = parser.parse(argv)

    from subtools.features.tools import durations
    from subtools.kaldi.datadir import DataDir

    experiment = load_any_experiment(args.config, args.set) if args.config or args.set else None
    done = durations.compute_durations(DataDir(args.data), jobs_of(args, experiment))
    print(f"{args.data / 'utt2dur'}: {counted(done, 'utterance')}")
