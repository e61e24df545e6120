import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import soundfile

from subtools.features.cmn import CmnOptions
from subtools.features.detectors import DETECTORS
from subtools.features.detectors.base import Detector
from subtools.features.extractors import EXTRACTORS
from subtools.features.frontend import Frontend
from subtools.features.options import option
from tests.support import ROOT, arrays, audio_dir, noise, refusal, run_tool, sets, write_audio


@pytest.mark.parametrize("name", EXTRACTORS)
def test_an_extractor_keeps_its_promises(name):
    frontend, samples = Frontend(EXTRACTORS[name]()), noise().astype(np.float32)
    frontend.save(Path())
    assert Frontend.load(Path()) == frontend
    frames = frontend.extract([samples[: frontend.num_samples(50)]])
    assert frames.features.shape == (50, frontend.dim)
    assert frames.features.dtype == np.float32
    assert len(frontend.extract([samples[: frontend.num_samples(50) - 1]]).features) == 49
    assert frontend.extract([]).features.shape == (0, frontend.dim)
    np.testing.assert_allclose(frontend.extract(np.split(samples, 8)).features, frontend.apply(samples), atol=1e-3)
    assert np.isfinite(frontend.apply(np.zeros(16000, np.float32))).all()
    # Uniform noise has a variance of a third of its bound's square.
    size = 160 if name == "waveform" else 400
    assert np.median(frames.log_energy) == pytest.approx(np.log(size * 8000**2 / 3), abs=0.1)


@pytest.mark.parametrize(
    ("reference", "name", "changes"),
    [
        ("speechbrain-ECAPA_TDNN", "speechbrain", {}),
        ("redimnet2-B0", "redimnet", {}),
        ("3dspeaker-CAMPPlus", "fbank", {"num_mel_bins": 80, "log_floor": np.log(128)}),
    ],
)
def test_publishers_front_ends(shared, reference, name, changes):
    wanted = json.loads((shared / "checkpoints" / f"{reference}.json").read_text())
    samples = soundfile.read(shared / "data" / wanted["audio"], dtype="int16")[0].astype(np.float32)
    features = Frontend(EXTRACTORS[name](**changes), CmnOptions(cmn_window=0)).apply(samples)
    assert len(features) == wanted["audio_frames"]
    np.testing.assert_allclose(features[[0, 100]], [*wanted["audio_features"].values()], atol=1e-3)


@pytest.mark.parametrize("window", [0, 31])
def test_level_only_cmn_removes_the_gain_and_keeps_the_spectrum(window):
    frontend = Frontend(EXTRACTORS["fbank"](), CmnOptions(cmn_window=window, level_only=True))
    samples = noise().astype(np.float32) * np.linspace(0.1, 1, 16000, dtype=np.float32)
    raw, found = frontend.raw().apply(samples), frontend.apply(samples)
    np.testing.assert_allclose(found[50], raw[50] - (raw[35:66] if window else raw).mean(), atol=1e-4)
    np.testing.assert_allclose(frontend.apply(samples / 30), found, atol=1e-3)


@pytest.mark.parametrize("folder", ["egs", "wav_egs", "model/config"])
def test_a_released_record_is_written_again_as_it_was(folder):
    """Or a new option, not marked as later, would make egs that are built again foreign to their model."""
    path = ROOT / "tests/fixtures/format1" / folder
    assert Frontend.load(path).to_json() == json.loads((path / "frontend.json").read_text())


def test_make_features_says_what_it_makes_and_knows_mfcc_options():
    data = audio_dir("data", {"a": write_audio("a.wav")})
    assert "80 columns of mfcc" in run_tool("make-features", "--nj=1", "--config", "mfcc80.conf", data).out
    assert "--type mfcc" in refusal("make-features", "--num-ceps", 7, data)
    assert "80 columns of mfcc" in run_tool("make-features", "--nj=1", *sets("features.config=mfcc80.conf"), data).out
    Path("mfcc.conf").write_text("--use-energy=false  # not --num-ceps\n")
    said = run_tool("make-features", "--nj=1", "--config", "mfcc.conf", data)
    assert "23 columns of fbank" in said.out
    assert "--type mfcc" in said.err
    run_tool("make-features", "--nj=1", "--type", "waveform", data)
    np.testing.assert_array_equal(arrays("data/feats.scp")["a"].ravel(), soundfile.read("a.wav")[0])


@dataclass(frozen=True)
class Positive(Detector):
    least: float = option(0.0, "")

    def detect(self, utterance):
        samples = np.concatenate(list(utterance.audio()))
        return samples[:: round(utterance.rate * utterance.frame_seconds)][: utterance.num_frames] > self.least


def test_a_detector_gets_the_audio_and_is_recorded(monkeypatch):
    monkeypatch.setitem(DETECTORS, "positive", Positive)
    frontend, samples = Frontend(EXTRACTORS["fbank"](), None, Positive(9), True), noise().astype(np.float32)
    frontend.save(Path())
    assert Frontend.load(Path()) == frontend
    np.testing.assert_array_equal(frontend.apply(samples), frontend.raw().apply(samples)[samples[::160][:98] > 9])
