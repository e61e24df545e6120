"""A process's place among those that train together, as its launcher has put it in the environment."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from subtools.errors import SubtoolsError

RENDEZVOUS = "SUBTOOLS_RENDEZVOUS"


@dataclass(frozen=True)
class Place:
    """One of `size` training processes, as `find_place` gives it. The defaults describe a process that is alone."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0  # on its machine
    local_size: int = 1
    launcher: str | None = None  # "torch", "horovod" or "srun"
    rendezvous: Path | None = None  # where rank 0 writes its address; None if the launcher has given one


def _number(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, "" if default is None else str(default))
    if not text.isdecimal():
        raise SubtoolsError(f"the launcher must set {name} to a whole number, and it is {text!r}")
    return int(text)


def find_place(beside: Path, local_rank: int | None = None) -> Place:
    """This process's place. Under srun, the ranks meet through a file next to `beside`, which all must see."""
    env = os.environ
    for prefix in ("HOROVOD_", "OMPI_COMM_WORLD_"):  # horovodrun with Gloo, and with MPI
        if prefix + "SIZE" in env:
            rank, size, local, here = (_number(prefix + name) for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
            return Place(rank, size, local, here, "horovod")
    if "RANK" in env and "WORLD_SIZE" in env:
        local = _number("LOCAL_RANK", local_rank or 0)
        file = Path(env[RENDEZVOUS]) if RENDEZVOUS in env else None
        return Place(_number("RANK"), _number("WORLD_SIZE"), local, _number("LOCAL_WORLD_SIZE", 1), "torch", file)
    # sbatch alone sets no step. In an interactive one, only the user's shell would start this.
    if _number("SLURM_STEP_NUM_TASKS", 1) > 1 and not ("SLURM_PTY_PORT" in env and os.isatty(0)):
        size = _number("SLURM_STEP_NUM_TASKS")
        step = ".".join(env.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT"))
        file = None if "MASTER_PORT" in env else beside.with_name(f".{beside.name}.rendezvous.{step}")
        here = math.ceil(size / _number("SLURM_STEP_NUM_NODES", 1))
        return Place(_number("SLURM_PROCID"), size, _number("SLURM_LOCALID"), here, "srun", file)
    return Place()


def job_identity() -> tuple[str, bool]:
    """The job's id, which stays when a scheduler or torchrun starts this command again, and whether one has."""
    jobs = [os.environ.get(name, "") for name in ("SLURM_JOB_ID", "JOB_ID", "TORCHELASTIC_RUN_ID")]
    counts = [os.environ.get(name, "0") for name in ("SLURM_RESTART_COUNT", "RESTARTED", "TORCHELASTIC_RESTART_COUNT")]
    return next(filter(None, jobs), ""), set(counts) != {"0"}


def was_given_gpu() -> bool:
    """Whether this process runs in a scheduler's job that holds a GPU."""
    return any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SGE_HGR_gpu"))
