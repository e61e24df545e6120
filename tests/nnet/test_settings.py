import re
import subprocess
import sys

import pytest
import torch

from subtools.errors import SubtoolsError
from subtools.nnet.encoders import ENCODERS, build_network
from subtools.nnet.layers import AffineBlock
from subtools.nnet.settings import ModelSettings, StepSettings
from subtools.settings import read_yaml, recorded, validated
from subtools.tasks.speaker.experiment import load_experiment
from tests.support import ROOT, arrays, run_tool, write_lines


def test_every_encoder_is_checked_without_torch():
    code = (
        "import sys; from subtools.nnet.settings import ENCODERS, ModelSettings;"
        "[ModelSettings(encoder=name) for name in ENCODERS if name != 'blueprint']; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_record_of_a_released_model_gains_no_key():
    record = read_yaml(ROOT / "tests/fixtures/format1/model/config/experiment.yaml")["model"]
    assert recorded(ModelSettings(**record)) == record


@pytest.mark.parametrize("encoder", [name for name in ENCODERS if name != "blueprint"])
def test_a_record_holds_the_encoders_own_settings_and_reads_back(encoder):
    settings = ModelSettings(encoder=encoder)
    record = recorded(settings)
    assert record.get("encoder_params", {}).keys() == ENCODERS[encoder].constant("PARAMS", {}).keys()
    assert ModelSettings(**record) == settings


@pytest.mark.parametrize("encoder", ["campplus", "eres2netv2", "redimnet2", "ecapa-paper"])
def test_a_later_setting_that_differs_from_the_encoders_default_is_recorded(encoder):
    settings = ModelSettings(encoder=encoder, variance_epsilon=1e-7, fc2_params={"bias": True})
    assert ModelSettings(**recorded(settings)) == settings


@pytest.mark.parametrize(
    ("model", "phrase"),
    [
        ({"encoder": "campplus", "encoder_params": {"layer": [1]}}, "unknown setting layer; did you mean layers"),
        ({"encoder": "eres2netv2", "encoder_params": {"scale": 0}}, "scale is 0, but should be greater than 0"),
        ({"encoder": "eres2netv2", "encoder_params": {"scale": True}}, "should be a whole number"),
        ({"encoder": "redimnet2", "encoder_params": {"blocks": []}}, "cannot be empty"),
        ({"encoder_params": {"scale": 2}}, "ecapa has no encoder_params"),
        ({"encoder": "campplus", "channels": 30}, "no multiple of 4"),
        ({"encoder": "cam++"}, "'campplus'"),
        ({"encoder": "blueprint"}, "needs `blueprint: FILE`"),
    ],
)
def test_faults_are_named(model, phrase):
    with pytest.raises(SubtoolsError, match=phrase):
        validated(ModelSettings, model, "mine.yaml")


@pytest.mark.parametrize(("encoder", "channels"), [("ecapa", 64), ("resnet34", 4), ("redimnet2", 2)])
def test_a_fraction_of_the_usual_width_is_recorded_as_channels(encoder, channels):
    assert recorded(ModelSettings(encoder=encoder, channels=0.125))["channels"] == channels


def test_the_launchers_dictionaries_are_settings():
    layer = {"nonlinearity": "leaky_relu", "nonlinearity_params": {"inplace": True, "negative_slope": 0.5}, "bn": False}
    block, x = AffineBlock(4, 4, ModelSettings(fc2_params=layer).fc2_params), torch.randn(9, 4)
    torch.testing.assert_close(block(x), torch.maximum(block.affine(x), block.affine(x) / 2))
    assert StepSettings(T=None, s=False, s_tuple=(30, 12), s_list=None) == StepSettings()


def test_the_manuals_blueprint_runs_on_top_of_another_encoder(tiny):
    page = (ROOT / "docs/networks.md").read_text().partition("## Your own encoder")[2]
    write_lines("mine.py", [re.search(r"```python\n(.*?)```", page, re.S)[1]])
    options = re.findall(r"--set (\S+)", re.search(r"```bash\n(.*?)```", page, re.S)[1])
    write_lines("other.yaml", [f"base: {tiny}/tiny.yaml", "model: {encoder: campplus, encoder_params: {bn_size: 2}}"])
    run_tool("train", "--config", "other.yaml", *(f"--set={option}" for option in options), tiny / "egs", "model")
    assert torch.load("model/final.params")["encoder.0.weight"].shape == (256, 24)
    run_tool("extract", "--nj", 1, "model", tiny / "test", "vectors")
    assert {len(vector) for vector in arrays("vectors/xvector.scp").values()} == {12}


@pytest.mark.parametrize(("name", "millions"), [("campplus", 7.18), ("redimnet2", 1.1)])
def test_the_voxceleb_configs_build_the_published_sizes(name, millions):
    experiment = load_experiment(ROOT / f"egs/voxceleb/conf/{name}.yaml")
    network = build_network(experiment.frontend().dim, experiment.model)
    assert sum(weight.numel() for weight in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.05)
