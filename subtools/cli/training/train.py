"""The tool of stage 3."""

import time

from subtools.cli.parsing import RUNNING, Parser, boolean, natural, positive
from subtools.tasks import load_any_experiment

_SAME_NAMES = ("run_lr_finder", "use_gpu", "gpu_id", "nproc", "multi_gpu_solution", "local_rank", "benchmark", "cmd")


def train(argv: list[str]) -> int:
    """Train or resume a model, on one device or many.

    Run again, it resumes; with more train.epochs, it goes on.
    Ctrl-C and SIGTERM save a checkpoint. MODEL/log has train.csv and train.png. It starts several processes by
    itself, and also runs under torchrun, torch.distributed.launch, horovodrun and srun.

    Example:
      subtools train --set train.epochs=4 exp/egs exp/model
      subtools train --config experiment.yaml --gpu-id 0,1 exp/egs exp/model
    """
    parser = Parser(train)
    parser.input("egs", "an egs directory")
    parser.output("model", "the model directory")
    parser.experiment_options(rewritten=True)
    parser.option(
        "--train-stage", "-1 resumes; 0 moves the old model aside and restarts; N goes on after epoch N", int, -1
    )
    parser.option("--run-lr-finder", "do not train, but sweep the learning rate and suggest one", boolean, False)
    parser.device_options("the GPUs to train on")
    parser.section(RUNNING)
    parser.option("--nproc", "processes on each machine (default: one for each GPU of --gpu-id or of --cmd)", positive)
    meaning = "what runs the training: local, slurm or sge with options, or a program such as Kaldi's queue.pl"
    parser.option("--cmd", meaning, default="local")
    parser.section()
    parser.option("--force-clear", "the same as --train-stage 0", boolean, False)
    parser.option("--multi-gpu-solution", "what joins several processes", default="ddp", choices=["ddp", "horovod"])
    parser.option("--local-rank", "set by torch.distributed.launch", natural)
    parser.option("--benchmark", "let cuDNN time its algorithms; runs are then not repeatable", boolean, False)
    parser.option("--sleep", "seconds to wait first", natural, 0)
    parser.pipes_option()
    args = parser.parse(argv)
    if args.train_stage < -1 or (args.force_clear and args.train_stage > 0):
        parser.error("--train-stage is -1, 0 or an epoch, and only the first two go with --force-clear")
    if args.gpu_id and args.nproc not in (None, len(args.gpu_id)):
        parser.error(f"--gpu-id names {len(args.gpu_id)} GPUs, so --nproc must be that too, or be left out")

    from subtools.tasks import launching

    time.sleep(args.sleep)
    request = launching.TrainRequest(
        args.egs,
        args.model,
        words=argv,
        train_stage=0 if args.force_clear else args.train_stage,
        **{name: getattr(args, name) for name in _SAME_NAMES},
    )
    experiment = load_any_experiment(args.config, args.set, fetch=True)
    status, result = launching.launch_training(experiment, request)
    if result:
        print(result)
    return status
