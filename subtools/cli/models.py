"""The tools that work on a trained model."""

from subtools.cli.parsing import Parser, boolean, experiment_if_given, jobs_of, positive
from subtools.errors import SubtoolsError, counted, examples
from subtools.kaldi.datadir import DataDir
from subtools.tasks.speaker import extraction
from subtools.tasks.speaker.description import ModelDescription


def average_checkpoints(argv: list[str]) -> None:
    """Write MODEL/<name>.params, the mean of several epochs' weights. `extract --epoch <name>` uses it.

    Example:
      subtools average-checkpoints --last 5 exp/model
    """
    parser = Parser(average_checkpoints)
    parser.positional("model", "a model directory")
    parser.option("--last", "average the last epochs", positive)
    parser.option("--epochs", "or those listed with commas", metavar="A,B,...")
    parser.option("--name", "of the result", default="average")
    args = parser.parse(argv)
    if bool(args.last) == bool(args.epochs):
        parser.error("give either --last or --epochs")
    if args.name == "final" or not args.name[:1].isalpha() or "/" in args.name:
        parser.error("--name must start with a letter and not be final; for final.params, set train.average_last")
    model = ModelDescription(args.model)
    epochs = args.epochs.split(",") if args.epochs else model.directory.epochs()[-args.last :]
    if len(epochs) < (args.last or 1):
        raise SubtoolsError(f"{args.model} has only {counted(len(epochs), 'epoch')}")

    from subtools.training import weights

    weights.save(weights.average([model.params(str(epoch)) for epoch in epochs]), model.directory.params(args.name))
    print(f"{model.directory.params(args.name)}: the mean of epochs {examples(epochs, 20)}")


def extract(argv: list[str]) -> None:
    """Write OUT/xvector.scp, from DATA's features or straight from its audio.

    Only the front-end steps that the input lacks are applied, and features of another kind are refused.
    An utterance of over 10,000 frames is cut into equal pieces, whose embeddings are averaged.

    Example:
      subtools extract --nj 4 exp/model data/test exp/xvectors/test
    """
    parser = Parser(extract)
    parser.positional("model", "a model directory")
    parser.positional("data", "a data directory")
    parser.positional("out", "the directory to write")
    parser.option("--epoch", "use <epoch>.params", default="final")
    parser.option("--position", "the layer to read (default: the model's own)", choices=["near", "near_affine", "far"])
    parser.option("--source", "auto is feats.scp if there is one", default="auto", choices=["auto", "feats", "audio"])
    unrecorded = "what features with no frontend.json have been through: nothing, or the model's CMN and VAD"
    parser.option("--unrecorded", unrecorded, default="raw", choices=["raw", "normalized"])
    parser.option("--trust-blueprint", "run the Python code in someone else's model", boolean, False)
    parser.experiment_options("an experiment's YAML file, for its max_bad")
    parser.device_options("the GPUs that the jobs take in turn")
    parser.job_options()
    args = parser.parse(argv)
    names = ("epoch", "position", "source", "unrecorded", "use_gpu", "gpu_id", "trust_blueprint")
    options = extraction.ExtractOptions(**{name: getattr(args, name) for name in names})
    done = extraction.extract(
        args.model, DataDir(args.data), args.out, options, jobs_of(args, experiment_if_given(args))
    )
    print(f"{args.out / 'xvector.scp'}: {counted(done, 'vector')}")
