from pathlib import Path

import pytest
import torch

from tests.support import lines, log_rows, sets, wait_until


@pytest.mark.cluster
def test_two_machines_train_notice_a_loss_and_resume(two_hosts, tiny):
    first, second = two_hosts

    def start(epochs):
        options = (
            "--config",
            tiny / "tiny.yaml",
            *sets(f"train.epochs={epochs}", "train.checkpoint_steps=2", "scheduler.name=constant"),
        )
        meeting = ("torchrun", "--nnodes=2", "--master-addr=10.98.0.1", "--master-port=29500", "--nproc-per-node=1")
        return [
            host.start(
                "env",
                "SUBTOOLS_PEER_TIMEOUT=8",
                *meeting,
                f"--node-rank={rank}",
                "-m",
                "subtools",
                "train",
                *options,
                tiny / "egs",
                f"model{rank}",
            )
            for rank, host in enumerate(two_hosts)
        ]

    log, nodes = Path("model0/log/train.csv"), start(10000)
    wait_until(lambda: log.exists() and len(lines(log)) > 6, nodes[0])
    second.run("ip", "link", "set", "wire", "down")  # as with a power cut, no connection is closed
    second.kill_all()
    said = [node.communicate(timeout=120)[1] for node in nodes]
    assert nodes[0].returncode
    assert "no word from rank 1" in said[0]
    wait_until(lambda: not first.pids())

    second.run("ip", "link", "set", "wire", "up")
    state = torch.load("model0/state/latest.pt")
    nodes = start(epochs := state["position"] // state["steps_per_epoch"] + 2)
    said = [node.communicate(timeout=300)[1] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], said
    assert "resuming at epoch" in said[0], said
    assert [int(row["position"]) for row in log_rows("model0")] == list(range(1, epochs * state["steps_per_epoch"] + 1))
    assert Path("model0/final.params").exists()
    assert not Path("model1").exists()
