"""Augmentation and features in torch, on whole batches, against the workers' chain in NumPy."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from subtools.audio.effects import change_speed
from subtools.egs.chunk_examples import ChunkExamples
from subtools.egs.table import EgsDir
from subtools.features.extractors.kaldi import FbankOptions
from subtools.nnet import audio_chain, frontend
from subtools.tasks.speaker.experiment import load_experiment
from subtools.tasks.speaker.training.task import SpeakerTask
from subtools.training.trainer import Trainer
from tests.support import audio_dir, log_rows, noise, refusal, run_tool, sets, write_audio

EVERYTHING = [
    "augment={aug: specaugment, speeds: [0.9, 1, 1.1], noise: noises, rirs: rirs, babble_prob: 0.4}",
    "loader.random_offset=true",
]


@pytest.fixture(autouse=True)
def sounds():
    write_audio("noises/long.wav", noise(11))
    write_audio("noises/short.flac", noise(0.2, seed=1))
    write_audio("noises/other_rate.wav", noise(1, 22050), 22050)
    for length in (300, 4000):
        decay = np.exp(-np.abs(np.arange(length) - 70) / (length / 8))
        write_audio(f"rirs/{length}.wav", decay * noise(1, seed=length)[:length] / 20000)


def batches(tiny, egs, *changes):
    experiment = load_experiment(tiny / "tiny.yaml", changes)
    task = SpeakerTask(EgsDir(Path(egs)), experiment, torch.device("cpu"))
    return [*task.train_loader.batches(1), *(task.valid_loader.batches() if task.valid_loader else ())]


def assert_same_examples(tiny, egs, *changes):
    pairs = zip(*(batches(tiny, egs, *changes, f"loader.on_device={on}") for on in ("true", "false")), strict=True)
    for found, expected in pairs:
        assert found.keys == expected.keys
        assert found.computing > 0 == expected.computing
        assert torch.equal(found.tensors["labels"], expected.tensors["labels"])
        errors = (found.tensors["features"] - expected.tensors["features"]).abs()
        # The largest are in the weakest bins, and in the first frame, where soxr starts its filters.
        assert errors.mean() < 2e-4
        assert errors[:, 1:].max() < 0.1
        assert errors.max() < 0.5


@pytest.mark.parametrize("changes", [[], EVERYTHING, ["augment={aug: cutout, babble: noises, babble_prob: 1}"]])
def test_the_device_makes_the_examples_of_the_workers(tiny, changes):
    assert_same_examples(tiny, tiny / "wav_egs", *changes)


@pytest.mark.parametrize("kind", ["wav", "shards"])
def test_short_silent_and_resampled_recordings(tiny, kind):
    audio = {"exact": noise(1)[:8240], "silent": np.zeros(9000), "long": noise(2)}
    files = {key: write_audio(f"{key}.wav", samples) for key, samples in audio.items()}
    data = audio_dir("data", files | {"fast": write_audio("fast.flac", noise(1, 44100), 44100)})
    run_tool("compute-durations", "--nj", 1, data)
    run_tool("make-egs", "--config", tiny / "tiny.yaml", "--type", kind, "--valid-utts=0", "--nj=1", data, "egs")
    for speed in (0.8, 1.25):
        assert_same_examples(tiny, "egs", *EVERYTHING, f"augment.speeds=[{speed}]")


@pytest.mark.parametrize("speed", [0.5, 0.9, 0.937, 1.05, 1.1, 4 / 3, 2])
def test_speeds_against_soxr(speed):
    samples = noise(1).astype(np.float32)
    expected = change_speed(samples, speed)
    found = audio_chain._resampled(torch.from_numpy(samples)[None], speed)[0, : len(expected)].numpy()
    assert len(expected) == int(len(samples) / speed + 0.5)
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


def test_workers_send_16_bits_and_the_device_never_needs_a_value_on_the_host(tiny):
    egs, experiment = EgsDir(tiny / "wav_egs"), load_experiment(None, EVERYTHING)
    _, arrays = ChunkExamples(egs, egs.train, 0, experiment.augment, draw_only=True).batch(np.arange(20), 0)
    assert arrays["samples"].dtype == arrays["responses"].dtype == arrays["voices"].dtype == np.int16
    on_host = {name: arrays.pop(name).tolist() for name in ("frames", "dither_seed")}
    meta = torch.device("meta")  # whose tensors have no values
    tensors = {name: torch.from_numpy(np.asarray(array)).to(meta) for name, array in arrays.items()}
    assert audio_chain.TorchChain(egs.frontend, meta)(tensors, on_host)["features"].shape == (20, 50, 24)


def test_a_run_with_dither_resumes_exactly_with_other_workers(tiny, monkeypatch):
    changes = sets(*EVERYTHING, "loader.on_device=true", "features.options.dither=30", "train.epochs=1")
    options = ["--config", tiny / "tiny.yaml", *changes]
    run_tool("make-egs", *options, "--type=wav", tiny / "train", "egs")
    dithered, plain = (batches(tiny, egs, "loader.on_device=true")[0].tensors for egs in ("egs", tiny / "wav_egs"))
    assert not torch.allclose(dithered["features"], plain["features"], atol=0.1)
    run_tool("train", *options, "egs", "whole")
    step = Trainer._step
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_step", lambda *given: sys.exit(9) if given[1].iteration == 3 else step(*given))
        refusal("train", *options, *sets("train.checkpoint_steps=1"), "egs", "model")
    assert "step 4" in run_tool("train", *options, *sets("loader.num_workers=2"), "egs", "model").err
    assert log_rows("model") == log_rows("whole")
    torch.testing.assert_close(*(torch.load(f"{name}/final.params") for name in ("model", "whole")), rtol=0, atol=0)
    monkeypatch.delitem(frontend.TWINS, FbankOptions)
    assert "loader.on_device needs" in refusal("train", *options, "egs", "other")
