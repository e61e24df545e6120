"""What format 1 stored must open in every later release. These fixtures are never made again.

The first release wrote them from generated data, and the `expected` files hold what it gave with them. Their paths were
made relative, and logs, pictures and spare checkpoints were left out.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import subtools
from tests.support import FURTHER_FIXTURES, ROOT, arrays, log_rows, refusal, run_tool

A, B = "a.flac", "b.flac"


@pytest.fixture(autouse=True)
def stored(isolated, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format1", "format1"))


@pytest.mark.parametrize("model", ["model", "exported"])
def test_the_model_its_back_end_and_its_store_give_what_they_gave(model):
    expected, loaded = json.loads(Path("expected.json").read_text()), subtools.load_model(model)
    np.testing.assert_allclose(loaded.embed(A), expected["embedding"], atol=1e-3)
    result = loaded.compare(A, B)
    assert {name: getattr(result, name) for name in expected["comparison"]} == pytest.approx(
        expected["comparison"], abs=1e-2
    )
    top = json.loads(run_tool("identify", "--json", model, "store", B).out)["top"]
    assert top == [{"speaker": "Ann Lee", "score": pytest.approx(expected["comparison"]["llr"], abs=1e-2)}]


def test_training_resumes_on_the_egs():
    before = log_rows("model")
    said = run_tool("train", "--config", "model/config/experiment.yaml", "--set", "train.epochs=3", "egs", "model").err
    assert "resuming at epoch 3" in said
    assert log_rows("model")[: len(before)] == before


@pytest.mark.parametrize("egs", ["wav_egs", "shards"])
def test_the_other_kinds_of_egs_train(egs):
    said = run_tool("train", "--config", "model/config/experiment.yaml", egs, "new").err
    assert "could not be read" not in said
    assert np.isfinite(float(log_rows("new")[-1]["valid_loss"]))


def train_on(model, *options):
    return run_tool("train", "--config", f"{model}/config/experiment.yaml", *options, "egs", model).err


def test_a_run_stopped_inside_an_epoch_reaches_the_same_weights():
    assert "resuming at epoch 2, step 3 of 5" in train_on("half-trained/model")
    reached, expected = torch.load("half-trained/model/final.params"), torch.load("half-trained/expected.params")
    torch.testing.assert_close(reached, expected, rtol=1e-3, atol=1e-3)


def test_a_blueprint_model_runs_on_request_and_trains_on():
    assert "trust" in refusal("verify", "blueprint/model", A, B)
    embedding = subtools.load_model("blueprint/model", trust_blueprint=True).embed(A)
    expected = json.loads(Path("blueprint/expected.json").read_text())
    np.testing.assert_allclose(embedding, expected["embedding"], atol=1e-3)
    assert "resuming at epoch 2" in train_on("blueprint/model", "--set", "train.epochs=2")


@pytest.mark.parametrize(("task", "tool", "data"), FURTHER_FIXTURES)
def test_a_model_of_a_further_task_gives_what_it_gave_and_trains_on(task, tool, data, monkeypatch):
    monkeypatch.chdir(task)
    expected = json.loads(Path("expected.json").read_text())
    run_tool(tool, "--nj", 1, "model", data, "out")
    for table, entries in expected["outputs"].items():
        found = arrays(f"out/{table}")
        assert list(found) == list(entries)
        for key, values in entries.items():
            np.testing.assert_allclose(found[key], values, atol=2e-4, err_msg=f"{table}: {key}")

    assert "resuming at epoch 2, step 1" in train_on("model", "--set", "train.epochs=2")
    losses, row = expected["losses_after_resuming"], log_rows("model")[-1]
    assert {name: float(row[name]) for name in losses} == pytest.approx(losses, rel=2e-3)
