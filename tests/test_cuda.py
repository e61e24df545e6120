"""What must hold on a GPU: `bash tests/run.sh -m cuda`. One GPU is enough, and the CPU gives the expected results.

Without one, add `--pretend-gpu`. Most tests then run on tests/pretend_gpu.py, and some run only there.
"""

import copy
import gc
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import subtools
from subtools.egs import loader
from subtools.egs.table import EgsDir
from subtools.inference.torch_runner import TorchEmbedder
from subtools.nnet.encoders import build_network
from subtools.nnet.pooling import POOLINGS
from subtools.nnet.settings import ModelSettings
from subtools.nnet.tf32 import exact_float32
from subtools.system.ranks import RENDEZVOUS, Place
from subtools.tasks import run_of
from subtools.tasks.speaker.experiment import load_experiment
from subtools.tasks.speaker.training.task import SpeakerTask
from subtools.training import runs
from subtools.training.distributed import ddp
from subtools.training.optimizers import OPTIMIZERS
from subtools.training.trainer import Trainer
from subtools.training.updates import Updater
from tests.nnet.small import OF_ASV, SMALL
from tests.support import FURTHER_FIXTURES, ROOT, arrays, log_rows, run_tool, sets, table

pytestmark = pytest.mark.cuda

PRETEND = sys.modules.get("tests.pretend_gpu")
real_only = pytest.mark.skipif(PRETEND is not None, reason="needs a real GPU")
pretend_only = pytest.mark.skipif(PRETEND is None, reason="needs --pretend-gpu")

CPU, GPU = torch.device("cpu"), PRETEND.DEVICE if PRETEND else torch.device("cuda", 0)
ON_GPU = f"on {GPU.type}"
FIXTURES = ROOT / "tests/fixtures/format1"
ENCODERS = SMALL | OF_ASV | {name: {"encoder": name, "channels": 16} for name in ("ecapa", "ecapa-paper", "xvector")}
ENCODERS |= {name: {"encoder": name, "channels": 8} for name in ("resnet18", "resnet50")}
NETWORKS = ENCODERS | {name: {"encoder": "xvector", "channels": 16, "pooling": name} for name in POOLINGS}
THE_CHECK = "updates.py:_together"  # a step's one wait: for its loss and its gradient's norm
STEP_WAITS = {
    "asr": {"training.py:loss": 1},  # torch's CTC reads the lengths on the host
    "audio_text": {"model.py:forward": 1},  # how many clips are long
    "active_speaker": {"model.py:forward": 1},  # how many faces are there
    "vision_language": {},
}
# NCCL refuses two ranks on one GPU, so these talk through Gloo.
OVER_GLOO = """
import sys, torch.distributed as dist
from subtools.cli.main import main
start = dist.init_process_group
dist.init_process_group = lambda backend, **options: start("gloo", **options)
sys.exit(main())
"""


def error(found, expected):
    """The length of the difference, as a share of the expected length. Dicts and lists of tensors count as one."""

    def flat(values):
        parts = values.values() if isinstance(values, dict) else values
        return np.concatenate([np.ravel(x.numpy(force=True) if torch.is_tensor(x) else x) for x in parts], dtype=float)

    return np.linalg.norm(flat(found) - flat(expected)) / np.linalg.norm(flat(expected))


def weights(model):
    return {name: x for name, x in torch.load(f"{model}/final.params").items() if x.is_floating_point()}


def train(tiny, model, *changes, egs="egs", fails=False):
    given = ["--config", tiny / "tiny.yaml", "--use-gpu=true", *sets(*changes)]
    return run_tool("train", *given, tiny / egs, model, fails=fails).err


def task_on(device, tiny, *changes, egs="egs"):
    torch.manual_seed(0)
    experiment = load_experiment(tiny / "tiny.yaml", changes)
    return SpeakerTask(EgsDir(tiny / egs), experiment, device), experiment


def network(name):
    """With weights and batch norm's statistics away from their first values."""
    torch.manual_seed(0)
    made = build_network(24, ModelSettings(**NETWORKS[name], embd_dim=8))
    for weight in made.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    for _ in range(10):
        made(torch.randn(8, 40, 24))
    return made


