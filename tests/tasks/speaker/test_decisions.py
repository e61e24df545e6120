"""Calibration by conditions from audio to a decision, and the one that campplus comes with."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

import subtools
from subtools.audio.effects import telephone
from subtools.features.conditions import Conditions
from tests.bench import decisions
from tests.support import ROOT, arrays, lines, refusal, run_tool, scores, table, write_lines
from tests.tasks.publishers import trained


@pytest.mark.slow
def test_campplus_decides_well_on_clean_and_telephone_speech_of_other_speakers(shared):
    run_tool("import-model", "auto", trained("campplus_cn_en_common.pt"), "model")
    model, speech = subtools.load_model("campplus"), decisions.clips(shared / "data/librispeech")
    for name, change in decisions.LINES.items():
        vectors = decisions.embedded(model, speech, change)
        found = decisions.errors(model, speech, vectors, vectors)
        assert found.false_accepts <= 3, (name, found)
        assert found.misses <= 8, (name, found)


@pytest.mark.parametrize("line", decisions.LINES)
def test_telephone_speech_is_told_at_any_rate(speech, line):
    for path in table(speech / "wav.scp").values():
        Path("line.wav").write_bytes(decisions.LINES[line](soundfile.read(path)[0]))
        samples, rate = soundfile.read("line.wav")
        bandwidth = Conditions.of(samples * 32768, rate, 1).bandwidth
        assert bandwidth > 6000 if line == "clean" else 3400 < bandwidth < 4600


def test_the_telephone_line_is_as_noisy_as_g711():
    wave = 0.3 * np.sin(np.arange(8000) * 0.41)
    soundfile.write("g711.wav", wave, 8000, "ULAW")
    ours = telephone((32768 * wave).astype(np.float32), 8000, band_pass=False) / 32768
    assert np.std(ours - wave) == pytest.approx(np.std(soundfile.read("g711.wav")[0] - wave), rel=0.3)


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
    command += ["--model", model, "--set=score.backends.cosine.degrade=3"]
    command += ["--set=score.backends.cosine.transforms=submean"]  # the tiny model has too few dimensions for nap
    subprocess.run(command, check=True)
    originals = table("data/degraded/utt2uniq")
    trials = {(originals[a], originals[b], label) for a, b, label in map(str.split, lines("data/degraded/trials"))}
    assert trials == set(map(tuple, map(str.split, lines(tiny / "dev/trials"))))
    assert len(originals) == 3 * 16
    options = ["--transforms=submean", "--degrade=3", "--dev", tiny / "dev"]
    run_tool("train-backend", *options, "exp/xvectors", "data/degraded/utt2spk", "backend")
    # The tiny model is at chance on degraded speech, so its decisions say nothing, but its scores can be checked.
    paths = list(table(tiny / "test/wav.scp").values())[:2]
    a, b = subtools.load_model(model).embed(paths) - np.mean(list(arrays("exp/xvectors/xvector.scp").values()), 0)
    for backend in ("exp/backend", "backend"):
        result = json.loads(run_tool("verify", "--json", "--backend", backend, model, *paths).out)
        assert result["score"] == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b), abs=1e-3)
        assert np.isfinite(result["llr"])
        assert result["same_speaker"] is not None
