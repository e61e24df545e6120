"""The tools of stages 1 and 2, and augmentation."""

from typing import TYPE_CHECKING

from subtools.cli.parsing import RARE, Arguments, Parser, experiment_of, jobs_of, natural, positive
from subtools.errors import counted
from subtools.files import absolute

if TYPE_CHECKING:
    from subtools.tasks.speaker.experiment import Experiment


def _egs_options(parser: Parser) -> None:
    parser.experiment_options("an experiment's YAML file, for its section `egs`; options given here win")
    parser.option(
        "--type",
        "egs point at stored frames or at audio, or hold audio in tars (default: feats)",
        choices=["feats", "wav", "shards"],
    )
    parser.option("--chunk-size", "frames in a chunk (default: 200)", positive)
    unrecorded = "what features with no frontend.json have been through: nothing, or sliding CMN and VAD"
    parser.option("--unrecorded", unrecorded, default="raw", section=RARE, choices=["raw", "normalized"])


def _experiment(args: Arguments, names: str) -> "Experiment":
    """The experiment, with the options of these names in its section `egs`."""
    flags = {f"egs__{name}": getattr(args, name) for name in f"type chunk_size {names}".split()}
    return experiment_of(args, fetch=True, **flags)


def filter_data(argv: list[str]) -> None:
    """Drop short utterances and small speakers.

    It drops utterances that are shorter than a chunk, then speakers with too few left, and reports the loss.

    Example:
      subtools filter-data --chunk-size 200 --limit-utts 8 data/train_nosil data/train_filtered
    """
    parser = Parser(filter_data)
    parser.input("data", "a data directory with features, or for wav egs with utt2dur")
    parser.output("out", "the data directory to write")
    _egs_options(parser)
    parser.option("--limit-utts", "the fewest utterances that a speaker may have; 0 keeps all (default: 8)", int)
    parser.pipes_option()
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.speaker.data import egs

    print(egs.filter_data(DataDir(args.data), args.out, _experiment(args, "limit_utts"), args.unrecorded))


def make_egs(argv: list[str]) -> None:
    """Cut a data directory into training examples.

    EGS gets tables of training and validation chunks, which point into archives or audio.
    --type wav first decodes lossy audio and commands into EGS/decoded, in parallel jobs, at 115 MB for an hour.
    --type shards packs the audio itself into tar files, in parallel jobs, for corpora too large for random reads.

    Example:
      subtools make-egs --sample-type speaker_balance --valid-utts 500 data/train_filtered exp/egs
      subtools make-egs --type shards --nj 32 --cmd slurm data/train_filtered exp/egs
    """
    parser = Parser(make_egs)
    parser.input("data", "a data directory with features, or for wav egs with utt2dur")
    parser.output("egs", "the directory to write")
    _egs_options(parser)
    parser.option("--sample-type", "all chunks, or as many for each speaker", choices=["sequential", "speaker_balance"])
    parser.option("--valid-utts", "utterances that validate (default: 5000)", natural)
    parser.section()
    parser.option("--overlap", "share of a chunk that overlaps the one before (default: 0.1)", float)
    parser.option("--chunk-num", "chunks a speaker; -1 is the mean times --scale, 0 the most (default: -1)", int)
    parser.option("--scale", "see --chunk-num (default: 1.5)", float)
    splits = "random, evenly over speakers, or --valid-utts from each (default: total-spk)"
    parser.option("--valid-split-type", splits, choices=["default", "total-spk", "per-spk"])
    parser.option("--valid-chunk-num-every-utt", "chunks of each validation utterance (default: 2)", positive)
    stored = "the audio that wav egs store as 16-bit WAV; lossy includes commands (default: lossy)"
    parser.option("--decode", stored, choices=["lossy", "all", "none"])
    parser.option("--shard-size", "samples in a shard (default: 1000)", positive)
    parser.job_options()
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.speaker.data import egs

    sampling = "sample_type overlap chunk_num scale decode shard_size"
    experiment = _experiment(args, f"{sampling} valid_utts valid_split_type valid_chunk_num_every_utt")
    print(egs.make_egs(DataDir(args.data), args.egs, experiment, jobs_of(args, experiment), args.unrecorded))


def augment_data(argv: list[str]) -> None:
    """Copy data with noise, reverberation or another speed.

    Every utterance of the copy has all the changes that are given.
    Its ids get a prefix, so that `combine-data` can join it to the original. At another speed, the speakers are new.

    Example:
      subtools augment-data --rirs data/rirs --noise musan/noise data/train data/train_noisy
    """
    parser = Parser(augment_data)
    parser.input("data", "a data directory with wav.scp")
    parser.output("out", "the data directory to write; its audio goes to archives in OUT/data")
    parser.option("--speed", "speed factor", float, 1.0)
    parser.input("--rirs", "a folder or data directory of room impulse responses")
    parser.input("--noise", "the same, of noises or music")
    parser.input("--babble", "the same, of speech; 3 to 7 voices are added")
    parser.section()
    parser.option("--noise-snr", "range of the SNR in dB (default: 0 15)", float, nargs=2)
    parser.option("--babble-snr", "range of the SNR in dB (default: 13 20)", float, nargs=2)
    parser.option("--sample-frequency", "sample rate of the copy", positive, 16000)
    parser.option("--prefix", "for the utterance ids (default: after the changes, such as reverb-noise-)")
    parser.option("--seed", "seed of the random choices", natural, 1024)
    parser.job_options()
    args = parser.parse(argv)

    from subtools.egs.augmentation import augmented_data
    from subtools.egs.settings import AugmentSettings
    from subtools.kaldi.datadir import DataDir
    from subtools.settings import validated

    tree = {name: str(absolute(path)) for name in ("rirs", "noise", "babble") if (path := getattr(args, name))}
    ranges = {name: ends for name in ("noise_snr", "babble_snr") if (ends := getattr(args, name))}
    always = {"speeds": args.speed, "reverb_prob": 1, "noise_prob": 1, "babble_prob": int(bool(args.babble))}
    settings = validated(AugmentSettings, tree | ranges | always, "options")
    options = {"rate": args.sample_frequency, "prefix": args.prefix, "seed": args.seed}
    done = augmented_data.augment_data(DataDir(args.data), args.out, settings, jobs_of(args), **options)
    print(f"{args.out}: {counted(done, 'utterance')}")
