"""Training in several processes, with real DDP and real Horovod."""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from subtools.system.ranks import Place, find_place
from tests.support import (
    arrays,
    lines,
    log_rows,
    missing,
    refusal,
    run_tool,
    save_arrays,
    sets,
    wait_until,
    write_lines,
)

# No batch norm, and a weight that no step uses.
BLUEPRINT = """
import torch
class Encoder(torch.nn.Module):
    output_dim = 8
    def __init__(self, dim):
        super().__init__()
        self.layer, self.spare = torch.nn.Linear(dim, 8), torch.nn.Linear(2, 2)
    def forward(self, x):
        return self.layer(x).tanh()
"""


@pytest.fixture(params=["ddp", pytest.param("horovod", marks=pytest.mark.cluster)])
def solution(request):
    if request.param == "horovod" and not importlib.util.find_spec("horovod"):
        missing("Horovod is not installed; see utils/install_horovod.sh")
    return request.param


def call(tiny, model, *options, egs=None):
    return ["train", "--config", tiny / "tiny.yaml", *map(str, options), egs or tiny / "egs", model]


def run(*command, fails=False):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert bool(done.returncode) == fails, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launcher(solution):
    torchrun = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}", "-m", "subtools"]
    return {
        "ddp": [sys.executable, "-W", "ignore", "-m", "torch.distributed.launch", *torchrun],
        "horovod": ["horovodrun", "-np", "2", "-H", "localhost:2", "--gloo", "subtools"],
    }[solution]


def test_two_ranks_give_the_weights_of_one_process_on_the_joined_batch(tiny, solution):
    write_lines("plain.py", [BLUEPRINT])
    changes = sets(
        "model={blueprint: plain.py, pooling: statistics, bn_stats: false, fc2_params: {bn: false}}",
        "optimizer={name: sgd, max_change: 2, weight_decay: 0.1}",
        "scheduler.name=constant",
        "train.accumulation=2",
        "loader.drop_last=false",
        "loader.random_offset=true",
        "augment.aug=specaugment",
        f"dev.data={tiny}/dev",
    )
    egs = shutil.copytree(tiny / "egs", "egs")
    write_lines("egs/train.egs.csv", lines("egs/train.egs.csv")[: 1 + 14 * 5 + 9])  # the ranks' last batches differ
    run_tool(*call(tiny, "one", *changes, *sets("loader.batch_size=14", "optimizer.learn_rate=0.02"), egs=egs))
    halves = [*changes, *sets("loader.batch_size=7", "optimizer.learn_rate=0.01")]
    said = run("subtools", *call(tiny, "own", *halves, "--nproc", 2, "--multi-gpu-solution", solution, egs=egs))
    assert said.count("epoch 2/2") == 1
    assert said.count("final.params") == 1
    run(*launcher(solution), *call(tiny, "launched", *halves, egs=egs))
    for model in ("own", "launched"):
        torch.testing.assert_close(
            torch.load(f"{model}/final.params"), torch.load("one/final.params"), atol=1e-5, rtol=1e-4
        )
        for row, alone in zip(log_rows(model), log_rows("one"), strict=True):
            assert {k: float(v or 0) for k, v in row.items()} == pytest.approx(
                {k: float(v or 0) for k, v in alone.items()}, abs=1e-3
            )


@pytest.mark.cluster
def test_a_dead_rank_ends_the_job_and_a_restart_changes_nothing(tiny, solution):
    changes = sets(
        "train.epochs=2",
        "loader.batch_size=4",
        "train.checkpoint_steps=3",
        "model.tail_dropout=0.2",
        "loss.curricular=true",
    )
    options = [*changes, "--gpu-id", "0,1", "--use-gpu", "false", "--multi-gpu-solution", solution]
    run("subtools", *call(tiny, "whole", *options))
    log = Path("model/log/train.csv")
    for rows, number in ((4, signal.SIGKILL), (12, signal.SIGTERM)):
        command = ["subtools", *call(tiny, "model", *options, *sets(f"loader.num_workers={int(rows == 4)}"))]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            wait_until(lambda rows=rows: log.exists() and len(lines(log)) > rows, process)
            ranks = subprocess.check_output(["pgrep", "-P", str(process.pid)], text=True).split()
            os.kill(int(ranks[1]), number)
            said = process.communicate(timeout=120)[1]
        assert process.returncode, said
        assert "the same command resumes" in said, said
        assert "Traceback" not in said, said
        left = ["ps", "-o", "stat=", "--sid", ",".join(ranks)]
        wait_until(
            lambda left=left: set(subprocess.run(left, capture_output=True, text=True).stdout.split()) <= {"Z", "Zs"}
        )
    assert process.returncode == 143
    assert torch.load("model/state/latest.pt")["position"] == len(log_rows("model"))
    assert "resuming at" in run("subtools", *call(tiny, "model", *options))
    torch.testing.assert_close(torch.load("model/final.params"), torch.load("whole/final.params"), atol=0, rtol=0)
    assert log_rows("model") == log_rows("whole")


