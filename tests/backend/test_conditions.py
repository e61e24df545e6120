import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

from subtools.backend.backend import Backend
from tests.support import ROOT, lines, refusal, run_tool, save_arrays, scores, write_lines


def speakers(name, count, seed, kinds=("wide", "phone")):
    """Vectors in a folder. A telephone line adds one direction to all, so any two such score high."""
    rng, vectors, conditions = np.random.default_rng(seed), {}, []
    for number in range(count):
        voice = rng.normal(size=30)
        for take, kind in enumerate(kinds * 2):
            key = f"{name}{number:02d}-{take}-{kind}"
            vectors[key] = voice + 0.6 * rng.normal(size=30) + 1.5 * (kind == "phone")
            conditions.append(f"{key} {rng.uniform(3, 6)} {3900 if kind == 'phone' else 8000} {rng.uniform(25, 40)}")
    Path(name).mkdir()
    save_arrays(f"{name}/xvector", vectors)
    write_lines(f"{name}/utt2conditions", conditions)
    write_lines(f"{name}/utt2spk", [f"{key} {key.split('-')[0]}" for key in vectors])
    run_tool("make-trials", name, f"{name}/trials")


def fit(*options):
    return run_tool("train-backend", "--transforms=none", "--dev=dev", *options, "dev", "dev/utt2spk", "backend").err


def score(trials="test/trials", backend="backend"):
    return run_tool("score", "--backend", backend, trials, "test", "test", "scores").err


def false_accepts(*kinds):
    limit = Backend.load(Path("backend")).thresholds["eer"]
    pairs = [(a.split("-"), b.split("-"), value) for (a, b), value in scores("scores").items()]
    return np.mean([value >= limit for a, b, value in pairs if a[0] != b[0] and {a[2], b[2]} == set(kinds)])


def test_one_threshold_holds_for_each_pair_of_conditions():
    speakers("dev", 50, 0)
    speakers("test", 30, 1)
    fit()
    score()
    assert false_accepts("phone") > 0.5
    fit("--quality=conditions")
    assert "warning" not in score()
    assert max(false_accepts("phone"), false_accepts("wide")) < 0.02
    assert false_accepts("phone", "wide") < 0.1
    forwards = scores("scores")
    score(write_lines("backwards", [f"{b} {a}" for a, b in forwards]))
    assert list(scores("scores").values()) == pytest.approx(list(forwards.values()), abs=1e-4)

    Path("test/utt2conditions").unlink()
    assert "taken as typical" in score()
    write_lines("test/utt2conditions", ["test00-0-wide 3 wide"])
    assert "is damaged" in refusal("score", "--backend=backend", "test/trials", "test", "test", "scores")


@pytest.mark.parametrize("options", [["--transforms=nap", "--nap-dim=1"], ["--transforms=telephone-wccn"]])
def test_transforms_remove_what_the_line_adds(options):
    speakers("dev", 50, 0)
    speakers("test", 30, 1)
    fit(*options)
    score()
    assert false_accepts("phone") < 0.02


def test_transforms_refuse_vectors_that_cannot_show_them():
    speakers("dev", 50, 0, ("wide",))
    assert "both telephone and wideband" in refusal(
        "train-backend", "--transforms=telephone", "dev", "dev/utt2spk", "b"
    )
    assert "at most 29" in refusal("train-backend", "--transforms=nap", "--nap-dim=30", "dev", "dev/utt2spk", "b")


def test_a_stored_calibration_by_conditions_scores_as_it_did():
    stored = ROOT / "tests/fixtures/conditions"
    shutil.copytree(stored / "vectors", "test")
    run_tool("score", "--backend", stored / "backend", "test/trials", *["ark:test/xvector.ark"] * 2, "scores")
    assert scores("scores") == pytest.approx(scores("test/scores"), abs=1e-4)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("4 3900 30", "a narrower bandwidth (3900 Hz)"),
        ("1 8000 30", "less speech (1.0 s"),
        ("4 8000 9", "more noise or reverberation (9 dB"),
        ("40 7000 22", None),
    ],
)
def test_unlike_audio_draws_one_warning_that_says_how(row, said):
    speakers("dev", 60, 0, ("wide",))
    speakers("test", 3, 1, ("wide",))
    fit()
    write_lines("test/utt2conditions", [f"test00-0-wide {row}", *lines("test/utt2conditions")[1:]])
    warned = score()
    assert warned.count("was fitted on") == bool(said)
    assert not said or f"test00-0-wide has {said}" in warned
    assert "was fitted on" not in score(write_lines("others", ["test01-0-wide test02-0-wide"]))


def test_doubtful_thresholds_are_said_once_at_use(monkeypatch):
    speakers("dev", 4, 0, ("wide",))
    assert "4 target and 24 non-target trials, too few" in fit()
    backend = Backend.load(Path("backend"))
    backend.thresholds["far"] = backend.thresholds["eer"] - 1
    said = []
    monkeypatch.setattr(logging.getLogger("subtools.backend.backend"), "warning", lambda _, text: said.append(text))
    assert backend.threshold(0.5, "eer") == 0.5
    assert not said
    for wanted in (None, "eer", "far", "far"):
        backend.threshold(wanted, "eer")
    assert len(said) == 3
    assert "eer rests on" in said[0]
    assert "far rests on" in said[1]
    assert "looser than eer" in said[2]


def test_a_cost_of_false_accepts_sets_the_default_threshold():
    speakers("dev", 30, 0)
    fit("--c-fa=20")
    backend = Backend.load(Path("backend"))
    assert backend.threshold(None, "eer") == pytest.approx(np.log(20)) != backend.threshold("eer", "eer")
    assert backend.threshold(None, "far") == backend.thresholds["far"]


@pytest.mark.parametrize("options", [["--far=0.001"], ["--far=0.001", "--c-fa=2"], ["--far=0.01"]])
def test_a_rate_that_is_asked_for_sets_the_default_threshold(options):
    speakers("dev", 60, 0)
    speakers("test", 60, 1)
    fit(*options)
    score()
    strangers = [value for (a, b), value in scores("scores").items() if a[:6] != b[:6]]
    backend = Backend.load(Path("backend"))
    accepted = np.mean(np.array(strangers) >= backend.threshold(None, "eer"))
    assert 1 / 4 < accepted / backend.thresholds["far_rate"] < 4


def test_a_back_end_without_conditions_or_cautions_keeps_the_first_format():
    speakers("dev", 50, 0)
    Path("dev/utt2conditions").unlink()
    fit()
    record = json.loads(Path("backend/backend.json").read_text())
    first = json.loads((ROOT / "tests/fixtures/format1/model/backend/backend.json").read_text())
    assert record.keys() - {"target_quantiles"} == first.keys()
    assert record["calibration"].keys() == first["calibration"].keys()
    assert record["format_version"] == 1
    assert "--source audio" in refusal("train-backend", "--dev=dev", "--quality=conditions", "dev", "dev/utt2spk", "b")


def test_error_rates_at_a_threshold():
    write_lines("trials", ["a b target", "a c target", "a d nontarget", "b d nontarget", "c d nontarget"])
    write_lines("scores", ["a b 2", "a c -1.5", "a d -1", "b d -3", "c d -2"])
    record = json.loads(run_tool("metrics", "--json", "--threshold", "-1", "trials", "scores").out)
    assert (record["misses"], record["false_accepts"]) == pytest.approx((50, 100 / 3))
    assert "0.000% misses, 33.333% false accepts" in run_tool("metrics", "--threshold=-1.5", "trials", "scores").out
