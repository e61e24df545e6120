import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from subtools.egs.table import EgsDir
from subtools.nnet.encoders import ENCODERS
from subtools.tasks.speaker.experiment import load_experiment
from subtools.tasks.speaker.training.task import SpeakerTask
from subtools.training.monitoring.curves import read_columns
from subtools.training.task import Progress
from subtools.training.updates import Updater
from tests.support import arrays, lines, refusal, run_tool, sets, table, write_lines

CPU = torch.device("cpu")
# The deeper ResNets are resnet152 with more of the same blocks.
UNTRAINED_HERE = ("blueprint", "xvector-transformers", "resnet221", "resnet293")


def task_of(tiny, *changes):
    torch.manual_seed(0)
    experiment = load_experiment(tiny / "tiny.yaml", changes)
    return SpeakerTask(EgsDir(tiny / "egs"), experiment, CPU), experiment


def train(tiny, model, *changes, egs=None, fails=False):
    return run_tool("train", "--config", tiny / "tiny.yaml", *sets(*changes), egs or tiny / "egs", model, fails=fails)


ENCODER_CHANGES = [f"model.encoder={name}" for name in ENCODERS if name not in UNTRAINED_HERE]


@pytest.mark.parametrize("change", [*ENCODER_CHANGES, "train.precision=bf16", "train.precision=fp16"])
def test_every_encoder_and_precision_learns(tiny, change):
    """Sixteen chunks of eight speakers are told apart after a few steps, from chance."""
    task, experiment = task_of(
        tiny,
        *["model.channels=4"] * ("resnet" in change or "repvgg" in change),
        "step_params.m=false",
        "loss.s=10",
        change,
    )
    updater = Updater(task, experiment.optimizer, experiment.train.precision, CPU)
    batch, accuracies = next(task.train_loader.batches()), []
    while len(accuracies) < 80 and accuracies[-1:] != [100]:
        accuracies.append(updater.step([batch], 0.003)["acc"])
    assert accuracies[0] < 50
    assert accuracies[-1] == 100


def test_training_keeps_the_factored_tdnn_semi_orthogonal_and_resumes_exactly(tiny):
    def trained(model, epochs, *changes):
        usual = "model.encoder=factored-tdnn", "scheduler.name=constant", "optimizer.learn_rate=0.003"
        train(tiny, model, *usual, f"train.epochs={epochs}", *changes)
        return torch.load(f"{model}/final.params")

    def spread(tensors):
        """Of a factor's singular values, which the constraint makes equal."""
        values = torch.linalg.svdvals(tensors["layer04.factor.weight"].flatten(1))
        return values.max() / values.min() - 1

    whole = trained("whole", 3)
    assert spread(whole) < spread(trained("free", 3, "model.encoder_params.semi_orth=false")) / 3
    trained("resumed", 1)
    torch.testing.assert_close(trained("resumed", 3), whole, rtol=0, atol=0)


def test_the_launchers_margin_annealing(tiny):
    task, _ = task_of(tiny)
    for position, strength in ((0, 0.001), (30_000, 0.506), (100_000, 0.994)):
        task.start_step(Progress(*divmod(position, 7000), 7000, 20))
        assert task.classifier.strength == pytest.approx(strength, abs=5e-4)


def test_the_other_schedules(tiny):
    changes = ("step_params={m_epochs: [1, 3], s: true, s_list: [0, 1], t: true, p: true}", "scheduler.name=warmR")
    task, _ = task_of(tiny, *changes, "scheduler.warmR={T_max: 1, T_mult: 2}")
    seen = []
    for epoch, iteration in ((0, 0), (0, 2), (1, 0), (2, 0), (2, 2), (3, 0)):
        task.start_step(Progress(epoch, iteration, 3, 7))
        seen.append((task.classifier.strength, task.classifier.scale, task.classifier.temperature, task._input_dropout))
    expected = [(0, 30, 0.5, 0.5), (0, 30, 1.2, 0.1), (0, 12, 0.5, 0.5), (0.5, 12, 0.92, 0.26), (5 / 6, 12, 1.2, 0.1)]
    np.testing.assert_allclose(seen, [*expected, (1, 12, 0.5, 0.5)])


