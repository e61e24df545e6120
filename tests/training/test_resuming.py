import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from subtools.models import weights
from subtools.models.directory import ModelDir
from subtools.settings import flattened, recorded
from subtools.tasks.speaker.experiment import load_experiment
from subtools.training import runs
from subtools.training.trainer import Trainer
from tests.support import arrays, lines, log_rows, refusal, run_tool, save_arrays, sets, table, wait_until

# Everything that has a state or draws random numbers.
EVENTFUL = sets(
    "train.epochs=3",
    "train.checkpoint_steps=2",
    "train.report_interval_iters=3",
    "loader.batch_size=8",
    "loader.random_offset=true",
    "augment.aug=specaugment",
    "augment={mixup: true, channel: {}}",
    "model.tail_dropout=0.2",
    "model.aug_dropout=0.1",
    "loss.curricular=true",
    "step_params.gamma=0.1",
    "optimizer.lookahead.alpha=0.5",
    "scheduler.name=reduceP",
    "scheduler.reduceP={check_interval: 2, patience: 1, factor: 0.7, threshold: 0.05}",
)


def command(tiny, model, *options, egs="egs"):
    return ["train", "--config", tiny / "tiny.yaml", *options, tiny / egs, model]


def assert_same_run(model, other):
    torch.testing.assert_close(*(torch.load(Path(name, "final.params")) for name in (model, other)), rtol=0, atol=0)
    assert log_rows(model) == log_rows(other)


@pytest.mark.slow
def test_sigkill_at_any_moment_changes_nothing(tiny):
    options = [*EVENTFUL, *sets("augment.speeds=[0.9,1.0]")]
    subprocess.run(["subtools", *command(tiny, "whole", *options, egs="wav_egs")], check=True)
    log, rng = Path("killed/log/train.csv"), np.random.default_rng(0)
    for rows, workers in ((0, 0), (4, 2), (13, 0), (21, 1), (len(log_rows("whole")), 0)):
        with subprocess.Popen(
            ["subtools", *command(tiny, "killed", *options, *sets(f"loader.num_workers={workers}"), egs="wav_egs")]
        ) as process:
            wait_until(lambda rows=rows: log.exists() and len(lines(log)) > rows, process)
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
    subprocess.run(["subtools", *command(tiny, "killed", *options, egs="wav_egs")], check=True)
    assert_same_run("whole", "killed")
    assert len({row["lr"] for row in log_rows("whole")}) > 2
    assert not list(Path("killed").rglob("*.tmp"))


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "variant",
    [["optimizer.name=muon"], ["train.accumulation=2", "optimizer.name=ralamb"], ["train.precision=fp16"]],
    ids=str,
)
def test_death_around_every_save_changes_nothing(tiny, monkeypatch, variant):
    """The run dies in every third attempt to save, and is started again until it ends."""
    options = [*EVENTFUL, *sets("train.epochs=2", *variant)]
    monkeypatch.setattr(Trainer, "_draw", lambda *_: 0)
    run_tool(*command(tiny, "whole", *options))
    save, deaths, calls = weights.save, 0, 0

    def dying(*arguments):
        nonlocal calls
        calls += 1
        if calls == 2 + deaths % 3:
            raise Killed
        save(*arguments)

    monkeypatch.setattr(weights, "save", dying)
    while not Path("killed/final.params").exists():
        try:
            run_tool(*command(tiny, "killed", *options))
        except Killed:
            deaths, calls = deaths + 1, 0
    assert deaths >= 3
    assert_same_run("whole", "killed")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_all_processes_saves_the_very_step(tiny, number):
    arguments = [
        "subtools",
        *command(tiny, "model", *sets("train.epochs=500", "loader.batch_size=2", "loader.num_workers=2")),
    ]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_until(lambda: Path("model/log/train.csv").exists() and len(lines("model/log/train.csv")) > 4, process)
        os.killpg(process.pid, number)
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    assert "the same command resumes" in said
    assert "Traceback" not in said
    assert torch.load("model/state/latest.pt")["position"] == len(log_rows("model"))


