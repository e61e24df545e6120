import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import subtools
from tests.support import lines, refusal, run_tool, scores, table, write_lines


def record(out):
    return json.loads(Path(out, "results.json").read_text())


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def corpus(tiny):
    """The test speakers as a folder of <speaker>/<audio>."""
    speakers = table(tiny / "test/utt2spk")
    for key, path in table(tiny / "test/wav.scp").items():
        Path("corpus", speakers[key]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, Path("corpus", speakers[key]))
    return Path("corpus")


def test_a_model_is_tested_on_drawn_trials_and_then_on_given_ones(model, corpus):
    before = listing(model)
    said = run_tool("test-model", "--nj=1", model, corpus, "out")
    (result,) = record("out")["results"]
    assert listing(model) == before
    assert "drawn" in said.err
    assert f"EER {result['eer']:.2f}%" in said.out
    audio, loaded, found = table("out/test_data/wav.scp"), subtools.load_model(model), scores(result["scores"])
    for a, b in list(found)[::40]:
        x, y = loaded.embed(audio[a]), loaded.embed(audio[b])
        assert found[a, b] == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y), abs=1e-4)
    measured = json.loads(run_tool("metrics", "--json", "out/test_data/trials", result["scores"]).out)
    assert measured["eer"] == pytest.approx(result["eer"])

    a, b, *_, c = (path.relative_to(corpus) for path in sorted(corpus.glob("*/*")))
    write_lines("mine.txt", [f"1 {a} {b}", f"0 {a} {c}"])
    assert "are current" in run_tool("test-model", "--trials=mine.txt", model, corpus, "out").err
    assert [record("out")["results"][0][kind] for kind in ("targets", "nontargets")] == [1, 1]
    run_tool("test-model", "--nj=1", "--detect-speech=false", model, corpus, "out")
    assert record("out")["settings"]["extract"]["detect_speech"] is False
    assert record("out")["results"][0]["targets"] == result["targets"]

    write_lines("mine.txt", [f"1 {a} nobody.wav"])
    assert "nobody.wav" in refusal("test-model", "--trials=mine.txt", model, corpus, "out")
    assert "does not exist" in refusal("test-model", model, "nowhere", "other")
    assert "is a file" in refusal("test-model", model, corpus, "mine.txt")


@pytest.mark.slow
def test_a_test_on_data_that_was_fitted_on_says_so(model, tiny):
    shutil.copytree(model, "model")
    run_tool("test-model", "--nj=1", "model", tiny / "train", "seen")
    assert "trained on 8 speakers" in record("seen")["results"][0]["cautions"][0]
    vectors = "seen/test_xvectors/xvector.scp"
    run_tool("train-backend", "--dev", tiny / "dev", vectors, tiny / "train/utt2spk", "model/backend")
    run_tool("test-model", "--nj=1", "model", tiny / "test", "fair")
    assert [(row["backend"], row["calibrated"]) for row in record("fair")["results"]] == [
        ("own", True),
        ("cosine", False),
    ]
    assert lines("fair/test_data/trials") == lines(tiny / "test/trials")
    assert "without calibration" in run_tool("test-model", "--nj=1", "model", tiny / "dev", "fair").err
    assert not record("fair")["results"][0]["calibrated"]


def test_evaluate_takes_its_settings_from_the_model(model, tiny):
    shutil.copytree(model, "model")
    assert "test-model" in refusal("evaluate", "model", tiny, "out")
    for part in ("train", "dev", "test"):
        run_tool("extract", "--nj=1", "model", tiny / part, f"model/near_epoch_2/{part}")
    run_tool("evaluate", "--set=score.p_targets=0.05", "model", tiny, "out")
    assert (record("out")["p_target"], record("out")["results"][0]["system"]) == (0.05, "near_epoch_2")
    write_lines("score.yaml", ["score: {backends: {mine: {transforms: submean}}}"])
    run_tool("evaluate", "--config=score.yaml", "model", tiny, "out")
    assert [row["backend"] for row in record("out")["results"]] == ["mine"]
