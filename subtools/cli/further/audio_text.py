"""The tools of the audio-text recipe."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from subtools.cli.further.printing import print_counts, print_egs, print_results
from subtools.cli.parsing import Arguments, Parser, jobs_of, model_use, positive, task_experiment
from subtools.errors import counted
from subtools.files.text import printable
from subtools.tasks import require_extra

if TYPE_CHECKING:
    from subtools.inference.workers import ModelUse


def prepare_audio_text(argv: list[str]) -> None:
    """Make data sets from sounds with captions or labels.

    It writes ROOT/train, ROOT/dev and ROOT/test. Without --corpus, the sounds are generated.

    Example:
      subtools prepare-audio-text --corpus audiocaps --set 'corpus.test=[audiocaps,clotho,ESC-50-master]' data
      subtools prepare-audio-text --corpus webdataset_tar --set 'corpus.datasets=[Clotho,audiocaps]' data
      subtools prepare-audio-text --corpus 'shards/{0..15}.tar' --set corpus.test=shards/16.tar data
    """
    parser = Parser(prepare_audio_text)
    parser.output("root", "the folder for the sets")
    parser.experiment_options()
    corpus = (
        "ESC-50, Clotho, AudioCaps, WebDataset shards, a table of captions, a folder for each class or an HDF5 index"
    )
    parser.input("--corpus", corpus)
    args = parser.parse(argv)

    from subtools.tasks.audio_text.experiment import Experiment
    from subtools.tasks.audio_text.preparation import prepare

    counts = prepare(args.corpus, args.root, task_experiment(args, Experiment))
    print_counts({args.root / name: count for name, count in counts.items()}, "clip")


def filter_audio_text(argv: list[str]) -> None:
    """Drop the clips without a caption or readable audio.

    A clip's audio counts as readable if compute-durations could read it.

    Example:
      subtools filter-audio-text data/train data/train_filtered
    """
    parser = Parser(filter_audio_text)
    parser.input("data", "a set that prepare-audio-text made")
    parser.output("out", "the set to make")
    parser.experiment_options()
    args = parser.parse(argv)

    from subtools.tasks.audio_text.egs import filter_clips
    from subtools.tasks.audio_text.experiment import Experiment

    experiment = task_experiment(args, Experiment)

    print_counts({args.out: filter_clips(args.data, args.out, experiment.max_bad)}, "clip")


def pack_audio_text(argv: list[str]) -> None:
    """Write a data directory as WebDataset shards.

    The format is LAION's: FLAC at features.rate, JSON, and sizes.json.

    Example:
      subtools pack-audio-text --set egs.shard_size=512 --nj 8 data/train webdataset_tar/mine/train
    """
    parser = Parser(pack_audio_text)
    parser.input("data", "a data directory with wav.scp and utt2json")
    parser.output("out", "the folder to make")
    parser.experiment_options()
    parser.job_options()
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.audio_text.egs import pack
    from subtools.tasks.audio_text.experiment import Experiment

    experiment = task_experiment(args, Experiment)

    sizes = pack(DataDir(args.data), args.out, experiment, jobs_of(args, experiment))
    print(f"{args.out}: {counted(sum(sizes.values()), 'clip')} in {counted(len(sizes), 'shard')}")


def make_audio_text_egs(argv: list[str]) -> None:
    """Gather the training examples and the tokenizer.

    The sets become tables or shards. The tokenizer is fetched, or made from the captions.

    Example:
      subtools make-audio-text-egs --valid data/dev_filtered data/train_filtered exp/egs
    """
    parser = Parser(make_audio_text_egs)
    parser.egs_arguments("the set to train on")
    parser.job_options()
    args = parser.parse(argv)

    from subtools.tasks.audio_text.egs import make_egs
    from subtools.tasks.audio_text.experiment import Experiment

    experiment = task_experiment(args, Experiment)

    print_egs(args.egs, make_egs(args.data, args.valid, args.egs, experiment, jobs_of(args, experiment)))


def embed_audio_text(argv: list[str]) -> None:
    """Embed sounds, captions and class prompts.

    It writes OUT/audio.scp. Captions give text.scp, with a row for each; classes give classes.scp, with their cosines.

    Example:
      subtools embed-audio-text exp/model data/test exp/model/test
    """
    parser = Parser(embed_audio_text)
    parser.model_arguments("a data directory with wav.scp, and perhaps utt2json and classes.json")
    parser.option("--prompt", "a sentence with {} for the class (default: the model's score.prompt)")
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.audio_text.embedding import embed
    from subtools.tasks.audio_text.experiment import Experiment

    require_extra("audio_text")

    use = model_use(args)
    done = embed(use, DataDir(args.data), args.out, jobs_of(args, use.experiment(Experiment)), args.prompt)
    print_counts({args.out / "audio.scp": done}, "clip")


def score_audio_text(argv: list[str]) -> None:
    """Measure retrieval and zero-shot accuracy.

    It prints R@1, 5 and 10 and mAP@10 in both directions, and the accuracy if the data has classes.
    Each test set is a gallery of its own, and has its own figures.

    Example:
      subtools score-audio-text --json exp/model/test
    """
    parser = Parser(score_audio_text)
    parser.input("embedded", "a folder that embed-audio-text wrote", nargs="+")
    parser.results_options()
    args = parser.parse(argv)

    from subtools.models.origin import read_origin
    from subtools.tasks.audio_text.captions import LABELLED
    from subtools.tasks.audio_text.embedding import score_sets

    require_extra("audio_text")

    results = {name: figures for path in args.embedded for name, figures in score_sets(path).items()}
    note = "In percent. The accuracy is zero-shot only for classes that training never saw."
    if any(Path(read_origin(path)["data"], LABELLED).exists() for path in args.embedded):
        note += "\nThe clips of a class share their captions, so retrieval cannot tell them apart."
    print_results(args, "audio_text", results, note, args.embedded)


def search_sounds(argv: list[str]) -> None:
    """Find the sounds that a sentence describes.

    It prints the cosine, the clip and the file of each.
    A folder of sounds is embedded on each call. For many searches, run embed-audio-text once, and give its output.

    Example:
      subtools search-sounds --top 3 exp/model my_sounds "a dog barks"
      subtools search-sounds hf:laion/clap-htsat-unfused my_sounds "rain on a tin roof"
    """
    parser = _sounds_parser(search_sounds, "a folder of audio files, or one that embed-audio-text wrote with the model")
    parser.positional("sentence", "what to look for", str)
    parser.option("--top", "how many", positive, 10)
    args = parser.parse(argv)

    from subtools.models.origin import ORIGIN
    from subtools.tasks.audio_text.embedding import search
    from subtools.tasks.audio_text.folders import search_folder

    require_extra("audio_text")

    with _opened(args) as use:
        is_embedded = (args.sounds / ORIGIN).exists() or (args.sounds / "audio.scp").exists()
        found = (search if is_embedded else search_folder)(use, args.sounds, args.sentence, args.top)
    lines = (f"{row['score']:.3f} {row['clip']} {row['file']}" for row in found)
    print(json.dumps(found, indent=2) if args.json else printable("\n".join(lines)))


def label_sounds(argv: list[str]) -> None:
    """Give each sound one of a list of classes.

    It prints the probability, the class and the file, with tabs between.
    The probability is among the classes given, so a sound of none of them gets one too.

    Example:
      subtools label-sounds exp/model my_sounds dog rain "sea waves"
      subtools label-sounds --classes classes.txt --json hf:laion/clap-htsat-unfused my_sounds
    """
    parser = _sounds_parser(label_sounds, "an audio file, or a folder of them")
    parser.positional("names", "the classes", str, nargs="*")
    parser.input("--classes", "a file with a class on each line, or a classes.json")
    parser.option("--prompt", "a sentence with {} for the class (default: the model's score.prompt)")
    args = parser.parse(argv)

    from subtools.tasks.audio_text.folders import label_folder, read_class_list

    require_extra("audio_text")

    names = [*args.names, *(read_class_list(args.classes) if args.classes else ())]
    with _opened(args) as use:
        found = label_folder(use, args.sounds, names, args.prompt)
    lines = (f"{row['probabilities'][row['label']]:.3f}\t{row['label']}\t{row['file']}" for row in found)
    print(json.dumps(found, indent=2) if args.json else printable("\n".join(lines)))


def _sounds_parser(tool: Callable[..., object], sounds: str) -> Parser:
    parser = Parser(tool)
    parser.input("model", "a model directory, or a published CLAP as import-clap takes it")
    parser.input("sounds", sounds)
    parser.option("--epoch", "the weights to use", default="final")
    parser.device_options("the GPU")
    parser.json_option()
    return parser


@contextmanager
def _opened(args: Arguments) -> Iterator["ModelUse"]:

    from subtools.inference.workers import ModelUse
    from subtools.tasks.audio_text.published import model_directory

    with model_directory(args.model) as model:
        yield ModelUse(model, args.epoch, use_gpu=args.use_gpu, gpu_id=args.gpu_id)


def import_clap(argv: list[str]) -> None:
    """Make a model directory from a published CLAP.

    It takes the format of transformers, with both towers and both projections.
    To fine-tune it, give MODEL/config/experiment.yaml to the recipe as --config.

    Example:
      subtools import-clap hf:laion/clap-htsat-unfused clap
    """
    parser = Parser(import_clap)
    parser.input("source", "hf:owner/name, or a folder with the model, its tokenizer and its extractor", str)
    parser.output("model", "the model directory to make")
    args = parser.parse(argv)

    from subtools.tasks.audio_text import published

    require_extra("audio_text")

    published.import_clap(args.source, args.model)
    print(f"{args.model}: imported from {args.source}")
