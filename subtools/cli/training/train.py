"""Stage 3. The same command submits itself to a queue, starts its ranks, or is one of them."""

import logging
import os
import re
import time

from subtools.cli.parsing import Arguments, Parser, boolean, natural, positive
from subtools.errors import SubtoolsError
from subtools.files import absolute
from subtools.jobs.job_array import ArrayTask, failure
from subtools.jobs.launching import own_submission, requested_gpus, run_elsewhere, tool_command
from subtools.jobs.submission import Submission
from subtools.system.processes import core_count, reuse_freed_memory
from subtools.system.ranks import Place, find_place, was_given_gpu
from subtools.tasks import load_any_experiment, run_of
from subtools.training.distributed.spawning import run_ranks
from subtools.training.experiment import BaseExperiment


def train(argv: list[str]) -> int:
    """Train or resume a model, on one device or many.

    Run again, it resumes; with more train.epochs, it goes on.
    Ctrl-C and SIGTERM save a checkpoint. MODEL/log has train.csv and train.png. It starts several processes by
    itself, and also runs under torchrun, torch.distributed.launch, horovodrun and srun.

    Example:
      subtools train --config egs/quickstart/conf/experiment.yaml --set train.epochs=4 exp/egs exp/model
      subtools train --config experiment.yaml --gpu-id 0,1 exp/egs exp/model
    """
    parser = Parser(train)
    parser.input("egs", "an egs directory")
    parser.output("model", "the model directory")
    parser.experiment_options(rewritten=True)
    parser.option(
        "--train-stage", "-1 resumes; 0 moves the old model aside and restarts; N goes on after epoch N", int, -1
    )
    parser.option("--force-clear", "the same as --train-stage 0", boolean, False)
    parser.option("--run-lr-finder", "do not train, but sweep the learning rate and suggest one", boolean, False)
    parser.device_options("the GPUs to train on")
    parser.option("--nproc", "processes on each machine (default: one for each GPU of --gpu-id or of --cmd)", positive)
    parser.option("--multi-gpu-solution", "for several processes", default="ddp", choices=["ddp", "horovod"])
    parser.option("--local-rank", "set by torch.distributed.launch", natural)
    parser.option("--benchmark", "let cuDNN time its algorithms; runs are then not repeatable", boolean, False)
    meaning = "what runs the training: local, slurm or sge with options, or a program such as Kaldi's queue.pl"
    parser.option("--cmd", meaning, default="local")
    parser.option("--sleep", "seconds to wait first", natural, 0)
    parser.pipes_option()
    args = parser.parse(argv)
    if args.train_stage < -1 or (args.force_clear and args.train_stage > 0):
        parser.error("--train-stage is -1, 0 or an epoch, and only the first two go with --force-clear")
    if args.gpu_id and args.nproc not in (None, len(args.gpu_id)):
        parser.error(f"--gpu-id names {len(args.gpu_id)} GPUs, so --nproc must be that too, or be left out")
    time.sleep(args.sleep)
    experiment = load_any_experiment(args.config, args.set)
    has_workers = experiment.loads_audio(args.egs)
    again, submission = ["train", *argv, "--cmd=local", "--sleep=0"], own_submission(args.cmd)
    if submission is None or submission.engine != "local":
        _submit(args, again, submission)
        return 0
    if threads := submission.number("num_threads"):
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    if has_workers or experiment.loader.num_workers:
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # threads that spin would starve the loader's workers
    place, count = find_place(absolute(args.model), args.local_rank), args.nproc or len(args.gpu_id)
    if count > 1 and (place.launcher is None or (place.launcher == "srun" and place.local_size == 1)):
        return run_ranks(again, count, args.multi_gpu_solution, place)
    if args.multi_gpu_solution == "horovod" and place.size > 1 and place.launcher != "horovod":
        raise SubtoolsError("start Horovod's processes with horovodrun, or leave it to --gpu-id or --nproc")
    _train_here(args, experiment, place, [word for word in argv if not re.match("--local[-_]rank=", word)])
    return 0


def _submit(args: Arguments, arguments: list[str], submission: Submission | None) -> None:
    """Run `train` with these arguments as a job of --cmd. Its log lies beside the model, which a restart moves."""
    log = absolute(args.model).with_name(absolute(args.model).name + ".train.log")
    gpus = requested_gpus(args.cmd)
    if gpus and args.use_gpu is None:  # on the CPU it would hold the GPUs for days
        arguments = [*arguments, "--use-gpu=true"]
    if gpus > 1 and not (args.nproc or args.gpu_id):
        arguments = [*arguments, f"--nproc={gpus}"]
    if submission is None:
        if status := run_elsewhere(args.cmd, log, arguments):
            raise failure([ArrayTask(log, "")], 1, f"`{args.cmd}` ended with status {status}")
    else:
        # Grid Engine's conf file refuses --nodes, unless a site has its own way to span machines.
        nodes, srun = submission.number("nodes", 1), []
        if submission.engine == "slurm" and nodes > 1:
            srun = ["srun", f"--ntasks={nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit", "--export=ALL"]
            if threads := submission.number("num_threads"):
                srun.append(f"--cpus-per-task={threads}")
        submission.run([ArrayTask(log, " ".join(srun + tool_command(arguments)))])
    print(f"{args.model}; the log is {log}")


def _train_here(args: Arguments, experiment: BaseExperiment, place: Place, argv: list[str]) -> None:
    if place.local_size > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, core_count() // place.local_size)))
    if place.rank:
        logging.getLogger("subtools").setLevel(logging.ERROR)

    import torch  # only now, so that a mistake is reported at once

    from subtools.nnet.devices import device_of
    from subtools.training import runs
    from subtools.training.distributed.rendezvous import joined

    use_gpu = True if args.use_gpu is None and was_given_gpu() else args.use_gpu
    run, device = run_of(experiment, args.egs), device_of(place, use_gpu, args.gpu_id)
    reuse_freed_memory()
    torch.backends.cudnn.benchmark = args.benchmark
    with joined(place, device) as group:
        if args.run_lr_finder:
            rate = runs.run_lr_finder(run, args.model, device, group)
            result = f"suggested optimizer.learn_rate: {rate:.2g} (see {args.model / 'log' / 'lr_finder.png'})"
        else:
            train_stage = 0 if args.force_clear else args.train_stage
            runs.train(run, args.model, device, train_stage, group, ["subtools", "train", *argv])
            result = str(args.model / "final.params")
    if place.rank == 0:
        print(result)
