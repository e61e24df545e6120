"""Mixup, and a loss from a blueprint."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from subtools.egs.loader import Batch
from subtools.training.task import Progress
from tests.support import ROOT, arrays, lines, log_rows, run_tool, sets, write_lines
from tests.tasks.speaker.training.test_training import task_of, train

# A column for each class, a layer that belongs to none, a buffer, and a weight that no step uses.
COLUMNS = """
import pathlib, torch
pathlib.Path("code-ran").touch()

class Loss(torch.nn.Module):
    def __init__(self, dim, classes):
        super().__init__()
        self.columns = torch.nn.Parameter(torch.randn(dim, classes))
        self.narrow, self.spare = torch.nn.Linear(dim, 8), torch.nn.Linear(2, 2)
        self.norm = torch.nn.BatchNorm1d(dim)

    def forward(self, x, labels):
        logits = self.norm(x) @ self.columns
        return torch.nn.functional.cross_entropy(logits, labels) + self.narrow(x).square().mean(), logits
"""
BARE = """import torch
class Loss(torch.nn.Module):
    def __init__(self, dim, classes):
        super().__init__()
    def forward(self, x, labels):
        return {}
"""
STILL = ("optimizer.learn_rate=1e-12", "scheduler.name=constant", "train.epochs=1")


@pytest.fixture
def columns():
    write_lines("columns.py", [COLUMNS])
    return "loss.blueprint=columns.py"


@pytest.fixture
def focal():
    """The manual's example, and its settings."""
    page = (ROOT / "docs/networks.md").read_text().partition("## Your own loss")[2]
    write_lines("focal.py", [re.search(r"```python\n(.*?)```", page, re.S)[1]])
    return re.findall(r"--set (\S+)", re.search(r"```bash\n(.*?)```", page, re.S)[1])


def blend(task, labels):
    """The loss and metrics of a batch whose example i is 1 in feature i, and the matrix that mixed it."""
    seen, features = [], torch.eye(len(labels), 24)[:, None].repeat(1, 20, 1)
    with task.model.register_forward_hook(lambda _, given, out: seen.append((given[0], out))):
        loss, metrics = task.loss(Batch([], {"features": features, "labels": labels}))
    return loss, metrics["acc"], seen[0][0][:, 0, : len(labels)], seen[0][1]


def test_mixup_weighs_each_speakers_loss_and_accuracy_by_its_share_of_the_input(tiny):
    task, _ = task_of(tiny, "augment.mixup=true", "step_params.m=false")
    labels = torch.arange(24) % 8
    loss, accuracy, mixing, embeddings = blend(task, labels)
    torch.testing.assert_close(mixing.sum(0), torch.ones(24))
    torch.testing.assert_close(mixing.sum(1), torch.ones(24))
    assert 0.01 < mixing.diag().min() < 0.99
    cosines = torch.cosine_similarity(embeddings[:, None], task.classifier.weight[None, :, :, 0], dim=2)
    as_class = torch.stack([-(30 * (cosines - 0.2 * torch.eye(8)[k])).log_softmax(1)[:, k] for k in range(8)], 1)
    shares = mixing @ torch.eye(8)[labels]
    torch.testing.assert_close(loss, (shares * as_class).sum(1).mean())
    torch.testing.assert_close(accuracy, 100 * shares[range(24), cosines.argmax(1)].mean())
    assert accuracy > 0


def test_the_share_follows_the_beta_distribution(tiny):
    task, _ = task_of(tiny, "augment={mixup: true, mixup_alpha: 0.3}", "model={encoder: xvector, channels: 4}")
    shares = [blend(task, torch.arange(8))[2].diag().min().item() for _ in range(150)]
    assert stats.kstest(shares, stats.beta(0.3, 0.3).cdf).pvalue > 0.01
    assert stats.kstest(shares, stats.beta(1, 1).cdf).pvalue < 0.01


@pytest.mark.parametrize("frozen", [False, True])
def test_training_is_mixed_and_validation_is_not(tiny, frozen):
    task, _ = task_of(tiny, "augment.mixup=true", f"transfer={{exist_model: any, freeze_encoder: {frozen}}}")
    task.start_step(Progress(0, 0, 1, 1))
    assert not torch.equal(blend(task, torch.arange(8))[2], torch.eye(8))
    task.model.eval()
    assert torch.equal(blend(task, torch.arange(8))[2], torch.eye(8))


def test_the_manuals_loss_learns(tiny, focal):
    train(tiny, "model", *focal, "train.epochs=4")
    rows = log_rows("model")
    assert float(rows[-1]["train_acc"]) > 60
    assert float(rows[-1]["train_loss"]) < 0.3 * float(rows[0]["train_loss"])


@pytest.mark.parametrize("training", [True, False])
def test_without_its_focus_the_manuals_loss_is_the_built_in_one(tiny, focal, training):
    found = []
    for changes in ([], [*focal, "loss.blueprint_params.gamma=0"]):
        task, _ = task_of(tiny, *changes, "augment.mixup=true", "step_params.m_epochs=[0, 2]")
        task.start_step(Progress(1, 0, 5, 2))
        task.model.train(training)
        found.append((task.loss(next(task.train_loader.batches())), task.ramps(5)))
    torch.testing.assert_close(found[0][0], found[1][0])
    assert found[1][1] == {"the margin grows": (0, 2)}


