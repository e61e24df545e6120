"""Job arrays through real Slurm and real Grid Engine."""

import json
import os
import signal
from pathlib import Path

import pytest
import torch

from tests.cluster.daemons import ARRAY_LIMIT
from tests.support import ROOT, arrays, lines, run_tool, sets, wait_until, write_lines

pytestmark = pytest.mark.cluster
CANCEL = {"slurm": ("scancel", "--user=root"), "sge": ("qdel", "-u", "root")}
LISTING = {"slurm": ("squeue", "--noheader"), "sge": ("qstat",)}


@pytest.fixture(params=["slurm", "sge"])
def queue(request):
    cluster = request.getfixturevalue(request.param)
    cluster.engine, cluster.submit = request.param, ("subtools", "submit", request.param, "--max-lag", 2)
    cluster.jobs = lambda: cluster.run(*LISTING[request.param]).stdout.strip()
    yield cluster
    wait_until(lambda: not cluster.jobs())


def test_a_large_array_is_split_and_a_rerun_does_only_what_failed(queue, monkeypatch):
    Path(folder := "my work, 100%j: $HOME").mkdir()
    monkeypatch.chdir(folder)
    count = ARRAY_LIMIT + 2
    command = [
        ">>",
        "ran;",
        "echo",
        "trouble",
        "JOB;",
        "test",
        "JOB",
        "!=",
        "7",
        "-o",
        "-e",
        "mended",
        "||",
        "exit",
        "99",
    ]
    call = (*queue.submit, f"JOB=3:{count + 2}", "new/a.JOB.log", "echo", "JOB", *command)
    error = queue.run(*call, fails=True).stderr
    assert f"1 of {count} jobs failed" in error
    assert "new/a.7.log" in error
    assert "trouble 7" in error
    assert "code 99" in error
    assert error.count("; the first log is") == 2
    Path("mended").touch()
    assert f"{count - 1} of {count} tasks had finished" in queue.run(*call).stderr
    assert sorted(map(int, lines("ran"))) == sorted([*range(3, count + 3), 7])
    assert sorted(os.listdir("new")) == [f"a.{number}.log" for number in range(3, count + 3)]
    log = lines("new/a.8.log")
    assert log[0].startswith("# echo 8 >> ran;")
    assert log[1].startswith("# Started on ")
    assert "(code 0)" in log[-1]


def test_only_so_many_tasks_run_at_once(queue):
    alone = ("mkdir", "busy", "&&", "sleep", 1, "&&", "rmdir", "busy")
    queue.run(*queue.submit, "--max-jobs-run", 1, "JOB=1:2", "JOB.log", *alone)
    assert "(code 0)" in lines("2.log")[-1]


@pytest.mark.parametrize("started", [True, False])
def test_a_cancelled_task_is_noticed(queue, started):
    write_lines("held.conf", ["command " + {"slurm": "sbatch --hold", "sge": "qsub -h"}[queue.engine]])
    with queue.start(*queue.submit, *() if started else ("--config", "held.conf"), "a.log", "sleep", 600) as submitter:
        wait_until(Path("a.log").exists if started else queue.jobs, submitter)
        queue.run(*CANCEL[queue.engine])
        error = submitter.communicate(timeout=120)[1]
    assert submitter.returncode == 1
    assert "was cancelled" in error
    assert "a.log" in error


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ending_the_submitter_cancels_its_jobs(queue, number):
    with queue.start(*queue.submit, "JOB=1:2", "JOB.log", "sleep", 600) as submitter:
        wait_until(Path("1.log").exists, submitter)
        assert queue.jobs()
        submitter.send_signal(number)
    wait_until(lambda: not queue.jobs())


def test_a_task_that_is_out_of_time_is_noticed(sge):
    error = sge.run("subtools", "submit", "sge", "--time", 1, "--max-lag", 1, "a.log", "sleep", 600, fails=True).stderr
    assert "reached a limit of time" in error


