"""The front end in torch against the one in NumPy, which is itself tested against Kaldi."""

import numpy as np
import pytest
import soundfile
import torch

from subtools.features.cmn import CmnOptions
from subtools.features.extractors import EXTRACTORS
from subtools.features.frontend import Frontend
from subtools.nnet.frontend import TWINS, TorchFrontend

CASES = [(name, {}, CmnOptions()) for name, kind in EXTRACTORS.items() if kind in TWINS] + [
    ("fbank", {"num_mel_bins": 80, "window_type": "hamming"}, CmnOptions(cmn_window=0, norm_vars=True)),
    ("fbank", {"use_energy": True, "snip_edges": False, "remove_dc_offset": False}, CmnOptions(cmn_window=30)),
    *(("fbank", {}, CmnOptions(cmn_window=window, level_only=True)) for window in (0, 30)),
    ("fbank", {"use_energy": True, "htk_compat": True, "raw_energy": False, "log_floor": 12.0}, None),
    ("fbank", {"use_power": False, "use_log_fbank": False, "round_to_power_of_two": False}, None),
    ("mfcc", {"htk_compat": True, "energy_floor": 1e6, "subtract_mean": True}, None),
    ("mfcc", {"use_energy": False}, CmnOptions(cmn_window=40, center=False, min_cmn_window=20, norm_vars=True)),
    ("spectrogram", {"center": False, "power": 1, "log_offset": None, "mean": 3.0, "deviation": 2.0}, None),
    *((name, {}, None) for name in ("speechbrain", "redimnet")),
]


@pytest.fixture(scope="module")
def signals(tiny):
    files = sorted((tiny / "audio/train").rglob("*.wav"))[::11]
    speech = [soundfile.read(file, dtype="int16", frames=16037)[0] for file in files]
    return np.stack(speech).astype(np.float32) + 50


@pytest.mark.parametrize(("name", "options", "cmn"), CASES)
def test_the_twin_gives_the_features_of_numpy(signals, name, options, cmn):
    frontend = Frontend(EXTRACTORS[name](**options), cmn)
    expected = np.stack([frontend.apply(signal) for signal in signals])
    found = TorchFrontend(frontend)(torch.from_numpy(signals)).numpy()
    assert found.shape == expected.shape
    assert found.dtype == np.float32
    assert np.abs(found - expected).max() < 2e-3 * expected.std()


def test_dither_has_numpys_size_and_needs_a_generator():
    frontend = Frontend(EXTRACTORS["fbank"](dither=3.0))
    twin, silence = TorchFrontend(frontend), torch.zeros(1, 48000)
    expected = frontend.extract([silence[0].numpy()], np.random.default_rng(0)).features.mean(0)
    np.testing.assert_allclose(twin(silence, torch.Generator().manual_seed(0))[0].mean(0), expected, atol=0.25)
    assert twin(silence).max() < -15