@pytest.mark.slow
def test_a_run_resumes_exactly_with_the_same_code_and_its_model_needs_none(tiny, columns, monkeypatch):
    changes = (columns, "augment.mixup=true", "scheduler.name=constant")
    train(tiny, "whole", *changes)
    train(tiny, "model", *changes, "train.epochs=1")
    write_lines("columns.py", [COLUMNS.replace("square", "abs")])
    assert "the content of loss.blueprint" in train(tiny, "model", *changes, fails=True).err
    assert "loss.blueprint (True then" in train(tiny, "model", *changes[1:], fails=True).err
    Path("columns.py").unlink()
    train(tiny, "model", *changes, "loss.blueprint=model/config/loss_blueprint.py")
    torch.testing.assert_close(torch.load("model/final.params"), torch.load("whole/final.params"), rtol=0, atol=0)

    Path("code-ran").unlink()
    Path("model/config/loss_blueprint.py").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("someone-else").absolute()))
    run_tool("extract", "--nj", 1, "model", tiny / "test", "vectors")
    assert len(arrays("vectors/xvector.scp")) == 16
    train(tiny, "tuned", "transfer.exist_model=whole", "train.epochs=1")
    assert not Path("code-ran").exists()


def test_a_kept_head_follows_the_speakers_in_a_blueprints_own_layout(tiny, columns):
    train(tiny, "old", columns, "train.epochs=1")
    names = [line.split()[0] for line in lines("old/config/classes")]
    write_lines("old/config/classes", [f"{name} {at}" for at, name in enumerate([*names[1:], "another"])])
    said = train(tiny, "new", columns, "transfer={exist_model: old, head: keep}", *STILL).err
    assert "7 of 8 classes" in said
    old, new = torch.load("old/final.params"), torch.load("new/final.params")
    torch.testing.assert_close(new["loss.own.columns"][:, 1:], old["loss.own.columns"][:, :-1])
    torch.testing.assert_close(new["loss.own.narrow.weight"], old["loss.own.narrow.weight"])  # 8 rows, but no classes
    assert "no class weights" in train(tiny, "other", "transfer={exist_model: old, head: keep}", fails=True).err


@pytest.mark.slow
def test_a_blueprints_head_starts_at_the_means_as_the_built_in_one_does(tiny, model, columns):
    changes = (f"transfer={{exist_model: {model}, head: means}}", "model.fc1=true", *STILL)
    train(tiny, "built-in", *changes)
    train(tiny, "own", *changes, columns)
    rows, own = torch.load("built-in/final.params")["loss.weight"], torch.load("own/final.params")["loss.own.columns"]
    np.testing.assert_allclose(own.T, rows[:, :, 0], atol=0.02)


@pytest.mark.parametrize(
    ("code", "change", "message"),
    [
        ("import torch\nimport absent", "seed=1", "bad.py:2: ModuleNotFoundError"),
        ("\nclass Loss(:", "seed=1", "bad.py, line 2"),
        ("class Encoder: pass", "seed=1", "has no attribute 'Loss'"),
        ("Loss = max", "seed=1", "int is no torch.nn.Module"),
        (BARE.format("x"), "loss.blueprint_params.gama=2", "unexpected keyword argument 'gama'"),
        (BARE.format("x @ x"), "seed=1", "bad.py:6: RuntimeError"),
        (BARE.format("x.sum()"), "seed=1", "forward returned a tensor []. A blueprint defines Loss("),
        (BARE.format("x.sum(1), x[:, :8]"), "seed=1", "returned a tensor [16] and a tensor [16, 8]"),
        (BARE.format("x.sum(), x"), "seed=1", "returned a tensor [] and a tensor [16, 12]"),
        (BARE.format("x.sum().detach(), x[:, :8]"), "seed=1", "has no gradient"),
        (BARE.format("x"), "transfer={exist_model: MODEL, freeze_encoder: true}", "nothing to train"),
        (BARE.format("x"), "transfer={exist_model: MODEL, head: means}", "use `head: new`"),
        ("", "loss={blueprint: null, blueprint_params: {gamma: 2}}", "needs `blueprint: FILE`"),
        ("", "loss.blueprint=typo.py", "typo.py"),
    ],
)
def test_a_mistake_is_named(tiny, model, code, change, message):
    write_lines("bad.py", [code])
    changes = ("loss.blueprint=bad.py", "model.fc1=true", change.replace("MODEL", str(model)))
    assert message in train(tiny, "new", *changes, fails=True).err


@pytest.mark.slow
def test_two_ranks_mix_and_resume_exactly_with_a_blueprint(tiny, columns):
    options = ["--config", tiny / "tiny.yaml", "--nproc=2", *sets(columns, "augment.mixup=true", "loader.batch_size=8")]
    command = ["subtools", "train", *options, tiny / "egs", "model"]
    subprocess.run(command, check=True)
    whole = torch.load(shutil.copy("model/final.params", "whole.params"))
    subprocess.run([*command, "--train-stage=1"], check=True)
    torch.testing.assert_close(torch.load("model/final.params"), whole, rtol=0, atol=0)
    assert not torch.equal(whole["loss.own.columns"], torch.load("model/1.params")["loss.own.columns"])
