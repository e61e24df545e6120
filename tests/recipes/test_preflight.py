"""What is checked and recorded before a recipe's first stage."""

import json
from pathlib import Path

import pytest

from tests.support import ROOT, run_tool, sets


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
