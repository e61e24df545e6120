"""The tools of the vision-language recipe."""

from subtools.cli.further.printing import print_counts, print_results
from subtools.cli.parsing import Parser, boolean, jobs_of, model_use, natural, task_experiment
from subtools.errors import SubtoolsError
from subtools.tasks import require_extra

_ROOT = "the folder that prepare-regions fills"


def prepare_regions(argv: list[str]) -> None:
    """Convert region features and annotations.

    The tasks' annotations go to ROOT/TASK<n>/<split>, and the features of their images to ROOT/regions.
    Without --corpus, scenes are generated. Pickles may hold only plain containers and arrays.

    Example:
      subtools prepare-regions --corpus vilbert_tasks.yml --set corpus.tasks=7-9 --nj 8 data
      subtools prepare-regions --corpus vilbert_tasks.yml --set corpus.tasks=8 --set corpus.test_only=val data
    """
    parser = Parser(prepare_regions)
    parser.output("root", _ROOT)
    parser.experiment_options()
    parser.input("--corpus", "a task file with entries TASK<n>, or the folder of one")
    parser.job_options()
    args = parser.parse(argv)

    from subtools.tasks.vision_language.experiment import Experiment
    from subtools.tasks.vision_language.preparation import prepare

    experiment = task_experiment(args, Experiment)

    print_counts(prepare(args.corpus, args.root, experiment, jobs_of(args, experiment)), "sentence")


def find_hard_negatives(argv: list[str]) -> None:
    """List the images nearest to each training image.

    Each retrieval task gets spk2nearest: from its hard_negative.pkl, or else by the images' mean features.

    Example:
      subtools find-hard-negatives data
    """
    parser = Parser(find_hard_negatives)
    parser.input("root", _ROOT)
    parser.experiment_options()
    args = parser.parse(argv)

    from subtools.tasks.vision_language import preparation
    from subtools.tasks.vision_language.experiment import Experiment

    experiment = task_experiment(args, Experiment)

    print_counts(preparation.find_hard_negatives(args.root, experiment.corpus.clean_sets), "image")


def filter_regions(argv: list[str]) -> None:
    """Drop the test images from training.

    It makes ROOT/TASK<n>/train_filtered. With corpus.clean_sets, that lacks the test images of every task.

    Example:
      subtools filter-regions --set corpus.clean_sets=false --set allow_overlap=all data
    """
    parser = Parser(filter_regions)
    parser.input("root", _ROOT)
    parser.experiment_options()
    args = parser.parse(argv)

    from subtools.tasks.vision_language.experiment import Experiment
    from subtools.tasks.vision_language.preparation import filter_sets

    experiment = task_experiment(args, Experiment)

    print_counts(filter_sets(args.root, experiment.corpus.clean_sets, experiment.allow_overlap), "sentence")


def make_region_egs(argv: list[str]) -> None:
    """Gather the tasks' examples and the tokenizer.

    The tokenizer is fetched, or made from the sentences.

    Example:
      subtools make-region-egs --set text.pretrained=google-bert/bert-base-uncased data exp/egs
    """
    parser = Parser(make_region_egs)
    parser.input("root", _ROOT)
    parser.output("egs", "the egs directory to make")
    parser.experiment_options()
    args = parser.parse(argv)

    from subtools.tasks.vision_language.experiment import Experiment
    from subtools.tasks.vision_language.preparation import make_egs

    experiment = task_experiment(args, Experiment)

    print_counts(make_egs(args.root, args.egs, experiment), "sentence")


def inspect_regions(argv: list[str]) -> None:
    """Print four samples' shapes, and plot their masks.

    They are validation samples of grounding, with 20 tokens and 201 regions.

    Example:
      subtools inspect-regions --task 9 exp/egs masks.png
    """
    parser = Parser(inspect_regions)
    parser.input("egs", "an egs directory, which names the features")
    parser.output("picture", "the PNG file to write")
    parser.option("--task", "its number (default: the first task of grounding)")
    parser.option("--seed", "take random samples, and not the first", natural)
    unused = "accepted as ViLBERT's command accepts it; no model runs, so it has no effect"
    for flag in ("--config", "--from-pretrained", "--num-chunk", "--gpu-id"):
        parser.option(flag, unused, metavar="X")
    for flag in ("--use-gpu", "--fp16", "--baseline", "--use-chunk"):
        parser.option(flag, unused, boolean)
    args = parser.parse(argv)

    from subtools.tasks.vision_language.inspection import inspect

    require_extra("vision_language")

    print(*inspect(args.egs, args.task, args.picture, args.seed), f"The masks are drawn in {args.picture}.", sep="\n")


def predict_regions(argv: list[str]) -> None:
    """Ground phrases, or score images for captions.

    OUT/TASK<n>/scores.scp has each sentence's scores over its image's regions, or over the images of `gallery`.
    Grounding also writes the best box of each sentence, in `boxes`. The tasks need not be those trained on.

    Example:
      subtools predict-regions --tasks 9-10 --split testA exp/model data exp/model/testA
    """
    parser = Parser(predict_regions)
    parser.model_arguments("the folder that prepare-regions filled", batch_size=None)
    parser.option("--tasks", "their numbers, as in 7-9 (default: all)")
    parser.option("--split", "val, train, trans, captions, or one of RefCOCO's such as testA", default="val")
    parser.option("--clean-sets", "with --split train, leave out the test images", boolean, True)
    args = parser.parse(argv)

    from subtools.tasks.vision_language.experiment import Experiment
    from subtools.tasks.vision_language.predicting import predict

    require_extra("vision_language")

    use = model_use(args)
    jobs = jobs_of(args, use.experiment(Experiment))
    counts = predict(use, args.data, args.out, jobs, chosen=args.tasks, split=args.split, clean=args.clean_sets)
    print_counts(counts, "sentence")


def score_regions(argv: list[str]) -> None:
    """Measure grounding accuracy and retrieval.

    It prints the accuracy of each task of grounding, and R@1, 5 and 10 with the ranks of each task of retrieval.

    Example:
      subtools score-regions exp/model/val exp/model/testA
    """
    parser = Parser(score_regions)
    parser.input("predicted", "a folder that predict-regions wrote", nargs="+")
    parser.results_options()
    args = parser.parse(argv)

    from subtools.tasks.vision_language.predicting import score_folder

    require_extra("vision_language")

    if empty := [path for path in args.predicted if not any(path.glob("TASK*"))]:
        raise SubtoolsError(f"{empty[0]} has no folder TASK<n>; `subtools predict-regions` writes them")
    folders = [folder for path in args.predicted for folder in sorted(path.glob("TASK*"))]
    results = {f"{folder.name} {folder.parent.name}": score_folder(folder) for folder in folders}
    print_results(args, "vision_language", results, "Shares are in percent.", folders)