def test_checkpoints_by_time(tiny, monkeypatch):
    saved = []
    monkeypatch.setattr(Trainer, "_save", lambda self, *_: saved.append(self.position))
    run_tool(*command(tiny, "model", *sets("train.checkpoint_minutes=1e-9")))
    assert saved == list(range(len(log_rows("model")) + 1))


def test_more_epochs_continue_and_other_changes_are_refused(tiny):
    run_tool(*command(tiny, "whole", *EVENTFUL))
    run_tool(*command(tiny, "model", *EVENTFUL, *sets("train.epochs=1")))
    assert "resuming at epoch 2" in run_tool(*command(tiny, "model", *EVENTFUL)).err
    assert_same_run("whole", "model")
    error = refusal(*command(tiny, "model", *EVENTFUL, *sets("loss.m=0.3")))
    assert "loss.m (0.2 then, 0.3 now)" in error
    assert "--model-dir" in error
    assert "the egs" in refusal(*command(tiny, "model", *EVENTFUL, egs="wav_egs"))
    assert "already past" in refusal(*command(tiny, "model", *EVENTFUL, *sets("train.epochs=2")))
    assert "lies past" in refusal(*command(tiny, "model", *EVENTFUL, *sets("train.epochs=1"), "--train-stage", 2))
    assert "epochs: 3" in Path("model/config/experiment.yaml").read_text()
    run_tool(*command(tiny, "model", *EVENTFUL, "--train-stage", 2))
    assert_same_run("whole", "model")
    assert Path("model/superseded.1/3.params").exists()
    assert "optimiser starts anew" in run_tool(*command(tiny, "model", *EVENTFUL, "--train-stage", 1)).err
    assert "does not exist" in refusal(*command(tiny, "model", *EVENTFUL, *sets("train.epochs=9"), "--train-stage", 7))


def choices(model):
    settings = ModelDir(Path(model)).manifest()["run"]["settings"]["train"]
    return settings["precision"], settings["sync_batchnorm"]


@pytest.mark.parametrize(("first", "batch", "chosen"), [(True, 16, ("bf16", True)), (False, 32, ("fp32", False))])
def test_a_run_keeps_what_it_chose_on_its_first_processor(tiny, monkeypatch, first, batch, chosen):
    usual = ["train.precision=null", "model.encoder=xvector", "scheduler.name=constant", f"loader.batch_size={batch}"]
    for epochs, has_bfloat16 in ((1, first), (2, not first)):
        monkeypatch.setattr(runs, "has_bfloat16_cpu", lambda answer=has_bfloat16: answer)
        said = run_tool(*command(tiny, "model", *sets(*usual, f"train.epochs={epochs}"))).err
        assert ("on cpu in bf16" in said) == first
    assert choices("model") == chosen
    run_tool(*command(tiny, "whole", *sets(*usual, f"train.precision={chosen[0]}")))
    assert_same_run("model", "whole")
    assert f"({chosen[0]} then, fp16 now)" in refusal(*command(tiny, "model", *sets(*usual, "train.precision=fp16")))


def test_a_run_with_the_earlier_defaults_is_current_and_resumes_with_them(tiny, monkeypatch):
    monkeypatch.setattr(runs, "has_bfloat16_cpu", lambda: True)
    earlier = ["loader.batch_size=32", "train={epochs: 1, precision: fp32, sync_batchnorm: true}"]
    today = ["loader.batch_size=32", "train={epochs: 1, precision: null}"]
    then, now = (load_experiment(tiny / "tiny.yaml", changes) for changes in (earlier, today))
    assert now.stage_settings() == flattened(recorded(then))
    run_tool(*command(tiny, "model", *sets(*earlier)))
    said = run_tool(*command(tiny, "model", *sets(*today, "train.epochs=2"))).err
    assert "resuming at epoch 2" in said
    assert "bf16" not in said


def test_a_restart_moves_the_model_aside(tiny, model):
    shutil.copytree(model, "model")
    run_tool(*command(tiny, "model", "--force-clear", "true"))
    assert Path("model.old.1/final.params").read_bytes() == (model / "final.params").read_bytes()
    assert Path("model/final.params").read_bytes() != (model / "final.params").read_bytes()
    assert "holds other files" in refusal(*command(tiny, ".", "--train-stage", 0))