def passes(made, x, direction):
    """The embeddings, and the gradients of the weights."""
    embeddings = made(x.to(next(made.parameters())))
    trained = [weight for weight in made.parameters() if weight.requires_grad]
    return embeddings, torch.autograd.grad((embeddings * direction.to(embeddings)).sum(), trained)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_has_the_output_and_gradient_of_the_cpu(name):
    made, x, direction = network(name), torch.randn(8, 40, 24), torch.randn(8, 8)
    embeddings, gradients = passes(copy.deepcopy(made).double(), x, direction)
    with exact_float32():
        found = passes(made.to(GPU), x, direction)
    assert error(found[0], embeddings) < 1e-3
    assert error(found[1], gradients) < 5e-2  # a ReLU's input near zero may fall on its other side


@pytest.mark.parametrize("name", NETWORKS)
def test_padded_batches_give_the_embeddings_of_the_cpu(name):
    made, rng = network(name).eval(), np.random.default_rng(0)
    features = [rng.standard_normal((length, 24), np.float32) for length in (1, 4, 5, 199, 202, 230)]
    expected = TorchEmbedder(copy.deepcopy(made), "near")(features)
    embed = TorchEmbedder(made.frozen().to(GPU), "near")
    assert error(embed(features), expected) < 1e-4
    assert error([embed([x]) for x in features[-2:]], expected[-2:]) < 1e-4


@real_only
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_an_encoder_learns_a_batch_in_half_precision(tiny, encoder, precision):
    task, experiment = task_on(GPU, tiny, f"model={json.dumps(ENCODERS[encoder])}")
    updater, batch = Updater(task, experiment.optimizer, precision, GPU), next(task.train_loader.batches())
    losses = [updater.step([batch], 0.003)["loss"] for _ in range(30)]  # fp16 skips steps until its scale fits
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize(
    "change",
    [
        *(f"optimizer.name={name}" for name in OPTIMIZERS),
        "optimizer={gc: true, clip_value: 0.1, lookahead: {k: 2, alpha: 0.5}}",
        "loss={method: aam, sub_centers: 2, top_k: 2, curricular: true, mhe_loss: true, ring_loss: 0.01}",
    ],
)
def test_steps_give_the_losses_of_the_cpu(tiny, change):
    losses = []
    for device in (GPU, CPU):
        task, experiment = task_on(device, tiny, "model.encoder=xvector", change)
        updater, batch = Updater(task, experiment.optimizer, "fp32", device), next(task.train_loader.batches())
        losses.append([updater.step([batch], 1e-3)["loss"] for _ in range(3)])
    assert losses[0] == pytest.approx(losses[1], rel=3e-2)


@real_only
def test_only_a_training_step_rounds_products_to_tf32(tiny):
    task, experiment = task_on(GPU, tiny)
    a, rounded = torch.randn(512, 512, device=GPU), []
    task.model.register_forward_pre_hook(lambda *_: rounded.append(error([a @ a], [a.double() @ a.double()]) > 1e-5))
    updater, batch = Updater(task, experiment.optimizer, "fp32", GPU), next(task.train_loader.batches())
    updater.step([batch], 1e-3)
    updater.validate([batch])
    torch.backends.cuda.matmul.allow_tf32 = True  # as a program that uses a model may have done
    try:
        TorchEmbedder(task.model, "near")([np.ones((50, 24), np.float32)])
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    assert rounded == [torch.cuda.get_device_capability(GPU) >= (8, 0), False, False]


