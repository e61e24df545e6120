import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from subtools.backend.backend import Backend
from subtools.backend.vectors import Vectors
from subtools.features.frontend import Frontend
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.trials import read_trials
from subtools.tasks.speaker.evaluation.results import Results
from subtools.tasks.speaker.evaluation.trial_sets import TrialSet
from subtools.tasks.speaker.experiment import load_experiment
from subtools.tasks.speaker.model.description import ModelDescription
from tests.support import lines, make_dir, refusal, run_tool, tone, write_audio, write_lines

KEYS = [f"s{speaker:02}-{take}" for speaker in range(12) for take in range(4)]


def saved_run(name, spread, *changes, data="data/test", drawn=False, copy=None):
    """A run on generated vectors, whose speakers are the harder to tell apart the greater the `spread`."""
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(12, 16)).repeat(4, 0) + spread * rng.normal(size=(48, 16))
    test = TrialSet(DataDir(Path(data)), Path(name, "vectors"), Vectors(name, KEYS, matrix.astype(np.float32)))
    experiment = load_experiment(None, ["score.bootstrap=0", "score.audio_seconds=0", *changes])
    results = Results(ModelDescription(Path("model")), experiment)
    backend = Backend(thresholds={"eer": 0.3, "far": 0.6, "far_rate": 0.01})
    with pytest.MonkeyPatch.context() as patch:
        if not drawn:
            patch.setattr("subtools.tasks.speaker.evaluation.report.picture", lambda *_: "")
        results.add("test/trials", "near_epoch_2", "cosine", backend, test, read_trials(Path(data, "trials")))
        results.add_failure("test/trials", "near_epoch_2", "plda", OSError(f"no {Path('my plda').absolute()}/mean"))
        return results.save(Path(name), copy)


@pytest.fixture(autouse=True)
def data(isolated, model):
    Path("model").symlink_to(model)
    audio = write_audio("a <b>.wav", tone(3))
    kinds = {True: "target", False: "nontarget"}
    return make_dir(
        "data/test",
        utt2spk=[f"{key} {key[:3]}" for key in KEYS],
        wav_scp=[f"{key} {audio}" for key in KEYS],
        utt2room=[f"{key} <i>{key[-1]}" for key in KEYS],
        trials=[f"{a} {b} {kinds[a[:3] == b[:3]]}" for a in KEYS for b in KEYS if a < b],
    )


def compared(*arguments):
    return json.loads(run_tool("compare-runs", "--json", "--bootstrap=100", *arguments).out)


def test_runs_are_compared_with_the_first():
    records = [
        saved_run("exp/$old", 1.5),
        saved_run("exp/new", 0.6, "score.backends.cosine.transforms=whiten"),
        saved_run("exp/twin", 1.51),
    ]
    found = compared("--report=runs.html", "exp/$old", "exp/new/results.json", "exp/twin")
    assert [run["eer"] for run in found["runs"]] == pytest.approx([record["eer"] for record in records])
    assert [run["eer_change"]["verdict"] for run in found["runs"][1:]] == ["better", "not clearly different"]
    assert found["settings"] == {"backend.transforms": [["submean"], ["whiten"], ["submean"]]}
    assert "whiten" in Path("runs.html").read_text()

    write_lines("some", lines("data/test/trials")[:500])
    assert compared("--trials=some", "exp/$old", "exp/new")["trials"] == 500
    Path("moved").mkdir()
    for folder in ("data", "exp"):
        shutil.move(folder, "moved")
    shutil.copy("moved/exp/new/results.json", "moved/exp")
    assert "baseline" in run_tool("compare-runs", "--bootstrap=20", "moved", "moved").out


def test_runs_that_cannot_be_compared_are_refused(data):
    saved_run("a", 1.5)
    shutil.copytree("a", "copy")
    saved_run("a", 0.6)
    assert "later run has replaced" in refusal("compare-runs", "a", "copy")
    assert "only one" in refusal("compare-runs", "a")
    assert "has no results.json" in refusal("compare-runs", "a", "data")
    assert "did you mean cosine" in refusal("compare-runs", "--backend=cosin", "a", "a")
    write_lines("asr.json", ['{"format_version": 1, "task": "asr", "results": {}}'])
    assert "speaker verification" in refusal("compare-runs", "a", "asr.json")
    shutil.copytree(data, "other")
    write_lines("other/trials", [" ".join([b, a, kind]) for a, b, kind in map(str.split, lines(data / "trials"))])
    saved_run("b", 1, data="other")
    assert "test-model" in refusal("compare-runs", "a", "b")


def test_the_report_has_the_groups_the_thresholds_and_the_sound():
    result, _ = saved_run("run", 1.5, "score.audio_seconds=0.5", drawn=True)["results"]
    measured = json.loads(run_tool("metrics", "--json", "--threshold=0.6", "data/test/trials", result["scores"]).out)
    assert result["thresholds"][1] == {"name": "far"} | {
        name: pytest.approx(measured[name]) for name in ("threshold", "misses", "false_accepts")
    }
    page = Path("run/report.html").read_text()
    assert "By room" in page
    assert "test &lt;i&gt;2" in page
    assert "a &lt;b&gt;.wav" in page
    assert "intervals" not in page
    samples, rate = soundfile.read(Path("run", re.search(r'<audio [^>]*src="([^"]+)', page)[1]))
    assert len(samples) / rate == pytest.approx(0.5, abs=0.1)
    assert np.abs(np.fft.rfft(samples, rate)).argmax() == pytest.approx(440, abs=3)


def test_pages_hold_no_sound_and_none_of_the_users_folders(model, tmp_path, monkeypatch):
    saved_run(str(tmp_path / "one/run"), 1.5, "score.audio_seconds=0.5", copy=Path("with the model"))
    saved_run("two/run", 1.0)
    Path("deep/er").mkdir(parents=True)
    monkeypatch.chdir("deep/er")
    run_tool(
        "compare-runs", "--report", tmp_path / "runs.html", tmp_path / "one/run", f"../../../{tmp_path.name}/two/run"
    )
    monkeypatch.chdir(tmp_path)
    pages = {
        name: Path(name).read_text() for name in ("one/run/report.html", "with the model/report.html", "runs.html")
    }
    for page in pages.values():
        assert "audio/mpeg" not in page
        for folder in (tmp_path.name, tmp_path.parent.name, model.parent.name, "my plda"):
            assert folder not in page
    assert "not fitted: no .../mean" in pages["one/run/report.html"]
    assert ".../run (2)" in pages["runs.html"]
    assert "<audio" not in pages["with the model/report.html"]
    assert not list(Path("with the model").rglob("*.mp3"))
    assert Path("one/run/report_audio").stat().st_mode & 0o077 == 0

    saved_run("one/run", 1.5)
    assert not Path("one/run/report_audio").exists()


def test_the_options_of_a_detector_that_is_not_used_are_not_recorded(model):
    assert saved_run("with", 1.5)["settings"]["features"]["vad_options"]
    Path("model").unlink()
    shutil.copytree(model, "model")
    replace(Frontend.load(model / "config"), vad=None, voiced_only=False).save(Path("model/config"))
    assert "vad_options" not in saved_run("without", 1.5)["settings"]["features"]