def five_examples(tiny, nan=()):
    features = [x[:50] for x in arrays(tiny / "nosil/feats.scp").values()][:5]
    save_arrays("data/feats", {f"u{n}": x * (np.nan if n in nan else 1) for n, x in enumerate(features)})
    write_lines("data/utt2spk", [f"u{n} s{n % 2}" for n in range(5)])
    run_tool("make-egs", "--chunk-size", 50, "--valid-utts", 0, "data", "egs")
    return "egs"


def test_nan_on_one_rank_is_skipped_by_all_and_then_named(tiny, solution):
    options = [*sets("loader.shuffle=false", "train.epochs=9"), "--nproc", 2, "--multi-gpu-solution", solution]
    said = run("subtools", *call(tiny, "model", *options, egs=five_examples(tiny, nan=[1])), fails=True)  # on rank 1
    assert said.count("skipped step") == 2
    assert said.count("with the examples u1-0.") == 1
    assert all(value.isfinite().all() for value in torch.load("model/state/latest.pt")["model"].values())


def test_another_number_of_ranks_resumes_at_the_start_of_an_epoch(tiny):
    options = sets("train.epochs=500", "loader.batch_size=3", "scheduler.name=constant")
    log = Path("model/log/train.csv")
    with subprocess.Popen(["subtools", *call(tiny, "model", *options, "--nproc", 2)]) as process:
        wait_until(lambda: Path("model/1.params").exists() and lines(log)[-1].split(",")[1] in "234", process)
        process.terminate()
    state = torch.load("model/state/latest.pt")
    done, steps = state["position"] // state["steps_per_epoch"], state["steps_per_epoch"]
    said = run_tool(*call(tiny, "model", *options, *sets(f"train.epochs={done + 1}"))).err
    assert f"1 rank in place of 2: going on with the latest weights from the start of epoch {done + 1}" in said
    rows, alone = log_rows("model"), len(lines(tiny / "egs/train.egs.csv")[1:]) // 3
    assert [int(row["iter"]) for row in rows] == [*range(1, steps + 1)] * done + [*range(1, alone + 1)]
    assert [int(row["position"]) for row in rows] == list(range(1, len(rows) + 1))
    assert (float(rows[0]["lr"]), float(rows[-1]["lr"])) == (0.02, 0.01)


def test_a_file_that_only_one_rank_misses_is_named(tiny):
    shutil.copytree(tiny / "egs", "egs")
    rows = [row.split() for row in lines("egs/train.egs.csv")]
    rows[2][1] = "/gone.ark:5"
    write_lines("egs/train.egs.csv", map(" ".join, rows))
    said = run("subtools", *call(tiny, "model", *sets("loader.shuffle=false"), "--nproc", 2, egs="egs"), fails=True)
    assert said.count("/gone.ark") == 1
    assert f"on rank 1: cannot load the example {rows[2][0]}" in said


def test_places(monkeypatch):
    def place(*arguments, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            return find_place(Path("/exp/model"), *arguments)

    assert place(SLURM_PROCID=0, SLURM_NTASKS=4) == Place()  # a batch script is one process
    step = {
        "SLURM_STEP_NUM_TASKS": 4,
        "SLURM_STEP_NUM_NODES": 2,
        "SLURM_PROCID": 3,
        "SLURM_LOCALID": 1,
        "SLURM_JOB_ID": 7,
    }
    assert place(**step) == Place(3, 4, 1, 2, "srun", Path("/exp/.model.rendezvous.7.0.0"))
    assert place(**step, SLURM_PTY_PORT=1).size == 4  # inherited from an interactive shell
    monkeypatch.setattr(os, "isatty", lambda _: True)
    assert place(**step, SLURM_PTY_PORT=1) == Place()
    assert place(2, **step, RANK=6, WORLD_SIZE=8) == Place(6, 8, 2, 1, "torch")
    assert "--nproc must be" in refusal("train", "--local_rank=0", "--gpu-id", "0,1", "--nproc", 3, "egs", "model")


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_with_synchronised_batch_norm_equal_one(tiny, solution):
    changes = sets("optimizer={name: sgd, lr_scaling: none}", "train.epochs=1")
    run_tool(*call(tiny, "one", *changes, "--gpu-id", 0))
    run(
        "subtools",
        *call(tiny, "two", *changes, *sets("loader.batch_size=8"), "--gpu-id", "0,1", "--multi-gpu-solution", solution),
    )
    torch.testing.assert_close(torch.load("two/final.params"), torch.load("one/final.params"), atol=1e-2, rtol=1e-2)
    run_tool("extract", "--gpu-id", "0,1", "two", tiny / "test", "out")
    assert Path("out/xvector.2.scp").exists()
