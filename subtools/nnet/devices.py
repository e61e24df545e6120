"""Choosing the device."""

import logging
import os
import subprocess
from collections.abc import Sequence

import torch

from subtools.arrays import Array
from subtools.errors import SubtoolsError
from subtools.system.installation import install_command
from subtools.system.processes import core_count
from subtools.system.ranks import Place

log = logging.getLogger(__name__)

_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version, from NVIDIA's table of compatibility


def tensors_for(model: torch.nn.Module, *arrays: Array) -> list[torch.Tensor]:
    """The arrays as tensors on the model's device."""
    device = next(model.parameters()).device
    return [torch.from_numpy(array).to(device) for array in arrays]


def choose_device(use_gpu: bool | None = None, gpu_id: int | None = None) -> torch.device:
    """A GPU if there is one, unless `use_gpu` is false: `gpu_id`, or else the one with the most free memory."""
    if use_gpu is False:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        fault = driver_fault()
        if use_gpu or gpu_id is not None:
            remedy = fault or "Check the driver and the torch build"
            raise SubtoolsError(
                f"a GPU was asked for, and torch {torch.__version__} finds none. {remedy}, or give --use-gpu false "
                "(--device cpu for the tools that have that)"
            )
        if fault and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):  # unless it was hidden on purpose
            log.warning("running on the CPU, as the GPU cannot be used. %s", fault)
        return torch.device("cpu")
    if gpu_id is not None and gpu_id >= torch.cuda.device_count():
        raise SubtoolsError(f"there is no GPU {gpu_id}: {torch.cuda.device_count()} are visible, counted from 0")
    if gpu_id is None:
        uuids = [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]
        gpu_id = freest(uuids, _ask_driver("uuid,memory.free"))  # asking torch would take memory on every GPU
    torch.cuda.set_device(gpu_id)
    return torch.device("cuda", gpu_id)


def has_bfloat16_cpu() -> bool:
    """Whether the processor multiplies bfloat16 itself. Others emulate it, far more slowly than float32."""
    features = torch.cpu.get_capabilities()
    has_them = features.get("amx_bf16") or features.get("avx512_bf16")
    return bool(has_them and torch.ops.mkldnn._is_mkldnn_bf16_supported())  # oneDNN may be held to older instructions


def make_deterministic() -> None:
    """Have a GPU sum in one order in every run. Call it before the GPU's first product, and before Horovod starts."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    os.environ["HOROVOD_FUSION_THRESHOLD"] = "0"  # fusion joins whichever gradients are ready, which changes the order
    torch.backends.cudnn.benchmark = False
    torch.use_deterministic_algorithms(True, warn_only=True)  # CTC, for one, has no such kernel


def driver_fault() -> str | None:
    """If NVIDIA's driver is too old for this build of torch: the cause, and the way out."""
    if not torch.version.cuda:
        return None
    needed, driver = _OLDEST_DRIVER.get(int(torch.version.cuda.split(".")[0]), 0), _ask_driver("driver_version").split()
    major = driver[0].partition(".")[0] if driver else ""
    if not major.isdecimal() or int(major) >= needed:
        return None
    fault = (
        f"This torch is built for CUDA {torch.version.cuda}, which needs NVIDIA's driver {needed} or later, and the "
        f"driver here is {driver[0]}. Update the driver"
    )
    if int(major) < _OLDEST_DRIVER[12]:
        return fault
    # Without the +cu126, pip would take the torch that is installed for the one that is asked for.
    build = f"torch=={torch.__version__.partition('+')[0]}+cu126"
    command = install_command([build, "--index-url", "https://download.pytorch.org/whl/cu126"])
    return f"{fault}, or install the build for CUDA 12.6 with `{command}`"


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


def _ask_driver(fields: str) -> str:
    """A line of `fields` for each GPU, or nothing on a machine without NVIDIA's driver."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def device_facts() -> dict[str, str]:
    """What `subtools doctor` says of torch and its devices."""
    facts = {"torch": str(torch.__version__), "cpu": f"{core_count()} cores, {torch.backends.cpu.get_cpu_capability()}"}
    usable = torch.cuda.device_count() if torch.cuda.is_available() else 0  # it also counts those behind an old driver
    for index in range(usable):
        gpu = torch.cuda.get_device_properties(index)
        facts[f"cuda:{index}"] = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB"
    if not torch.version.cuda and not usable:
        facts["cuda"] = "none; this torch is built for the CPU alone"
    elif not usable:
        facts["cuda"] = driver_fault() or "no GPU is visible"
    backends = ("gloo", "nccl") if torch.distributed.is_available() else ()
    found = [name for name in backends if torch.distributed.is_backend_available(name)]
    return facts | {"ddp": ", ".join(found) or "not available"}