@pytest.mark.parametrize(
    ("encoder", "precision"), [("ecapa", "fp32"), ("ecapa", "bf16"), ("ecapa", "fp16"), ("resnet18", "fp32")]
)
def test_a_broken_run_resumes_exactly(tiny, encoder, precision, monkeypatch, request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    changes = [f"train.precision={precision}", f"model.encoder={encoder}", "model.aug_dropout=0.1", "train.epochs=4"]
    changes += ["train.deterministic=true", "augment.mixup=true"]
    assert ON_GPU in train(tiny, "whole", *changes)
    assert torch.are_deterministic_algorithms_enabled()
    assert os.environ.pop("HOROVOD_FUSION_THRESHOLD") == "0"
    step = Trainer._step

    def breaking(self, progress, batches):
        return sys.exit(9) if (progress.epoch, progress.iteration) == (2, 2) else step(self, progress, batches)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_step", breaking)
        train(tiny, "model", *changes, "train.checkpoint_steps=1", fails=True)
    assert "resuming at epoch 3, step 3" in train(tiny, "model", *changes)
    assert error(weights("model"), weights("whole")) == 0
    assert all(x.device == CPU for x in weights("model").values())


def test_a_run_moves_between_the_cpu_and_a_gpu(tiny):
    for epochs, use_gpu in enumerate(("false", "true", "false"), 1):
        changes = sets(f"train.epochs={epochs}", "scheduler.name=constant")
        said = run_tool("train", "--config", tiny / "tiny.yaml", "--use-gpu", use_gpu, *changes, tiny / "egs", "model")
        assert ("resuming" in said.err, ON_GPU in said.err) == (epochs > 1, use_gpu == "true")
    losses = [float(row["train_loss"]) for row in log_rows("model")]
    assert np.mean(losses[-3:]) < np.mean(losses[:3])


def test_workers_bring_the_batches_of_audio_through_pinned_memory(tiny, monkeypatch):
    pinned, pin = [], loader._received
    monkeypatch.setattr(loader, "_received", lambda *given: pinned.append(batch := pin(*given)) or batch)
    changes = [
        "augment.speeds=[0.9, 1.0]",
        "loader.on_device=true",
    ]  # on the CPU too: NumPy's resampler differs a little
    on_cpu, on_gpu = (
        task_on(device, tiny, f"loader.num_workers={count}", *changes, egs="wav_egs")[0].train_loader
        for device, count in ((CPU, 0), (GPU, 2))
    )
    for epoch in (0, 1):
        for found, expected in zip(on_gpu.batches(epoch), on_cpu.batches(epoch), strict=True):
            assert found.keys == expected.keys
            assert found.tensors["features"].device == GPU
            assert found.tensors["labels"].tolist() == expected.tensors["labels"].tolist()
            assert error([found.tensors["features"]], [expected.tensors["features"]]) < 1e-3  # FFTs round differently
    on_gpu.close()
    assert len(pinned) == 2 * len(on_gpu)
    assert PRETEND or all(x.is_pinned() for batch in pinned for x in batch.tensors.values())
    assert ON_GPU in train(tiny, "model", "loader.num_workers=null", egs="wav_egs")


def test_extraction_and_the_api_give_the_embeddings_of_the_cpu(tiny, model):
    for use_gpu in ("true", "false"):
        run_tool("extract", "--nj", 1, "--use-gpu", use_gpu, model, tiny / "test", use_gpu)
    assert error(arrays("true/xvector.scp"), arrays("false/xvector.scp")) < 1e-4
    files = list(table(tiny / "test/wav.scp").values())
    expected, loaded = subtools.load_model(model, device="cpu").embed(files), subtools.load_model(model, device="cuda")
    assert error(loaded.embed(files), expected) < 1e-4
    with ThreadPoolExecutor(4) as pool:
        assert error(list(pool.map(loaded.embed, files)), expected) < 1e-4
    assert torch.backends.cudnn.allow_tf32  # the threads have left torch's default
    samples, rate = soundfile.read(files[0], dtype="float32")
    assert error([loaded.embed(torch.tensor(samples, device=GPU, requires_grad=True), rate)], expected[:1]) < 1e-4


@pytest.mark.parametrize(("task", "tool", "data"), FURTHER_FIXTURES)
def test_a_further_task_gives_the_outputs_of_the_cpu_and_trains(task, tool, data, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / task, task))
    run_tool(tool, "--nj", 1, "--use-gpu=true", "model", data, "out")
    training = ["train", "--config", "model/config/experiment.yaml", "--use-gpu=true"]
    assert "resuming at epoch 2" in run_tool(*training, *sets("train.epochs=2"), "egs", "model").err
    for precision in ("bf16", "fp16"):
        run_tool(*training, *sets(f"train.precision={precision}", "train.epochs=1"), "egs", precision)
    assert all(np.isfinite(float(log_rows(name)[-1]["valid_loss"])) for name in ("model", "bf16", "fp16"))
    for name, expected in json.loads(Path("expected.json").read_text())["outputs"].items():
        for key, found in arrays(f"out/{name}").items():
            np.testing.assert_allclose(found, expected[key], atol=2e-4, err_msg=f"{name}: {key}")


