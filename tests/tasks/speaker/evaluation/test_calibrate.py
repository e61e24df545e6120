"""Calibration from audio to a decision: the command, the recipe and the option."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import subtools
from tests.support import ROOT, arrays, lines, refusal, run_tool, scores, table, write_lines


@pytest.mark.slow
def test_ten_callers_give_a_model_without_a_back_end_decisions_on_other_callers(campplus, shared):
    shutil.copytree(campplus, "plain", ignore=shutil.ignore_patterns("backend"))
    callers = [sorted(folder.iterdir())[1:] for folder in sorted(shared.glob("data/voices/telephone/M*"))]
    for clips in callers[:10]:
        Path("corpus", clips[0].parent.name).mkdir(parents=True)
        for clip in clips[:2]:
            shutil.copy(clip, Path("corpus", clip.parent.name))
    before, after = run_tool("calibrate", "--nj=1", "plain", "corpus", "mine").out.splitlines()[2:4]
    assert before.split()[:4] == ["before", "-", "-", "-"]
    assert float(after.split()[1]) < 5
    model, others = subtools.load_model("mine", detect_second_voice=False), callers[10:20]
    assert sum(model.compare(*clips[:2]).same_speaker for clips in others) >= 9
    assert sum(model.compare(others[at - 1][0], others[at][0]).same_speaker for at in range(10)) <= 1


def test_too_few_speakers_are_refused_and_nothing_is_left(model, tiny):
    for at, file in enumerate(list(table(tiny / "test/wav.scp").values())[:8]):
        Path("corpus", str(at // 4)).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, Path("corpus", str(at // 4)))
    assert "2 speakers with two recordings" in refusal("calibrate", model, "corpus", "mine")
    assert not Path("mine").exists()
    assert "exists already" in refusal("calibrate", model, tiny / "train", "corpus")


@pytest.mark.slow
def test_degraded_calibration_gives_one_answer_everywhere(tiny, model):
    shutil.copytree(model, "model")
    for part in ("train", "dev", "test"):  # from stored features, which have no conditions
        run_tool("extract", "--nj=1", "model", tiny / part, f"model/near_epoch_2/{part}")
    changes = ["--set=score.backends={cosine: {degrade: 3}}", "--set=score.bootstrap=0"]
    run_tool("evaluate", "--config", tiny / "tiny.yaml", *changes, "model", tiny, "out")
    assert "calibration by conditions" in run_tool("info", "model").out
    assert "too few" in Path("out/report.html").read_text()
    audio, evaluated = table(tiny / "test/wav.scp"), scores("model/near_epoch_2/test/score/cosine.trials.score")
    (a, b), loaded = next(iter(evaluated)), subtools.load_model("model")
    assert loaded.compare(audio[a], audio[b]).llr == pytest.approx(evaluated[a, b], abs=0.01)

    run_tool("extract", "--nj=1", "--source=audio", "model", tiny / "test", "test")
    other = list(audio)[-1]
    write_lines("map", [f"ann {a} {other}"])
    write_lines("trials", [f"ann {b}"])
    run_tool("score", "--backend=model/backend", "--enroll-map=map", "trials", "test", "test", "scores")
    store = subtools.SpeakerStore("store", loaded)
    store.enroll("ann", [audio[a], audio[other]])
    assert store.identify(audio[b]).top[0][1] == pytest.approx(scores("scores")["ann", b], abs=0.01)
    dev = "model/near_epoch_2/dev"
    assert "was fitted on" in refusal("score", "--backend=model/backend", tiny / "dev/trials", dev, dev, "-")


@pytest.mark.slow
def test_the_recipe_and_the_option_calibrate_any_model(tiny, model):
    command = ["bash", ROOT / "egs/calibrate/run.sh", "--work-dir=.", "--nj=1", "--corpus", tiny / "dev"]
    command += ["--model", model, "--set=score.backends.cosine.far=0.001", "--set=score.backends.cosine.c_fa=7"]
    subprocess.run(command, check=True)
    thresholds = json.loads(Path("exp/backend/backend.json").read_text())["thresholds"]
    assert thresholds["far_rate"] == 0.001
    originals = table("data/degraded/utt2uniq")
    trials = {(originals[a], originals[b], label) for a, b, label in map(str.split, lines("data/degraded/trials"))}
    assert trials == set(map(tuple, map(str.split, lines(tiny / "dev/trials"))))
    assert len(originals) == 3 * 16
    options = ["--transforms=submean", "--degrade=3", "--dev", tiny / "dev"]
    run_tool("train-backend", *options, "exp/xvectors", "data/degraded/utt2spk", "backend")
    # The tiny model is at chance on degraded speech, so its decisions say nothing, but its scores can be checked.
    paths = list(table(tiny / "test/wav.scp").values())[:2]
    a, b = subtools.load_model(model).embed(paths) - np.mean(list(arrays("exp/xvectors/xvector.scp").values()), 0)
    by_recipe, by_option = (
        json.loads(run_tool("verify", "--json", "--backend", backend, model, *paths).out)
        for backend in ("exp/backend", "backend")
    )
    assert by_recipe["threshold"] == thresholds["far"]
    assert by_option["score"] == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), abs=1e-3)
    assert by_option["same_speaker"] is not None
