from pathlib import Path

import pytest

from subtools.errors import SubtoolsError
from subtools.settings import to_yaml
from subtools.tasks import load_any_experiment
from subtools.tasks.speaker.experiment import load_experiment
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
    ("override", "message"),
    [
        ("model.channels=100", "no multiple of 8"),
        ("model.extracted_embedding=far", "no fc1"),
        ("features.options.num_mels=40", "did you mean --num-mel-bins"),
        ("score.backends.a/b.scorer=cosine", "names a folder"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(override, message):
    with pytest.raises(SubtoolsError, match=message):
        load_experiment(None, [override])
