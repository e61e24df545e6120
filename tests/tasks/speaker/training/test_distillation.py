"""Training towards a teacher's x-vectors."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from scipy import signal

import subtools
from subtools.egs.table import EgsDir
from subtools.tasks.speaker.experiment import load_experiment
from subtools.tasks.speaker.training.task import SpeakerTask
from tests.support import arrays, log_rows, run_tool, sets, table, write_lines
from tests.tasks.speaker.training.test_training import CPU, train


def make_egs(tiny, data, *changes, fails=False):
    return run_tool("make-egs", "--config", tiny / "tiny.yaml", *sets(*changes), "--nj=1", data, "egs", fails=fails)


def centred(vectors):
    vectors = np.array(list(vectors))
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors - vectors.reshape(-1, vectors.shape[-1]).mean(0)


@pytest.mark.parametrize("kind", ["wav", "shards"])
def test_an_example_is_drawn_towards_its_own_utterance_at_its_own_speed(tiny, model, kind):
    for name in ("wav.scp", "utt2spk", "utt2dur"):  # ids that a shard's key must escape
        write_lines(f"data/{name}", [f"{key}.a-1 {value}" for key, value in table(tiny / "train" / name).items()])
    changes = (f"egs={{type: {kind}, teacher: {model}}}", "augment.speeds=[1.25, 1]", "loss.teacher_weight=3")
    make_egs(tiny, "data", *changes)
    teacher, files = subtools.load_model(model), table("data/wav.scp")
    audio = [soundfile.read(file)[0] for file in files.values()]
    at_speeds = [teacher.embed([signal.resample_poly(x, 4, down) for x in audio], 16000) for down in (4, 5)]
    expected = dict(zip(files, centred(map(np.asarray, at_speeds)).swapaxes(0, 1), strict=True))

    task = SpeakerTask(EgsDir(Path("egs")), load_experiment(tiny / "tiny.yaml", changes), CPU)
    batch = next(task.train_loader.batches())
    is_fast = [task.classes[label].startswith("sp1.25-") for label in batch.tensors["labels"]]
    assert 0 < sum(is_fast) < len(is_fast)
    utterances = [key.replace("%2E", ".").rpartition("-")[0] for key in batch.keys]
    targets = torch.tensor(np.array([expected[key][int(fast)] for key, fast in zip(utterances, is_fast, strict=True)]))
    task.model.register_forward_hook(lambda *_: targets.float())
    assert task.loss(batch)[1]["teacher_loss"] < 0.05
    targets = -targets
    assert task.loss(batch)[1]["teacher_loss"] > 5.95


def test_the_student_comes_to_resemble_its_teacher_and_no_other_can_take_over(tiny, model):
    shutil.copytree(model, "teacher")
    changes = ("egs.teacher=teacher", "loss.teacher_weight=100", "seed=5", "train.epochs=10", "augment.mixup=true")
    make_egs(tiny, tiny / "nosil", *changes)
    shutil.rmtree("teacher")  # the egs have all that training needs
    train(tiny, "student", *changes, egs="egs")
    assert "train_teacher_loss" in log_rows("student")[0]
    for name, folder in (("taught", "student"), ("teaching", model)):
        run_tool("extract", "--nj=1", folder, tiny / "train", name)
    taught, teaching = (
        torch.tensor(centred(arrays(f"{name}/xvector.scp").values())) for name in ("taught", "teaching")
    )
    assert torch.cosine_similarity(taught, teaching).mean() > 0.5  # unrelated networks give about 0

    shutil.copytree("student", "teacher")
    make_egs(tiny, tiny / "nosil", *changes)
    assert "the teacher" in train(tiny, "student", *changes, "train.epochs=11", egs="egs", fails=True).err
    make_egs(tiny, tiny / "nosil", "seed=5")
    assert "has no x-vectors of a teacher at speed 1" in train(tiny, "other", *changes, egs="egs", fails=True).err


def test_a_teacher_that_cannot_teach_is_refused_before_any_work(tiny, model):
    wrong_size = make_egs(tiny, tiny / "nosil", f"egs.teacher={model}", "model.embd_dim=8", fails=True)
    assert "set model.embd_dim=12" in wrong_size.err
    assert "did you mean campplus" in make_egs(tiny, tiny / "nosil", "egs.teacher=camplus", fails=True).err
    shutil.copytree(tiny / "nosil", "mute", ignore=shutil.ignore_patterns("wav.scp"))
    assert "egs.teacher needs the audio" in make_egs(tiny, "mute", f"egs.teacher={model}", fails=True).err
    assert not Path("egs").exists()


def test_there_is_no_teacher_by_default():
    assert run_tool("show-config", "--get=egs.teacher", "--get=augment.speeds").out == "none\n1.0\n"
