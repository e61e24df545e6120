"""What format 1 stored must open in every later release. These fixtures are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import subtools
from tests.support import ROOT, log_rows, run_tool

A, B = "a.flac", "b.flac"


@pytest.fixture(autouse=True)
def stored(isolated, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format1", "format1"))


@pytest.mark.parametrize("model", ["model", "exported"])
def test_the_model_its_back_end_and_its_store_give_what_they_gave(model):
    expected, loaded = json.loads(Path("expected.json").read_text()), subtools.load_model(model)
    np.testing.assert_allclose(loaded.embed(A), expected["embedding"], atol=1e-3)
    assert vars(loaded.compare(A, B)) == pytest.approx(expected["comparison"], abs=1e-2)
    top = json.loads(run_tool("identify", "--json", model, "store", B).out)["top"]
    assert top == [{"speaker": "Ann Lee", "score": pytest.approx(expected["comparison"]["llr"], abs=1e-2)}]


def test_training_resumes_on_the_egs():
    before = log_rows("model")
    said = run_tool("train", "--config", "model/config/experiment.yaml", "--set", "train.epochs=3", "egs", "model").err
    assert "resuming at epoch 3" in said and log_rows("model")[: len(before)] == before


@pytest.mark.parametrize("egs", ["wav_egs", "shards"])
def test_the_other_kinds_of_egs_train(egs):
    said = run_tool("train", "--config", "model/config/experiment.yaml", egs, "new").err
    assert "could not be read" not in said and np.isfinite(float(log_rows("new")[-1]["valid_loss"]))
