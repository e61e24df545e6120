"""What a --cmd asks of a scheduler, with scripts of our own in the place of its programs."""

import os
from pathlib import Path

import pytest

from subtools.jobs.launching import requested_gpus
from tests.support import lines, refusal, run_tool, write_lines


@pytest.fixture
def program(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    return lambda name, *body: write_lines(f"bin/{name}", ["#!/bin/bash", *body]).chmod(0o755)


@pytest.mark.parametrize(
    ("cmd", "count"),
    [
        ("slurm --gpu 4 --mem 4G", 4),
        ("subtools submit sge --gpu=2", 2),
        ("utils/slurm.pl --mem 4G --gpu 4", 4),
        ("retry.pl queue.pl -q g.q --gpu 1", 1),
        ("slurm.pl --config gpu.conf", 2),
        ("slurm --config gpu.conf", 2),
        ("slurm --config gpu.conf --gpu 0", 0),
        ("slurm", 0),
        ("queue.pl --mem 4G", 0),
        ("local --gpu 1", 0),
        ("utils/run.pl --gpu 1", 0),
    ],
)
def test_the_gpus_that_a_command_reserves(cmd, count):
    write_lines("gpu.conf", ["command sbatch", "default gpu=2", "option gpu=* --gres=gpu:$0"])
    assert requested_gpus(cmd) == count


def test_training_through_kaldis_runner_takes_all_its_gpus(tiny, program):
    program("slurm.pl", "eval \"printf '%s\\n' ${*:4}\" > asked")
    train = ["train", "--config", tiny / "tiny.yaml", "--cmd", "slurm.pl --gpu 4", tiny / "egs", "model"]
    run_tool(*train)
    assert lines("asked")[-2:] == ["--use-gpu=true", "--nproc=4"]
    run_tool(*train, "--nproc=2", "--use-gpu=false")
    assert not {"--use-gpu=true", "--nproc=4"} & set(lines("asked"))


def test_a_job_with_a_gpu_that_it_cannot_use_does_not_train(tiny, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "GPU" in refusal("train", "--config", tiny / "tiny.yaml", tiny / "egs", "model")
    assert not Path("model/final.params").exists()


@pytest.mark.parametrize(
    ("options", "in_conf", "clusters"),
    [
        (["-M", "far"], "", "far"),
        (["-Mfar"], "-M near", "far"),
        (["--clusters", "near,far"], "", "near,far"),
        ([], "--clusters=far", "far"),
    ],
)
def test_slurms_cluster_reaches_all_its_commands(program, options, in_conf, clusters):
    write_lines("conf/slurm.conf", [f"command sbatch {in_conf}"])
    program("sbatch", "echo Submitted batch job 12 on cluster far")
    program("squeue", 'echo "$*" >> squeue', "printf 'CLUSTER: far\\n1 TIMEOUT None\\n2 TIMEOUT None\\n'")
    for name in ("scancel", "scontrol"):
        program(name, f'echo "$*" >> {name}')
    assert "time limit" in refusal("submit", "slurm", *options, "JOB=1:2", "JOB.log", "true")
    assert lines("squeue")[0].startswith("-M far ")
    assert "--jobs=12 " in lines("squeue")[0]
    assert lines("scancel")[0].startswith(f"-M {clusters} ")
    assert lines("scontrol") == [f"-M {name} show config" for name in clusters.split(",")]


def test_the_script_that_a_scheduler_gets_runs_each_task(program):
    run = "for n in 1 2; do SLURM_ARRAY_TASK_ID=$n bash script; done"
    program("sbatch", "cat > script", run, "echo '12;far'")
    for name in ("scontrol", "squeue", "scancel"):
        program(name)
    run_tool("submit", "slurm", "JOB=3:4", "my log/JOB.log", "echo", "it's task JOB")
    assert "it's task 3" in lines("my log/3.log")
    assert "it's task 4" in lines("my log/4.log")
