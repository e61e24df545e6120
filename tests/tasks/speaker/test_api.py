import doctest
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import subtools
from subtools.tasks.speaker import api
from tests.support import ROOT, arrays, refusal, run_tool, scores, table, write_lines


@pytest.fixture(scope="module")
def finished(tiny, model, tmp_path_factory):
    """The model as a recipe leaves it, with a back end that uses all that one can."""
    path = Path(shutil.copytree(model, tmp_path_factory.mktemp("finished") / "model"))
    for part in ("train", "dev", "test"):
        run_tool("extract", "--nj", 1, path, tiny / part, path / "near_epoch_2" / part)
    backend = "score.backends={cosine: {transforms: submean, score_norm: asnorm, top_n: 4, quality: [duration]}}"
    run_tool("evaluate", "--config", tiny / "tiny.yaml", "--set", backend, path, tiny, path.parent)
    return path


@pytest.fixture
def audio(tiny):
    return table(tiny / "test/wav.scp")


def test_recipe_api_and_command_line_give_one_answer(finished, audio):
    model, folder = subtools.load_model(finished), finished / "near_epoch_2/test"
    np.testing.assert_allclose(
        model.embed(list(audio.values())), list(arrays(folder / "xvector.scp").values()), atol=1e-5
    )
    threshold = json.loads((finished / "backend/backend.json").read_text())["thresholds"]["eer"]
    trials = scores(folder / "score/cosine.trials.score")
    for a, b in (max(trials, key=trials.get), min(trials, key=trials.get)):
        result = model.compare(audio[a], audio[b])
        assert result.llr == pytest.approx(trials[a, b], abs=1e-3)
        assert result.same_speaker == (trials[a, b] > threshold)
        assert json.loads(run_tool("verify", "--json", finished, audio[a], audio[b]).out) == vars(result)
    with pytest.raises(TypeError, match="same_speaker"):
        bool(result)
    assert run_tool("verify", "--threshold=-1000", finished, audio[a], audio[b]).out.startswith("same speaker")


def test_without_a_back_end_there_is_a_cosine_and_no_decision(model, finished, audio):
    a, b = list(audio.values())[:2]
    x, y = subtools.load_model(model).embed([a, b])
    said = run_tool("verify", model, a, b)
    assert f"score {x @ y / np.sqrt((x @ x) * (y @ y)):.3f}; no decision" in said.out
    assert "--threshold" in said.err
    assert "has no thresholds" in refusal("verify", "--threshold", "far", model, a, b)
    shutil.copytree(finished, "on")
    shutil.copy("on/1.params", "on/final.params")
    assert "fitted to other weights" in refusal("verify", "on", a, b)
    assert not json.loads(run_tool("info", "--json", "on").out)["backend"]["fits_model"]
    assert "no decision" in run_tool("verify", "--backend", "none", "on", a, b).out


def test_identify_gives_the_scores_of_the_scoring_tool(finished, audio):
    groups = {name: [key for key in audio if key.startswith(name)][:3] for name in ("test0000", "test0001")}
    for name, keys in groups.items():
        run_tool("enroll", finished, "store", name, *(audio[key] for key in keys))
    write_lines("map", [f"{name} {' '.join(keys)}" for name, keys in groups.items()])
    write_lines("pairs", [f"{name} test0000-003" for name in groups])
    vectors = finished / "near_epoch_2/test"
    run_tool("score", "--backend", finished / "backend", "--enroll-map", "map", "pairs", vectors, vectors, "expected")
    found = json.loads(run_tool("identify", "--json", finished, "store", audio["test0000-003"]).out)
    expected = {name: score for (name, _), score in scores("expected").items()}
    assert {item["speaker"]: item["score"] for item in found["top"]} == pytest.approx(expected, abs=1e-3)


def test_the_examples_of_the_api_and_the_manual_run(finished, audio):
    shutil.copytree(finished, "exp/model")
    trials = scores(finished / "near_epoch_2/test/score/cosine.trials.score")
    ann = max(trials, key=trials.get)
    other = min((pair for pair in trials if ann[0] in pair), key=trials.get)
    for name, key in zip(("ann1", "ann2", "bob"), (*ann, *set(other) - {ann[0]}), strict=True):
        shutil.copy(audio[key], f"{name}.wav")
    names = {"model": subtools.load_model("exp/model"), "soundfile": soundfile}
    for module in (subtools, api):
        failed, tried = doctest.testmod(module, extraglobs=names)
        assert tried
        assert not failed
    shutil.copytree(finished, "campplus")  # a path wins over a name
    for block in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/using.md").read_text()):
        exec(block, {})


