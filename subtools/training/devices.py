"""Choosing the device."""

import subprocess
from collections.abc import Sequence

import torch

from subtools.errors import SubtoolsError
from subtools.jobs.ranks import Place


def choose_device(use_gpu: bool | None = None, gpu_id: int | None = None) -> torch.device:
    """A GPU if there is one, unless `use_gpu` is false: `gpu_id`, or else the one with the most free memory."""
    if use_gpu is False or (use_gpu is None and gpu_id is None and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise SubtoolsError(
            f"a GPU was asked for, and torch {torch.__version__} finds none. Check the driver and the torch build, "
            "or give --use-gpu false"
        )
    if gpu_id is not None and gpu_id >= torch.cuda.device_count():
        raise SubtoolsError(f"there is no GPU {gpu_id}: {torch.cuda.device_count()} are visible, counted from 0")
    if gpu_id is None:
        uuids = [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]
        gpu_id = freest(uuids, _memory_report())
    torch.cuda.set_device(gpu_id)
    return torch.device("cuda", gpu_id)


def device_of(place: Place, use_gpu: bool | None, gpu_ids: Sequence[int]) -> torch.device:
    """The device of one of the processes that train together."""
    if place.size == 1:
        return choose_device(use_gpu, gpu_ids[0] if gpu_ids else None)
    count = torch.cuda.device_count()
    if use_gpu is False or not (count or gpu_ids):
        return choose_device(use_gpu)
    if not gpu_ids and count == 1 and place.launcher == "srun":  # which may give each task a GPU of its own
        return choose_device(use_gpu, 0)
    ids = gpu_ids or range(count)
    if place.local_rank >= len(ids):
        raise SubtoolsError(
            f"this machine has more processes than the {len(ids)} GPUs; start fewer, or give --use-gpu false"
        )
    return choose_device(use_gpu, ids[place.local_rank])


def freest(uuids: list[str], report: str) -> int:
    """The index of the GPU with the most free memory in `report`. UUIDs, as nvidia-smi and CUDA count differently."""
    rows = (line.replace(" ", "").removeprefix("GPU-").split(",") for line in report.splitlines())
    free = {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdecimal()}
    return max(range(len(uuids)), key=lambda index: free.get(uuids[index], 0))


def _memory_report() -> str:
    # Asking torch would take memory on every GPU.
    command = ["nvidia-smi", "--query-gpu=uuid,memory.free", "--format=csv,noheader,nounits"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