@real_only
def test_one_rank_over_nccl_trains_as_a_process_alone(tiny):
    changes = ["optimizer.name=sgd", "train.epochs=1"]
    train(tiny, "alone", *changes)
    run = run_of(load_experiment(tiny / "tiny.yaml", changes), tiny / "egs")
    with ddp.connected(Place(launcher="torch", rendezvous=Path("address")), GPU) as group:
        assert "cuda:nccl" in torch.distributed.get_backend_config()
        runs.train(run, Path("ranked").absolute(), GPU, -1, group)
    assert error(weights("ranked"), weights("alone")) < 1e-3


@real_only
def test_two_ranks_with_synchronised_batch_norm_train_as_one(tiny):
    def start(model, batch_size, **environment):
        changes = sets("optimizer={name: sgd, learn_rate: 0.001, lr_scaling: none}", f"loader.batch_size={batch_size}")
        given = ["train", "--config", tiny / "tiny.yaml", "--use-gpu=true", *changes, *sets("train.epochs=1")]
        exact = os.environ | {"NVIDIA_TF32_OVERRIDE": "0"}
        return subprocess.Popen([sys.executable, "-c", OVER_GLOO, *given, tiny / "egs", model], env=exact | environment)

    both = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "0", RENDEZVOUS: str(Path("address").absolute())}
    processes = [start("one", 16), start("two", 8, RANK="0", **both), start("two", 8, RANK="1", **both)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()
    losses = [[float(row["train_loss"]) for row in log_rows(name)] for name in ("two", "one")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-2)
    assert error(weights("two"), weights("one")) < 1e-2


@pytest.fixture
def card(monkeypatch):
    monkeypatch.setattr(PRETEND.card, "waits", [])
    return PRETEND.card


@pytest.fixture
def step_waits(card, monkeypatch):
    """Where each training step waits for the GPU, with its loading and without its validation."""
    steps, step, validate = [], Trainer._step, Trainer._validate
    monkeypatch.setattr(Trainer, "_step", lambda *given: card.waits.clear() or step(*given))
    monkeypatch.setattr(Trainer, "_validate", lambda *given: steps.append(sorted(card.waits)) or validate(*given))
    return steps


@pretend_only
def test_a_step_with_a_teacher_waits_once(tiny, model, step_waits):
    changes = (f"egs.teacher={model}", "train.epochs=1", "model.encoder=xvector")
    run_tool("make-egs", "--config", tiny / "tiny.yaml", *sets(*changes), "--nj=1", tiny / "nosil", "egs")
    train(tiny, "model", *changes, egs=Path("egs").absolute())
    assert step_waits[-1] == [THE_CHECK]


@pretend_only
@pytest.mark.parametrize(
    "change",
    [
        "optimizer={name: sgd, gc: true, clip_value: 0.1, lookahead: {k: 2, alpha: 0.5}}",
        "loss={method: aam, sub_centers: 2, top_k: 2, curricular: true, mhe_loss: true, ring_loss: 0.01}",
        "train={precision: fp16, accumulation: 2}",
        "augment={mixup: true, channel: {}}",
    ],
)
def test_a_speaker_step_waits_once(tiny, change, step_waits):
    train(tiny, "model", "train.epochs=1", "model.encoder=xvector", change)
    assert step_waits[-1] == [THE_CHECK]


@pretend_only
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_trains_without_a_wait(name, card):
    made, x = network(name).to(GPU), torch.randn(4, 40, 24, device=GPU)
    card.waits.clear()
    made(x).sum().backward()
    assert card.waits == []


@pretend_only
@pytest.mark.parametrize("task", STEP_WAITS)
def test_a_step_of_a_further_task_has_only_its_known_waits(task, step_waits, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / task, task))
    run_tool(
        "train", "--config", "model/config/experiment.yaml", "--use-gpu=true", *sets("train.epochs=2"), "egs", "model"
    )
    assert Counter(step_waits[-1]) == {THE_CHECK: 1, **STEP_WAITS[task]}