@pytest.mark.slow
def test_an_export_is_used_like_its_original_without_torch(finished, audio, tiny):
    assert "of PyTorch" in run_tool("export", finished, "onnx").out
    assert "exists already" in refusal("export", finished, "onnx")
    assert str(ROOT).encode() not in Path("onnx/model.onnx").read_bytes()
    a, b = list(audio.values())[:2]
    run_tool("enroll", finished, "store", "a", a)
    Path("no/torch").mkdir(parents=True)
    Path("no/torch/__init__.py").write_text("raise SystemExit('torch was imported')")

    def tool(*arguments):
        return subprocess.check_output(
            ["env", "PYTHONPATH=no", "OMP_NUM_THREADS=2", sys.executable, "-m", "subtools", *arguments], text=True
        )

    assert json.loads(tool("verify", "--json", "onnx", a, b)) == pytest.approx(
        vars(subtools.load_model(finished).compare(a, b)), abs=1e-3
    )
    assert ": a (" in tool("identify", "--threshold=-1000", "onnx", "store", b)
    assert "ONNX, float32" in tool("info", "onnx")
    tool("extract", "--nj=1", "onnx", tiny / "test", "out")
    for ours, theirs in zip(
        *(arrays(f"{path}/xvector.scp").values() for path in ("out", finished / "near_epoch_2/test")), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert "export again" in refusal("extract", "--position", "far", "onnx", tiny / "test", "out")
    Path("onnx/model.onnx").write_bytes(Path("onnx/model.onnx").read_bytes()[:-1])
    assert "damaged" in refusal("verify", "onnx", a, b)


def test_a_flipped_bit_or_a_missing_file_is_refused(model, audio):
    shutil.copytree(model, "model")
    data = bytearray(Path("model/final.params").read_bytes())
    data[data.index(torch.load("model/final.params")["conv.weight"].numpy().tobytes()[:16])] ^= 1
    Path("model/final.params").write_bytes(data)
    assert "final.params is damaged" in refusal("info", "model")
    Path("model/config/frontend.json").unlink()
    with pytest.raises(subtools.SubtoolsError, match=r"frontend\.json is missing"):
        subtools.load_model("model")


def test_stored_embeddings_are_scored_like_their_recordings(model, audio):
    loaded, files = subtools.load_model(model), list(audio.values())[:3]
    vectors = loaded.embed(files)
    subtools.write_archive("ark,scp:v.ark,v.scp", dict(zip("abc", vectors, strict=True)))
    stored, units = dict(subtools.read_archive(Path("v.scp"))), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(loaded.score(list(stored.values()), vectors[:2]), units @ units[:2].T, atol=1e-6)
    assert loaded.score(stored["a"], stored["b"]) == pytest.approx(loaded.compare(*files[:2]).score, abs=1e-6)


def test_the_features_are_those_of_the_recipe(model, tiny):
    key, location = next(iter(table(tiny / "train/wav.scp").items()))
    found = subtools.load_model(model).features(location)
    np.testing.assert_allclose(found, arrays(tiny / "nosil/feats.scp")[key], atol=1e-4)


def test_metrics_at_a_threshold():
    rates = subtools.compute_metrics([4, 3, 2, 1, 0], [1, 0, 1, 0, 0], threshold=3)
    assert (rates.misses, rates.false_accepts) == pytest.approx((50, 100 / 3))


def test_an_archive_takes_tensors_with_gradients(tmp_path):
    row = torch.ones(2, requires_grad=True)
    subtools.write_archive(tmp_path / "a.ark", {"vector": row.bfloat16(), "rows": [row, 2 * row]})
    found = {key: value.tolist() for key, value in subtools.read_archive(tmp_path / "a.ark")}
    assert found == {"vector": [1, 1], "rows": [[1, 1], [2, 2]]}
