"""Starting any task's training. The same command submits itself to a queue, starts its ranks, or is one of them."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from subtools.errors import SubtoolsError
from subtools.files import absolute
from subtools.jobs.job_array import ArrayTask, failure
from subtools.jobs.launching import own_submission, requested_gpus, run_elsewhere, tool_command
from subtools.jobs.submission import Submission
from subtools.system.processes import core_count, reuse_freed_memory
from subtools.system.ranks import Place, find_place, was_given_gpu
from subtools.tasks import run_of
from subtools.training.distributed.spawning import run_ranks
from subtools.training.experiment import BaseExperiment


@dataclass(frozen=True)
class TrainRequest:
    """The arguments of `subtools train`, apart from the experiment. Its help explains them."""

    egs: Path
    model: Path
    words: Sequence[str]  # the whole command line, which jobs and ranks are started with
    train_stage: int = -1
    run_lr_finder: bool = False
    use_gpu: bool | None = None
    gpu_id: tuple[int, ...] = ()
    nproc: int | None = None
    multi_gpu_solution: str = "ddp"
    local_rank: int | None = None
    benchmark: bool = False
    cmd: str = "local"


def launch_training(experiment: BaseExperiment, request: TrainRequest) -> tuple[int, str]:
    """Train wherever the request says. Returns an exit status, and a line that names the result in one process only."""
    has_workers = experiment.loads_audio(request.egs) or experiment.loader.num_workers
    again, submission = ["train", *request.words, "--cmd=local", "--sleep=0"], own_submission(request.cmd)
    if submission is None or submission.engine != "local":
        return 0, f"{request.model}; the log is {_submit(request, again, submission)}"
    if threads := submission.number("num_threads"):
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    if has_workers:
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # threads that spin would starve the loader's workers
    place, count = find_place(absolute(request.model), request.local_rank), request.nproc or len(request.gpu_id)
    if count > 1 and (place.launcher is None or (place.launcher == "srun" and place.local_size == 1)):
        return run_ranks(again, count, request.multi_gpu_solution, place), ""
    if request.multi_gpu_solution == "horovod" and place.size > 1 and place.launcher != "horovod":
        raise SubtoolsError("start Horovod's processes with horovodrun, or leave it to --gpu-id or --nproc")
    result = _train_here(experiment, request, place)
    return 0, "" if place.rank else result


def _submit(request: TrainRequest, arguments: list[str], submission: Submission | None) -> Path:
    """Run `train` as a job. Returns its log, which lies outside the model directory, as a restart moves that."""
    log = absolute(request.model).with_name(absolute(request.model).name + ".train.log")
    gpus = requested_gpus(request.cmd)
    if gpus and request.use_gpu is None:  # on the CPU it would hold the GPUs for days
        arguments = [*arguments, "--use-gpu=true"]
    if gpus > 1 and not (request.nproc or request.gpu_id):
        arguments = [*arguments, f"--nproc={gpus}"]
    if submission is None:
        if status := run_elsewhere(request.cmd, log, arguments):
            raise failure([ArrayTask(log, "")], 1, f"`{request.cmd}` ended with status {status}")
        return log
    # Grid Engine's conf file refuses --nodes, unless a site has its own way to span machines.
    nodes, srun = submission.number("nodes", 1), []
    if submission.engine == "slurm" and nodes > 1:
        srun = ["srun", f"--ntasks={nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit", "--export=ALL"]
        if threads := submission.number("num_threads"):
            srun.append(f"--cpus-per-task={threads}")
    submission.run([ArrayTask(log, " ".join(srun + tool_command(arguments)))])
    return log


def _train_here(experiment: BaseExperiment, request: TrainRequest, place: Place) -> str:
    if place.local_size > 1:
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, core_count() // place.local_size)))
    if place.rank:
        logging.getLogger("subtools").setLevel(logging.ERROR)

    import torch  # only now, so that a mistake is reported at once

    from subtools.nnet.devices import device_of, make_deterministic
    from subtools.training import runs
    from subtools.training.distributed.rendezvous import joined

    use_gpu = True if request.use_gpu is None and was_given_gpu() else request.use_gpu
    run, device = run_of(experiment, request.egs), device_of(place, use_gpu, request.gpu_id)
    reuse_freed_memory()
    torch.backends.cudnn.benchmark = request.benchmark
    if experiment.train.deterministic:
        make_deterministic()
    with joined(place, device) as group:
        if request.run_lr_finder:
            rate = runs.run_lr_finder(run, request.model, device, group)
            return f"suggested optimizer.learn_rate: {rate:.2g} (see {request.model / 'log' / 'lr_finder.png'})"
        words = [word for word in request.words if not re.match("--local[-_]rank=", word)]
        runs.train(run, request.model, device, request.train_stage, group, ["subtools", "train", *words])
        return str(request.model / "final.params")