def test_slurm_gets_the_resources_and_says_why_it_ended_a_task(slurm):
    facts = "$SLURM_CPUS_PER_TASK $OMP_NUM_THREADS $SLURM_MEM_PER_NODE $SLURM_JOB_NUM_NODES $(squeue -h -o %l)"
    options = ("--num-threads=2", "--mem", "1G", "--nodes", 2, "--time", "1:30:00")
    with slurm.start(
        "env",
        "-u",
        "OMP_NUM_THREADS",
        "subtools",
        "submit",
        "slurm",
        *options,
        "a.log",
        "echo",
        facts,
        ">",
        "got;",
        "sleep",
        600,
    ) as submitter:
        wait_until(lambda: Path("got").exists() and lines("got"), submitter)
        assert lines("got") == ["2 2 1024 2 1:30:00"]
        job = slurm.run("squeue", "--noheader", "--format=%i").stdout.strip()
        slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=0:1")
        slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit-=1")
        assert "reached its time limit" in submitter.communicate(timeout=120)[1]
    error = slurm.run("subtools", "submit", "slurm", "-p", "nowhere", "b.log", "true", fails=True).stderr
    assert "invalid partition" in error


def test_the_quickstart_through_slurm_with_training_on_two_nodes(slurm):
    run_tool("new-recipe", "mine")
    write_lines(
        "mine/cmd.sh",
        ['cpu_cmd="slurm --mem 1G"', 'extract_cmd="subtools submit slurm"', 'train_cmd="slurm --nodes 2"'],
    )
    slurm.env["MASTER_ADDR"] = "127.0.0.1"  # the machine's name does not resolve in the namespace
    slurm.env["GLOO_SOCKET_IFNAME"] = "lo"
    done = slurm.run(
        "bash", "mine/run.sh", "--config", ROOT / "tests/tiny.yaml", "--nj", 2, *sets("synthetic.dev_speakers=0")
    )
    assert f"EER {json.loads(Path('mine/exp/results.json').read_text())['eer']:.2f}%" in done.stdout
    slurm.run("subtools", "train", "--config", ROOT / "tests/tiny.yaml", "--nproc", 2, "mine/exp/egs", "here")
    torch.testing.assert_close(torch.load("mine/exp/model/final.params"), torch.load("here/final.params"))
    assert "in 2 processes with DDP" in Path("mine/exp/model.train.log").read_text()
    assert done.stderr.count("; the first log is") == 5  # features and x-vectors of two sets, and training
    run_tool("extract", "--nj", 1, "mine/exp/model", "mine/data/test", "alone")
    queued, alone = arrays("mine/exp/model/near_epoch_2/test/xvector.scp"), arrays("alone/xvector.scp")
    assert list(queued) == list(alone)
    assert all((queued[key] == alone[key]).all() for key in alone)


def test_features_through_grid_engine(sge, tiny):
    run_tool("subset-data", tiny / "test", "data")
    sge.run("subtools", "make-features", "--config", tiny / "tiny.yaml", "--nj", 3, "--cmd", "sge -q all.q", "data")
    queued, alone = arrays("data/feats.scp"), arrays(tiny / "test/feats.scp")
    assert list(queued) == list(alone)
    assert all((queued[key] == alone[key]).all() for key in alone)
    assert len(list(Path("data/log").glob("make-features.*.log"))) == 3


def test_a_pre_empted_restart_resumes(slurm, tiny):
    changes = sets("train.epochs=12", "loader.batch_size=2")
    command = ("subtools", "train", "--config", tiny / "tiny.yaml", *changes, "--force-clear", "true", "--cmd", "slurm")
    log = Path("model/log/train.csv")
    with slurm.start(*command, tiny / "egs", "model") as submitter:
        wait_until(lambda: log.exists() and len(lines(log)) > 3, submitter)
        slurm.run("scontrol", "requeue", slurm.run("squeue", "--noheader", "--format=%i").stdout.strip())
        assert submitter.wait(300) == 0
    said = Path("model.train.log").read_text()
    assert "stopped after step" in said
    assert "resuming at epoch" in said
    assert Path("model/final.params").exists()
    assert not Path("model.old.1").exists()