def test_a_full_disk_leaves_the_last_checkpoint_whole(tiny):
    run_tool(*command(tiny, "model", *sets("train.epochs=1")))
    state = Path("model/state/latest.pt").read_bytes()
    done = subprocess.run(
        ["subtools", *command(tiny, "model")],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(state) * 2 // 3,) * 2),
    )
    assert done.returncode == 1
    assert "free some space" in done.stderr
    assert "Traceback" not in done.stderr
    assert Path("model/state/latest.pt").read_bytes() == state
    assert "resuming at epoch 2" in run_tool(*command(tiny, "model")).err


@pytest.mark.parametrize("bad", [1, 12])
def test_nan_steps_are_skipped_and_a_few_stop_the_run(tiny, bad):
    features = arrays(tiny / "nosil/feats.scp")
    save_arrays("data/feats", {key: x[:50] * (np.nan if n < bad else 1) for n, (key, x) in enumerate(features.items())})
    shutil.copy(tiny / "nosil/utt2spk", "data")
    run_tool("make-egs", "--chunk-size", 50, "--valid-utts", 0, "data", "egs")
    options = sets("loader.batch_size=4", "train.checkpoint_steps=1")
    said = run_tool("train", "--config", tiny / "tiny.yaml", *options, "egs", "model", fails=bad > 1).err
    assert "skipped step" in said
    assert any(key in said.splitlines()[-1 if bad > 1 else -2] for key in [*table("data/utt2spk")][:bad])
    assert all(value.isfinite().all() for value in torch.load("model/state/latest.pt")["model"].values())
    assert Path("model/log/nan.pt").exists() == (bad > 1) != Path("model/final.params").exists()


def test_inputs_count_by_their_content(tiny, model):
    shutil.copytree(model, "base")
    run_tool("subset-data", tiny / "nosil", "data")
    run_tool("make-egs", "--config", tiny / "tiny.yaml", "data", "egs")

    def tune(base, fails=False):
        options = sets("model.fc1=true", "train.epochs=1", f"transfer.exist_model={base}")
        return run_tool("train", "--config", tiny / "tiny.yaml", *options, "egs", "tuned", fails=fails).err

    tune("base")
    shutil.move("base", "moved")
    assert "has all its" in tune("moved")
    assert "has all its" in tune("base")
    shutil.copy("moved/1.params", "moved/final.params")
    assert "the content of transfer.exist_model" in tune("moved", fails=True)
    save_arrays("data/feats", {key: 1.01 * x for key, x in arrays(tiny / "nosil/feats.scp").items()})
    run_tool("make-egs", "--config", tiny / "tiny.yaml", "data", "egs")
    assert "the content of the egs" in tune(model, fails=True)


def test_the_log_keeps_a_measure_that_is_no_longer_taken(tiny):
    run_tool(*command(tiny, "model", *sets("train.epochs=1", f"dev.data={tiny}/dev")))
    before = log_rows("model")
    run_tool(*command(tiny, "model"))
    assert log_rows("model")[: len(before)] == before
    assert before[-1]["dev_eer"]


def test_a_vanished_recording_falls_under_max_bad_and_resuming_stays_exact(tiny, monkeypatch):
    monkeypatch.setattr(Trainer, "_draw", lambda *_: 0)
    shutil.copytree(tiny / "wav_egs", "egs")
    rows = [row.split() for row in lines("egs/train.egs.csv")]
    rows[2][1] = "/gone.wav"
    Path("egs/train.egs.csv").write_text("".join(" ".join(row) + "\n" for row in rows))

    def train(model, *changes, fails=False):
        options = sets("scheduler.name=constant", "loader.drop_last=false", *changes)
        return run_tool("train", "--config", tiny / "tiny.yaml", *options, "egs", model, fails=fails).err

    assert train("whole", "loader.num_workers=2").count(f"1 of {len(rows) - 1} examples") == 2
    assert rows[2][0] in table("whole/log/train.skipped")["row-2"]
    train("resumed", "train.epochs=1")
    assert "more than max_bad=0" in train("resumed", "max_bad=0", "loader.num_workers=1", fails=True)
    train("resumed")
    assert_same_run("whole", "resumed")
