import subprocess
import sys
from pathlib import Path

import pytest

from subtools.errors import SubtoolsError
from subtools.features.extractors import EXTRACTORS
from subtools.kaldi.options import load_options
from subtools.settings import recorded, validated
from subtools.tasks import load_any_experiment
from tests import settings_reference
from tests.support import write_lines


def test_the_reference_is_current():
    assert settings_reference.PAGE.read_text() == settings_reference.page(), "run `python -m tests.settings_reference`"


def test_an_option_file_and_yaml_give_the_same_settings():
    write_lines("c", ["--num-mel-bins=40", "--use-energy", "--low-freq=6e1", "--window-type='hamming'"])
    tree = {"num_mel_bins": 40, "use_energy": True, "low_freq": 60, "window_type": "hamming"}
    from_yaml = validated(EXTRACTORS["fbank"], tree, "e.yaml")
    assert repr(recorded(from_yaml)) == repr(recorded(load_options(EXTRACTORS["fbank"], Path("c"))))


def test_set_keeps_a_users_names_and_takes_hyphens_in_ours():
    write_lines("e.yaml", ["score: {backends: {as-norm: {scorer: plda}}}", "step_params: {alpha: 2}"])
    changes = ["score.backends.as-norm.top-n=9", "step-params.use-step=false", "model.blueprint-params.by-name.en-US=1"]
    experiment = load_any_experiment("e.yaml", changes)
    assert list(experiment.score.backends) == ["as-norm"]
    assert experiment.score.backends["as-norm"].scorer == "plda"
    assert experiment.score.backends["as-norm"].top_n == 9
    assert experiment.step_params.alpha == 2
    assert not experiment.step_params.use_step
    assert experiment.model.blueprint_params == {"by_name": {"en-US": 1}}


def test_ordinary_aliases_and_large_numbers_are_read():
    write_lines("e.yaml", ["augment: {noise_snr: &snr [1, 2], babble_snr: *snr}", "train: {<<: {epochs: 3}}"])
    experiment = load_any_experiment("e.yaml", ["train.checkpoint_steps=1e12"])
    assert experiment.augment.babble_snr == (1, 2)
    assert experiment.train.epochs == 3
    assert experiment.train.checkpoint_steps == 10**12


def aliases(level):
    return "\n".join(["a0: &a0 {x: 1}", *(f"a{n}: &a{n} " + level.replace("@", f"*a{n - 1}") for n in range(1, 60))])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epoch: 3}", "unknown setting train.epoch; did you mean train.epochs?"),
        ("epochs: 3", "did you mean .*train.epochs"),
        ("score: {backends: {mine: {topn: 3}}}", "did you mean score.backends.mine.top_n?"),
        ("model: {pooling: mean}", "model.pooling is 'mean', but should be 'statistics'"),
        ("model: {pretrained: {layers: 2}}", "model.pretrained.name is missing"),
        ("train: {epochs: 0}\nloss: {m: big}", "train.epochs is 0.*\n.*loss.m is 'big'"),
        ("train: {epochs: true}", "should be a whole number"),
        ("train: {epochs: 2.5}", "should be a whole number"),
        ("loss: {s: .nan}", "should be a number"),
        ("augment: {speeds: [1, 9]}", "augment.speeds is 9, but should be at most 2"),
        ("augment: {noise_snr: 5}", "should be a list of 2"),
        ("train: 5", "should be a section"),
        ("seed: 1\nseed: 2", "e.yaml:2: .* set twice, first on line 1"),
        ("train:\n\tepochs: 3", "e.yaml:2: .*not tabs"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("seed: 2020-13-01", "not valid YAML"),
        ("seed: " + "[" * 500 + "]" * 500, "not valid YAML"),
        ("base: e.yaml", "its own base"),
        (aliases("[@, @, @]"), "more than 100,000 values"),
        (aliases("{<<: [@, @, @]}"), "more than 100,000 values"),
        ("model: &a {x: *a}", "more than 100,000 values"),
        ("egs: {chunk_size: 99999999999999999999}", "64 bits"),
        ("loader: {batch_size: 10000000000}", "loader.batch_size is 10,000,000,000, more than the limit"),
    ],
    ids=lambda value: value[-30:],
)
def test_faults_are_named(text, message):
    Path("e.yaml").write_text(text)
    with pytest.raises(SubtoolsError, match=message):
        load_any_experiment("e.yaml", [])


def test_feature_options_load_without_yaml():
    code = "import sys, subtools.features.frontend; assert 'yaml' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