def test_the_log_validates_on_every_example_and_has_the_dev_eer(tiny):
    changes = (
        "loader.batch_size=3",
        "train.report_times_every_epoch=2",
        "train.tensorboard=true",
        f"dev.data={tiny}/dev",
    )
    assert "waiting for data" in train(tiny, "model", *changes).err
    assert lines("model/log/train.csv")[0].startswith(
        "epoch,iter,position,lr,train_loss,valid_loss,train_acc,valid_acc,"
    )
    log = read_columns(Path("model/log/train.csv"))
    steps = int(log["iter"].max())
    assert set(log["iter"][np.isfinite(log["valid_loss"])]) == {1, 1 + steps // 2, steps}
    task, _ = task_of(tiny, "loader.batch_size=1000")
    task.model.load_state_dict(torch.load("model/final.params"))
    task.model.eval()
    (everything,) = task.valid_loader.batches()
    assert len(everything.keys) == 8
    assert log["valid_loss"][-1] == pytest.approx(task.loss(everything)[0].item(), abs=1e-4)
    run_tool("extract", "--nj", 1, "model", tiny / "dev", "dev")
    run_tool("train-backend", "dev", tiny / "dev/utt2spk", "backend")
    run_tool("score", "--backend", "backend", tiny / "dev/trials", "dev", "dev", "scores")
    eer = float(run_tool("metrics", tiny / "dev/trials", "scores").out.splitlines()[1].split()[2])
    assert log["dev_eer"][-1] == pytest.approx(eer, abs=0.01)
    board = EventAccumulator("model/log/tensorboard").Reload()
    np.testing.assert_allclose([event.value for event in board.Scalars("train_loss")], log["train_loss"], atol=1e-5)
    assert Path("model/log/train.png").read_bytes().startswith(b"\x89PNG")


def test_averaging(tiny):
    train(tiny, "model", "train.epochs=3", "train.average_last=2")
    run_tool("average-checkpoints", "--epochs", "2,3", "model")
    second, third, final, by_tool = (torch.load(f"model/{name}.params") for name in (2, 3, "final", "average"))
    torch.testing.assert_close(final, by_tool)
    for name in ("conv.weight", "bn_conv.running_var"):
        torch.testing.assert_close(final[name], (second[name] + third[name]) / 2)
    assert "has only 3 epochs" in refusal("average-checkpoints", "--last", 4, "model")


def test_the_lr_finder(tiny):
    arguments = [
        "--config",
        tiny / "tiny.yaml",
        "--run-lr-finder",
        *sets("lr_finder.num_iters=150", "optimizer.name=sgd"),
    ]
    suggested = float(run_tool("train", *arguments, tiny / "egs", "model").out.split()[2])
    with open("model/log/lr_finder.csv") as stream:
        header, *rows = csv.reader(stream)
    values = np.array(rows, float)
    assert header == ["", "log_lr", "train_loss", "train_acc", "valid_loss", "valid_acc"]
    np.testing.assert_allclose(values[:, 1], np.linspace(-8, 1, 150)[5 : 5 + len(rows)], atol=1e-5)
    assert values[:, 2].min() < 0.7 * values[0, 2]
    assert values[:, 3].max() <= 1
    assert 1e-4 < suggested < 1
    assert sorted(path.name for path in Path("model").rglob("*.*")) == ["lr_finder.csv", "lr_finder.png"]
    train(tiny, "model")


@pytest.fixture
def fewer(tiny):
    """Egs of three of the model's eight speakers."""
    run_tool(
        "subset-data",
        "--spk-list",
        write_lines("list", ["train0002", "train0005", "train0007"]),
        tiny / "nosil",
        "data",
    )
    run_tool("make-egs", "--config", tiny / "tiny.yaml", "data", "egs")
    return "egs"


def test_fine_tuning_with_a_frozen_encoder(tiny, model, fewer):
    said = train(
        tiny, "new", "model.fc1=true", f"transfer.exist_model={model}", "transfer.freeze_encoder=true", egs=fewer
    ).err
    old, first, new = torch.load(model / "final.params"), torch.load("new/1.params"), torch.load("new/final.params")
    assert f"{len(old) - 1} tensors loaded, and frozen; head: rebuilt for 3 classes" in said
    assert len(new["loss.weight"]) == 3
    assert not torch.equal(new.pop("loss.weight"), first["loss.weight"])
    torch.testing.assert_close(new, {name: old[name] for name in new}, rtol=0, atol=0)


def test_a_kept_head_follows_the_speakers_names(tiny, model, fewer):
    still = ("optimizer.learn_rate=1e-12", "scheduler.name=constant")
    train(
        tiny, "new", "model.fc1=true", f"transfer.exist_model={model}/2.params", "transfer.head=keep", *still, egs=fewer
    )
    torch.testing.assert_close(
        torch.load("new/final.params")["loss.weight"], torch.load(model / "2.params")["loss.weight"][[2, 5, 7]]
    )


def test_a_mismatch_is_refused_or_listed(tiny, model):
    changes = (
        f"transfer.exist_model={model}",
        "model.embd_dim=20",
        "optimizer.learn_rate=1e-12",
        "scheduler.name=constant",
    )
    assert "on_mismatch" in train(tiny, "new", *changes, fails=True).err
    assert "does not exist" in train(tiny, "new", "transfer.exist_model=typo", fails=True).err
    train(tiny, "new", *changes, "transfer.on_mismatch=partial")
    report = table("new/log/transfer.txt")
    assert report["layer1.conv.weight"] == "loaded"
    assert report["fc1.affine.weight"].startswith("skipped")
    assert report["fc2.affine.weight"] == "copied in part: [12, 12, 1] of [20, 96, 1]"
    new, old = (torch.load(Path(name, "final.params"))["fc2.affine.weight"] for name in ("new", model))
    torch.testing.assert_close(new[:12, :12], old)


BLUEPRINT = """
from pathlib import Path
from torch import nn

Path("code-ran").touch()

class Encoder(nn.Sequential):
    def __init__(self, feat_dim, width):
        super().__init__(nn.Linear(feat_dim, width), nn.ReLU())
        self.output_dim = width
"""


def test_a_blueprint_is_copied_and_runs_for_others_only_on_request(tiny, monkeypatch):
    Path("mine.py").write_text(BLUEPRINT)
    assert "mine.py: TypeError" in train(tiny, "model", "model.blueprint=mine.py", fails=True).err
    train(tiny, "model", "model.blueprint=mine.py", "model.blueprint_params.width=24", "train.epochs=4")
    log = read_columns(Path("model/log/train.csv"))
    assert log["train_loss"][-4:].mean() < 0.7 * log["train_loss"][:4].mean()
    Path("mine.py").unlink()
    shutil.move("model", "moved")
    run_tool("extract", "--nj", 1, "moved", tiny / "test", "own")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("someone-else").absolute()))
    Path("code-ran").unlink()
    assert "--trust-blueprint" in refusal("extract", "moved", tiny / "test", "theirs")
    assert not Path("code-ran").exists()
    run_tool("extract", "--nj", 1, "--trust-blueprint", "true", "moved", tiny / "test", "theirs")
    np.testing.assert_equal(arrays("own/xvector.scp"), arrays("theirs/xvector.scp"))


