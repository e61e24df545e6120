"""The tools of stages 3 and 4."""

import argparse
import os
import time

from subtools.cli.parsing import Parser, boolean, experiment_if_given, experiment_of, jobs_of, natural, positive
from subtools.egs.table import EgsDir
from subtools.errors import SubtoolsError, counted, examples
from subtools.jobs.launching import is_local, run_elsewhere
from subtools.jobs.processes import reuse_freed_memory
from subtools.kaldi.datadir import DataDir
from subtools.tasks.speaker import extraction
from subtools.tasks.speaker.description import ModelDescription


def _one_gpu(text: str) -> int | None:
    ids = text.replace(",", " ").split()
    if len(ids) > 1:
        raise argparse.ArgumentTypeError("give one GPU; running on several at once is not supported")
    return natural(ids[0]) if ids else None


def _device_options(parser: Parser) -> None:
    parser.option("--use-gpu", "true insists on a GPU and false on the CPU (default: a GPU if there is one)", boolean)
    parser.option("--gpu-id", "the GPU to use (default: the one with the most free memory)", _one_gpu, metavar="N")


def train(argv: list[str]) -> None:
    """Train a speaker model. Run again, it resumes exactly; with more train.epochs, it goes on.

    Ctrl-C and SIGTERM save a checkpoint. MODEL/log has train.csv and train.png.

    Example:
      subtools train --config egs/quickstart/conf/experiment.yaml --set train.epochs=4 exp/egs exp/model
    """
    parser = Parser(train)
    parser.positional("egs", "an egs directory")
    parser.positional("model", "the model directory")
    parser.experiment_options()
    parser.option(
        "--train-stage", "-1 resumes; 0 moves the old model aside and restarts; N goes on after epoch N", int, -1
    )
    parser.option("--force-clear", "the same as --train-stage 0", boolean, False)
    parser.option("--run-lr-finder", "do not train, but sweep the learning rate and suggest one", boolean, False)
    _device_options(parser)
    parser.option("--benchmark", "let cuDNN time its algorithms; runs are then not repeatable", boolean, False)
    parser.option("--cmd", "what runs the training: local, or a program such as Kaldi's queue.pl", default="local")
    parser.option("--sleep", "seconds to wait first", natural, 0)
    parser.pipes_option()
    args = parser.parse(argv)
    if args.train_stage < -1 or (args.force_clear and args.train_stage > 0):
        parser.error("--train-stage is -1, 0 or an epoch, and only the first two go with --force-clear")
    time.sleep(args.sleep)
    experiment, egs = experiment_of(args), EgsDir(args.egs)
    if not is_local(args.cmd):
        # The log lies beside the model directory, which a restart moves.
        log = args.model.absolute().with_name(args.model.absolute().name + ".train.log")
        run_elsewhere(args.cmd, log, ["train", *argv, "--cmd=local", "--sleep=0"])
        print(f"{args.model}; the log is {log}")
        return

    if egs.train.is_wav or experiment.loader.num_workers:
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # threads that spin would starve the loader's workers

    import torch  # only now, so that a mistake is reported at once

    from subtools.tasks.speaker import training
    from subtools.training.devices import choose_device

    device = choose_device(args.use_gpu, args.gpu_id)
    reuse_freed_memory()
    torch.backends.cudnn.benchmark = args.benchmark
    try:
        if args.run_lr_finder:
            rate = training.run_lr_finder(egs, args.model, experiment, device)
            print(f"suggested optimizer.learn_rate: {rate:.2g} (see {args.model / 'log' / 'lr_finder.png'})")
        else:
            training.train(egs, args.model, experiment, device, 0 if args.force_clear else args.train_stage)
            print(args.model / "final.params")
    except torch.OutOfMemoryError as error:
        raise SubtoolsError(
            f"{device} is out of memory; lower loader.batch_size and raise train.accumulation"
        ) from error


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
    _device_options(parser)
    parser.job_options()
    args = parser.parse(argv)
    names = ("epoch", "position", "source", "unrecorded", "use_gpu", "gpu_id", "trust_blueprint")
    options = extraction.ExtractOptions(**{name: getattr(args, name) for name in names})
    done = extraction.extract(
        args.model, DataDir(args.data), args.out, options, jobs_of(args, experiment_if_given(args))
    )
    print(f"{args.out / 'xvector.scp'}: {counted(done, 'vector')}")
