import re
from pathlib import Path

import pytest

from subtools.errors import SubtoolsError
from subtools.settings import flattened, to_yaml
from subtools.tasks import load_any_experiment
from subtools.tasks.speaker.experiment import Experiment, load_experiment
from subtools.training.experiment import BaseExperiment
from tests.support import ROOT, write_lines


@pytest.mark.parametrize(
    "path",
    [*ROOT.glob("egs/*/conf/*.yaml"), *ROOT.glob("conf/*.yaml")],
    ids=lambda path: f"{path.parts[-3]}-{path.stem}",
)
def test_shipped_experiments_load_and_stand_alone_when_saved(path):
    experiment = load_any_experiment(str(path), ["transfer.exist_model=/model"])
    Path("saved.yaml").write_text(to_yaml(experiment))
    assert load_any_experiment("saved.yaml", []) == experiment
    if experiment.task == "speaker":
        assert experiment.features.config is None
        assert experiment.frontend().features.dim >= 23


def test_bases_overrides_and_paths():
    write_lines("conf/mel.conf", ["--num-mel-bins=72"])
    write_lines(
        "conf/base.yaml", ["features: {config: mel.conf}", "optimizer:", "  learn_rate: 1e-3", "train: {epochs: 9}"]
    )
    text = "base: base.yaml\r\n# caf\xe9\r\nscheduler:\r\n  warmR.T_max: 5\r\nloss:\r\n"
    text += "egs: {valid_split_type: --per-spk}\r\n"
    Path("conf/mine.yaml").write_bytes(text.encode("cp1252"))
    changes = [
        "train.epochs=3",
        "features.options.low-freq=50",
        "augment.noise=my #1: noise",
        "augment.speeds=[0.9, 1]",
    ]
    experiment = load_experiment("conf/mine.yaml", changes)
    assert (experiment.optimizer.learn_rate, experiment.train.epochs, experiment.scheduler.warmR.T_max) == (0.001, 3, 5)
    assert (experiment.frontend().features.num_mel_bins, experiment.frontend().features.low_freq) == (72, 50)
    assert experiment.augment.noise == (str(Path("my #1: noise").absolute()),)
    assert experiment.egs.valid_split_type == "per-spk"


def test_a_task_can_take_the_model_to_start_from_by_name():
    class Named(BaseExperiment):
        @classmethod
        def resolve_model(cls, name, folder):
            return "/cache/famous" if name == "hf:a/famous" else super().resolve_model(name, folder)

    write_lines("conf/e.yaml", ["transfer: {exist_model: own.params}"])
    Path("conf/own.params").touch()
    assert Named.load("conf/e.yaml").transfer.exist_model == str(Path("conf/own.params").absolute())
    assert Named.load("conf/e.yaml", ["transfer.exist_model=hf:a/famous"]).transfer.exist_model == "/cache/famous"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epoch: 3}", "unknown setting train.epoch; did you mean train.epochs?"),
        ("epochs: 3", "did you mean .*train.epochs"),
        ("score: {backends: {mine: {topn: 3}}}", "did you mean score.backends.mine.top_n?"),
        ("model: {pooling: mean}", "model.pooling is 'mean', but should be 'statistics'"),
        ("model: {channels: 100}", "no multiple of 8"),
        ("model: {extracted_embedding: far}", "no fc1"),
        ("train: {epochs: 0}\nloss: {m: big}", "train.epochs is 0.*\n.*loss.m is 'big'"),
        ("train: {epochs: true}", "train.epochs: it takes a number"),
        ("seed: 1\nseed: 2", "e.yaml:2: .* set twice, first on line 1"),
        ("train:\n\tepochs: 3", "e.yaml:2: .*not tabs"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("features: {options: {num_mels: 40}}", "did you mean --num-mel-bins"),
        ("base: e.yaml", "its own base"),
    ],
)
def test_refusals(text, message):
    Path("e.yaml").write_text(text)
    with pytest.raises(SubtoolsError, match=message):
        load_experiment("e.yaml")


def bomb(level):
    return "\n".join(["a0: &a0 {x: 1}", *(f"a{n}: &a{n} " + level.replace("@", f"*a{n - 1}") for n in range(1, 60))])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (bomb("{a: @, b: @, c: @}"), r"e.yaml:\d+: a\d+ has more than 1,000,000 characters"),
        (bomb("[@, @, @]"), "a\\d+ has more than"),
        (bomb("{<<: [@, @, @]}"), "a\\d+.<< has more than"),
        (bomb("[@]"), "a\\d+ is nested more than 32"),
        ("seed: " + "[" * 500 + "]" * 500, "e.yaml:1: seed is nested more than"),
        ("? " + "a." * 2000 + "a\n: 1", "a.a.* is nested more than"),
        ("model: &a {x: *a}", "model.x holds an alias of itself"),
        ("seed: " + "9" * 5000, "e.yaml:1: .* no usable int"),
        ("seed: 2020-13-01", "no usable timestamp"),
        ("egs: {chunk_size: 99999999999999999999}", "egs.chunk_size: the number is too large"),
        ("loader: {batch_size: 10000000000}", "loader.batch_size is 10,000,000,000, more than the limit"),
        ("loader: {num_workers: 100000}", "loader.num_workers is 100000"),
        ("score: {bootstrap: 10000000000}", "score.bootstrap is 10,000"),
        ("task: audio_text\nsynthetic: {train_clips: 10000000000}", "synthetic.train_clips is 10,000"),
    ],
    ids=lambda value: value[-30:],
)
def test_yaml_that_would_exhaust_the_machine_is_refused_in_one_line(text, message):
    Path("e.yaml").write_text(text)
    with pytest.raises(SubtoolsError, match=message) as caught:
        load_any_experiment("e.yaml", [])
    assert "\n" not in str(caught.value)
    assert len(str(caught.value)) < 200


def test_the_limits_hold_for_overrides_and_bases_and_spare_ordinary_aliases():
    for override in ("seed=" + "[" * 500, "seed=[&a [*a]]", "seed." * 2000 + "a=1"):
        with pytest.raises(SubtoolsError, match=r"^--set seed.*(nested more|alias of itself)"):
            load_experiment(None, [override])
    for number in range(40):
        write_lines(f"{number}.yaml", [f"base: {number + 1}.yaml"])
    write_lines("40.yaml", ["augment: {noise_snr: &snr [1, 2], babble_snr: *snr}", "train: {<<: {epochs: 3}}"])
    with pytest.raises(SubtoolsError, match=r"0\.yaml: base leads through more than 32 files"):
        load_experiment("0.yaml")
    experiment = load_experiment("30.yaml", ["train.checkpoint_steps=1000000000000"])
    assert experiment.augment.babble_snr == (1, 2)
    assert experiment.train.epochs == 3


def test_every_setting_is_in_the_manual():
    documented = set(
        re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", "".join(p.read_text() for p in ROOT.glob("docs/*.md")))))
    )
    names = {name.split(".")[-1] for name in flattened(Experiment().model_dump(mode="json"))}
    assert names - documented == set()