@pretend_only
def test_the_loader_augments_on_the_gpu_without_a_wait(tiny, card):
    sounds = tiny / "test"
    augment = f"{{aug: specaugment, speeds: [0.9, 1], rirs: {sounds}, noise: {sounds}, babble_prob: 0.5}}"
    loader = task_on(GPU, tiny, f"augment={augment}", egs="wav_egs")[0].train_loader
    list(loader.batches())  # the resampler's filters are copied once
    card.waits.clear()
    assert {batch.tensors["features"].device for batch in loader.batches() if batch.computing} == {GPU}
    assert card.waits == []


def utterances(count, shortest=200):
    return [np.random.default_rng(at).standard_normal((shortest + at, 24), np.float32) for at in range(count)]


@pretend_only
@pytest.mark.parametrize("name", NETWORKS)
def test_a_padded_batch_takes_the_same_calls_at_any_size_and_waits_only_at_its_ends(name, card):
    embed, calls = TorchEmbedder(network(name).frozen().to(GPU), "near"), []
    for count in (2, 6):
        card.waits.clear()
        before = card.calls
        embed._forward(utterances(count, 40))
        calls.append(card.calls - before)
        assert card.waits == ["torch_runner.py:_forward", "embedding.py:forward", "torch_runner.py:_forward"]
    assert calls[0] == calls[1]


def embedder_with_room(card, monkeypatch, channels, room):
    made = build_network(24, ModelSettings(encoder="xvector", channels=channels, aggregation_channels=channels)).eval()
    expected = TorchEmbedder(copy.deepcopy(made), "near")(utterances(40))
    embed = TorchEmbedder(made.frozen().to(GPU), "near")
    gc.collect()
    monkeypatch.setattr(card, "capacity", card.used + room)
    return embed, expected


@pretend_only
def test_batches_are_sized_by_the_network_and_the_free_memory(card, monkeypatch):
    sizes = []
    for channels, room in ((32, 2**23), (32, 2**22), (64, 2**23)):
        embed, expected = embedder_with_room(card, monkeypatch, channels, room)
        assert error(embed(utterances(40)), expected) < 1e-4
        assert 0.2 * room < card.peak - (card.capacity - room) < 0.6 * room
        sizes.append(embed.batch_frames)
        monkeypatch.setattr(card, "capacity", 2**33)
        del embed
    assert sizes[1] == pytest.approx(sizes[0] / 2, rel=0.05)
    assert sizes[2] < 0.7 * sizes[0]


@pretend_only
def test_batches_are_halved_when_another_job_takes_the_memory(card, monkeypatch):
    embed, expected = embedder_with_room(card, monkeypatch, 32, 2**30)
    embed(utterances(2))
    card.capacity = card.used + 2**21
    assert error(embed(utterances(40)), expected) < 1e-4
    assert 400 < embed.batch_frames < 2500
    card.capacity = card.used + 2**10
    with pytest.raises(torch.OutOfMemoryError):  # not even one fits
        embed(utterances(40))


@pretend_only
@pytest.mark.parametrize(
    ("slip", "waits"),
    [
        (lambda x: x * float(x.max()), 1),
        (lambda x: x * x[x > 0].mean(), 1),
        (lambda x: x + torch.tensor([1.0], device=x.device), 1),
        (lambda x: x.cpu().to(x.device), 2),
        (lambda x: x + torch.ones(x.shape[-1]), None),
    ],
)
def test_the_pretend_gpu_notices_a_slip_in_a_network(tiny, slip, waits, card):
    task, experiment = task_on(GPU, tiny, "model.encoder=xvector")
    task.model.register_forward_pre_hook(lambda _, inputs: slip(inputs[0]))
    updater, batch = Updater(task, experiment.optimizer, "fp32", GPU), next(task.train_loader.batches())
    card.waits.clear()
    with nullcontext() if waits else pytest.raises(RuntimeError, match="is on the CPU"):
        updater.step([batch], 1e-3)
        assert len(card.waits) == 1 + waits
