"""What training does about GPUs, as far as a machine without one can show it."""

import copy
import json
import os
from pathlib import Path

import pytest
import torch
from torch import nn

from subtools.errors import SubtoolsError
from subtools.inference.workers import spread_over_gpus
from subtools.jobs.utterance_jobs import JobOptions
from subtools.nnet import devices
from subtools.nnet.tf32 import exact_float32, tf32_products
from subtools.training.distributed.ddp import DdpGroup
from subtools.training.group import lost_contact
from subtools.training.monitoring.data_stalls import DataWaits
from tests.support import missing, run_tool, write_lines


@pytest.mark.parametrize(
    ("driver", "too_old", "other_build"),
    [("550.54.15", True, True), ("470.82", True, False), ("580.65.06", False, False), ("No devices", False, False)],
)
def test_an_old_driver_is_named_with_the_way_out(monkeypatch, driver, too_old, other_build):
    write_lines("bin/nvidia-smi", ["#!/bin/sh", f"echo {driver}", f"echo {driver}"]).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    warnings = []
    monkeypatch.setattr(devices.log, "warning", lambda text, *values: warnings.append(text % values))
    assert devices.choose_device(False).type == devices.choose_device().type == "cpu"
    assert len(warnings) == too_old
    with pytest.raises(SubtoolsError, match="--use-gpu false") as caught:
        devices.choose_device(True)
    for said in (*warnings, str(caught.value), json.loads(run_tool("doctor", "--json").out)["devices"]["cuda"]):
        assert (f"driver 580 or later, and the driver here is {driver}" in said) == too_old
        assert ("+cu126 --index-url https://download.pytorch.org/whl/cu126" in said) == other_build


def test_the_last_error_of_nccl_is_kept():
    error = RuntimeError(
        "NCCL error in: NCCLUtils.cpp:77, unhandled system error (run with NCCL_DEBUG=INFO for details), NCCL version "
        "2.27.5\nncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error. \n"
        "Last error:\nError while creating shared memory segment /dev/shm/nccl-x (size 9637888)\nException raised from"
    )
    said = str(lost_contact(error))
    assert "Last error: Error while creating shared memory segment /dev/shm/nccl-x (size 9637888))" in said
    assert "unhandled system error" in said
    assert "\n" not in said


@pytest.mark.parametrize("solution", ["ddp", pytest.param("horovod", marks=pytest.mark.cluster)])
def test_synchronised_norms_keep_their_hooks_modes_and_frozen_weights(solution):
    group = DdpGroup()
    if solution == "horovod":
        try:
            from subtools.training.distributed.hvd import HorovodGroup
        except SubtoolsError:
            missing("Horovod is not installed; see utils/install_horovod.sh")
        group = HorovodGroup()

    class Halved(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x) / 2

    hooked, frozen = nn.BatchNorm1d(3, momentum=0.5), nn.BatchNorm1d(3, eps=0.1).requires_grad_(False).eval()
    hooked.register_forward_hook(lambda norm, _, output: output + 7 if norm.training else output - 1)
    frozen.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    model = nn.Sequential(hooked, nn.Sequential(frozen), Halved(3))
    plain, x = copy.deepcopy(model), torch.randn(5, 3)
    group.synchronize_norms(model)
    assert [type(norm).__name__ for norm in (model[0], model[1][0], model[2])] == ["SyncBatchNorm"] * 2 + ["Halved"]
    assert [part.training for part in model.modules()] == [part.training for part in plain.modules()]
    assert [weight.requires_grad for weight in model.parameters()] == [True, True, False, False, True, True]
    assert model[0]._forward_hooks
    assert model[1][0]._forward_pre_hooks
    assert model[0].weight is hooked.weight
    if solution == "ddp":  # Horovod's norm runs only on a GPU
        torch.testing.assert_close(model[:2](x), plain[:2](x))
        torch.testing.assert_close((model.eval()(x), model.state_dict()), (plain.eval()(x), plain.state_dict()))


def test_the_switches_of_tf32_are_set_and_put_back(monkeypatch):
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    with tf32_products():
        with exact_float32():
            assert matmul.fp32_precision == cudnn.conv.fp32_precision == cudnn.rnn.fp32_precision == "ieee"
        assert matmul.allow_tf32
        assert matmul.fp32_precision == "tf32"
    assert cudnn.allow_tf32
    assert not matmul.allow_tf32
    monkeypatch.setattr(cudnn.rnn, "fp32_precision", "ieee")  # as a program that uses a model may have done
    with exact_float32():
        assert cudnn.conv.fp32_precision == "ieee"
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("tf32", "ieee")


@pytest.mark.parametrize(("visible", "at_once"), [("0", 1), ("", JobOptions().at_once), ("-1", JobOptions().at_once)])
def test_jobs_take_turns_only_for_a_gpu_that_they_can_see(monkeypatch, visible, at_once):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "exists", lambda path: path == "/dev/nvidiactl")
        jobs, _ = spread_over_gpus(JobOptions(nj=4), None, ())
    assert jobs.at_once == at_once


@pytest.mark.parametrize(
    ("cmd", "ids", "count"),
    [
        ("local --max-jobs-run 8", (), 1),
        ("local", (2, 3), 2),
        ("utils/run.pl --gpu 1", (), 1),
        ("my_runner", (0, 1, 2), 3),
        ("slurm --gpu 1", (), 8),
        ("queue.pl --gpu 1", (), 8),
    ],
)
def test_only_a_queue_gets_more_jobs_than_gpus(monkeypatch, cmd, ids, count):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "exists", lambda path: path == "/dev/nvidiactl")
        assert spread_over_gpus(JobOptions(8, cmd), None, ids)[0].nj == count


def test_a_run_that_mostly_waits_for_data_says_so_once(caplog):
    fed, starved = DataWaits(), DataWaits()
    for step in range(300):
        fed.note(100 if step == 0 else 0.1, 100 if step == 0 else 1)  # its workers were slow to start
    assert not caplog.text
    for _ in range(300):
        starved.note(0.8, 1)
    assert caplog.text.count("80% of") == 1
    assert "loader.num_workers" in caplog.text
