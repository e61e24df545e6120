"""Choosing a GPU, as far as a machine without one can show it."""

import json
import os
from pathlib import Path

import pytest
import torch

from subtools.errors import SubtoolsError
from subtools.inference.workers import gpu_for_job, spread_over_gpus
from subtools.jobs.utterance_jobs import JobOptions
from subtools.nnet import devices
from subtools.nnet.devices import freest
from subtools.nnet.tf32 import exact_float32, tf32_products
from subtools.system.ranks import Place
from tests.support import run_tool, write_lines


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


def test_the_freest_gpu_is_found_by_uuid():
    assert freest(["bb", "cc"], "GPU-aa, 80000\nGPU-cc, 500\nGPU-bb, 20\n") == 1
    assert freest(["bb", "cc"], "") == 0


def test_ranks_and_jobs_get_their_own_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(devices, "choose_device", lambda use_gpu, gpu_id=None: gpu_id)
    places = [Place(rank + 2, 4, rank, 2) for rank in (0, 1)]
    assert [devices.device_of(place, None, ()) for place in places] == [0, 1]
    assert [devices.device_of(place, None, (3, 1)) for place in places] == [3, 1]
    with pytest.raises(SubtoolsError, match="more processes than the 4 GPUs"):
        devices.device_of(Place(4, 5, 4, 5), None, ())
    assert [gpu_for_job((3, 1), job) for job in (1, 2, 3)] == [3, 1, 3]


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