@pytest.mark.skipif(not shutil.which("c++"), reason="torch.compile needs a C++ compiler")
@pytest.mark.slow
def test_a_compiled_step_equals_an_eager_one(tiny):
    states = []
    for compiled in ("false", "true"):
        task, experiment = task_of(tiny, "model.encoder=xvector", "optimizer.name=sgd", f"train.compile={compiled}")
        Updater(task, experiment.optimizer, "fp32", CPU).step([next(task.train_loader.batches())], 0.01)
        states.append(task.model.state_dict())
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-3)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_gpu_that_is_not_there(tiny):
    assert "--use-gpu false" in refusal("train", "--use-gpu", "true", tiny / "egs", "model")


def test_lookahead_starts_from_the_weights_to_fine_tune(tiny, model):
    changes = ["model.fc1=true", f"transfer.exist_model={model}", "train.epochs=1", "scheduler.name=constant"]
    changes += ["optimizer={learn_rate: 1e-9, lookahead: {k: 1, alpha: 0.5}}"]
    run_tool("train", "--config", tiny / "tiny.yaml", *sets(*changes), tiny / "egs", "tuned")
    torch.testing.assert_close(*(torch.load(f"{path}/final.params")["conv.weight"] for path in ("tuned", model)))


def test_an_average_keeps_a_users_file_of_its_name(model, tmp_path):
    model = shutil.copytree(model, tmp_path / "model")
    (model / "best.params").write_text("mine")
    for _ in range(2):
        run_tool("average-checkpoints", "--last", "1", "--name", "best", model)
    assert [path.read_text() for path in model.glob(".backup/*/best.params")] == ["mine"]
    assert "one of the inputs" in refusal("average-checkpoints", "--epochs", "best,1", "--name", "best", model)
