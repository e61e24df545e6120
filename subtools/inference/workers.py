"""Stage 4 of every task: a trained model over a data directory, in jobs."""

import os
import sys
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from subtools.errors import DataError
from subtools.files import absolute, digest, file_digest
from subtools.files.records import write_json
from subtools.jobs.launching import own_submission, requested_gpus
from subtools.jobs.utterance_jobs import JobOptions, Mapped, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import SYNTHETIC, DataDir
from subtools.models.origin import ORIGIN
from subtools.models.stored import E, N, StoredModel


@dataclass(frozen=True)
class ModelUse:
    """Which weights of a model directory to run, and where. It is handed from a tool to its jobs."""

    model: Path
    epoch: str = "final"
    batch_size: int = 16
    use_gpu: bool | None = None
    gpu_id: tuple[int, ...] = ()  # the jobs take these in turn

    @property
    def gpu(self) -> int | None:
        return gpu_for_job(self.gpu_id, 1)

    def experiment(self, kind: type[E]) -> E:
        return StoredModel(self.model).experiment(kind)

    def params(self) -> Path:
        return StoredModel(self.model).params(self.epoch)

    def identity(self) -> str:
        return StoredModel(self.model).weights_digest(self.epoch)[:16]

    def loaded(self, network: N) -> N:
        """The network with the weights, on its device, for inference."""
        from subtools.nnet.devices import choose_device

        StoredModel(self.model).load(network, self.params())
        return network.to(choose_device(self.use_gpu, self.gpu)).requires_grad_(False)

    def in_jobs(self, data: DataDir, jobs: JobOptions) -> tuple[dict[str, Any], JobOptions]:
        """The parameters of a ModelWorker, and its jobs."""
        # A job that holds a GPU must not fall back to the CPU.
        use_gpu = True if self.use_gpu is None and requested_gpus(jobs.cmd) else self.use_gpu
        jobs, gpus = spread_over_gpus(jobs, use_gpu, self.gpu_id)
        paths = {"model": str(absolute(self.model)), "data": str(absolute(data.path))}
        return vars(self) | paths | {"use_gpu": use_gpu, "gpu_id": list(gpus)}, jobs


def gpu_for_job(ids: Sequence[int], job: int) -> int | None:
    return ids[(job - 1) % len(ids)] if ids else None


def may_have_gpu() -> bool:
    """Whether the driver of NVIDIA, of AMD or of Windows' Linux is there. Asking torch would take seconds."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")))


def spread_over_gpus(
    jobs: JobOptions, use_gpu: bool | None, gpu_id: tuple[int, ...]
) -> tuple[JobOptions, tuple[int, ...]]:
    """The jobs to run, and the GPUs that they take in turn."""
    submission, count = own_submission(jobs.cmd), len(gpu_id) or 1
    is_queued = submission.engine != "local" if submission else not (gpu_id or "run.pl" in jobs.cmd)
    if use_gpu is not False and (gpu_id or (may_have_gpu() and os.path.exists("/dev/nvidiactl"))):
        # A job for each core would fill a GPU's memory with copies of the model.
        nj = jobs.nj or count
        jobs = replace(jobs, nj=nj if is_queued else min(nj, count), at_once=count)
    return jobs, () if submission and is_queued else gpu_id  # a scheduler assigns the GPUs


class ModelWorker(Worker):
    """One job of stage 4. It reads utterances ahead, one by one, and runs the model on a batch of them.

    A task gives `read` and `apply`. `use` names the model and this job's GPU; `whole` is the data of all jobs.
    """

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        gpu = gpu_for_job(params["gpu_id"], params["job"])
        own = () if gpu is None else (gpu,)
        self.use = ModelUse(Path(params["model"]), params["epoch"], params["batch_size"], params["use_gpu"], own)
        self.whole = DataDir(Path(params["data"]))
        self._ready: dict[str, Outputs | DataError] = {}

    @abstractmethod
    def read(self, key: str) -> Any:
        """An utterance's input. A DataError skips the utterance."""

    @abstractmethod
    def apply(self, inputs: dict[str, Any]) -> Sequence[Outputs | DataError]:
        """The result for each of the inputs, in their order."""

    def is_batch(self, inputs: dict[str, Any]) -> bool:
        """Whether enough has been read ahead."""
        return len(inputs) >= self.use.batch_size

    def begin(self, keys: Sequence[str]) -> None:
        self._coming = iter(keys)

    def __call__(self, key: str) -> Outputs:
        if key not in self._ready:
            self._run_next_batch()
        result = self._ready.pop(key)
        if isinstance(result, DataError):
            raise result
        return result

    def _run_next_batch(self) -> None:
        inputs: dict[str, Any] = {}
        for key in self._coming:
            try:
                inputs[key] = self.read(key)
            except DataError as error:
                self._ready[key] = error
            if self.is_batch(inputs):
                break
        if inputs:
            with _without_tf32():
                self._ready.update(zip(inputs, self.apply(inputs), strict=True))


def _without_tf32() -> AbstractContextManager[None]:
    if not sys.modules.get("torch"):  # an exported model runs without it
        return nullcontext()
    from subtools.nnet.tf32 import exact_float32

    return exact_float32()


@contextmanager
def apply_model(
    worker: type[ModelWorker],
    use: ModelUse,
    data: DataDir,
    out: Path,
    jobs: JobOptions,
    *,
    from_audio: bool = False,
    results: Sequence[str] = (),
    **more: object,
) -> Iterator[Mapped]:
    """Run the jobs. Afterwards, the tables that are left in the result go to `out`, with their origin.json.

    `results` names any further files that the task may write there. Earlier versions of all are cleared away.
    """
    params, jobs = use.in_jobs(data, jobs)
    origin = {"model": use.identity(), "data": params["data"], "synthetic": data.has(SYNTHETIC)}
    params |= more | {"identity": digest([origin, [file_digest(data.path / name) for name in data.files()]])}
    names = (ORIGIN, *results)
    with map_utterances(worker, params, data, out, jobs, from_audio=from_audio, flat=True, results=names) as result:
        yield result
        for table in result.tables.iterdir():
            table.replace(out / table.name)
        write_json(out / ORIGIN, {"format_version": 1, **origin, "skipped": len(result.skipped)})
