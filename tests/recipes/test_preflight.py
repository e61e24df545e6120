"""What is checked and recorded before a recipe's first stage."""

import json
import shlex
import shutil
from pathlib import Path

import numpy
import pytest
import torch

from tests.support import ROOT, refusal, run_tool, sets, write_lines


def begin(*options, first=-1, fails=False):
    """As utils/recipe.sh begins a stage."""
    plan = [f"--number={first}", "--run-record=w/exp/runs/1.json", "--model-dir=w/exp/model", "--word=subtools"]
    config = ["--config", ROOT / "tests/tiny.yaml", "--settings=synthetic"]
    return run_tool("stage", "begin", f"w/exp/stages/{first}.json", *plan, *config, *options, fails=fails).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("egs.chunk_size=900", "stage 1 would fail: egs.chunk_size=900"),
        ("egs.limit_utts=5", "the most is 4"),
        ("augment.speeds=[0.9,1]", "need egs.type=wav"),
        ("transfer.exist_model=typo", "typo, which does not exist"),
        ("extract.epochs=3", "stage 4 would fail"),
        ("score.backends.cosine.transforms=nap", "nap_dim=16 leaves nothing of 12"),
        ("optimizer.rate_factors={decoder: 2}", "the model has no decoder"),
    ],
)
def test_settings_that_cannot_work_together_stop_a_recipe_at_once(change, message):
    assert message in begin(*sets(change), fails=True)
    assert not Path("w/exp/runs").exists()
    assert not list(Path("w/exp/stages").glob("*.running"))


def test_the_corpus_and_the_model_to_tune_are_checked_too(tiny, model):
    assert "longest recording" in begin("--corpus", tiny / "train", "--set=egs.chunk_size=250", fails=True)
    assert "does not fit" in begin(f"--set=transfer.exist_model={model}", fails=True)
    assert "warning: stage 4 would fail" in begin("--last=2", "--set=extract.epochs=3", "--corpus", tiny / "train")
    assert json.loads(Path("w/exp/runs/1.json").read_text())["corpus"]["path"] == str(tiny / "train")


def test_training_is_recorded_and_repeats_without_its_settings_file(tiny, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    shutil.copy(tiny / "tiny.yaml", "mine.yaml")
    run_tool("train", "--config=mine.yaml", "--set=train.epochs=1", tiny / "egs", "first")
    write_lines("mine.yaml", ["seed: 7"])
    (file,) = Path("first/log/runs").glob("*.json")
    record = json.loads(file.read_text())
    assert record["packages"]["numpy"] == numpy.__version__
    assert record["device"] == "cpu"
    assert "hunter2" not in file.read_text()
    words = shlex.split(run_tool("repeat-run", "--dry-run", "first", "second").out)
    run_tool(*words[words.index("subtools") + 1 :])
    torch.testing.assert_close(torch.load("second/final.params"), torch.load("first/final.params"), rtol=0, atol=0)
    assert "holds other files" in refusal("repeat-run", "first", "second")
    assert "no record" in refusal("repeat-run", tiny, "third")


def test_a_stored_record_is_read_and_what_differs_is_said():
    said = run_tool("repeat-run", "--dry-run", ROOT / "tests/fixtures/runs", "again", "--", "--set=seed=2")
    assert f"subtools train --config=experiment.yaml egs {Path('again').absolute()} " in said.out
    assert said.out.endswith("--set=seed=2\n")
    assert "numpy was 2.0.0" in said.err
    assert "is gone" in said.err
