"""Slips and lists of people who use the tools for the first time."""

import shutil

import numpy as np
import pytest
import soundfile
import torch

import subtools
from subtools.corpora.synthesis import Voice, speak
from tests.support import refusal, run_tool


@pytest.fixture
def call(tmp_path, monkeypatch):
    """A stereo call.wav with a voice in each channel, and each as 0.wav and 1.flac, in the current directory."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    voices = [speak(Voice.draw(rng), 2.5, rng)[0][:32000] for _ in range(2)]
    both = np.stack([0.5 * voice / np.abs(voice).max() for voice in voices], 1)
    for name, samples in {"call.wav": both, "0.wav": both[:, 0], "1.flac": both[:, 1]}.items():
        soundfile.write(name, samples, 16000)
    return tmp_path


def test_an_average_keeps_a_users_file_of_its_name(model, tmp_path):
    model = shutil.copytree(model, tmp_path / "model")
    (model / "best.params").write_text("mine")
    for _ in range(2):
        run_tool("average-checkpoints", "--last", "1", "--name", "best", model)
    assert [path.read_text() for path in model.glob(".backup/*/best.params")] == ["mine"]
    assert "one of the inputs" in refusal("average-checkpoints", "--epochs", "best,1", "--name", "best", model)


def test_segments_keep_their_sessions(call):
    (call / "data").mkdir()
    for name, line in {"wav.scp": "a 0.wav", "utt2spk": "a ann", "utt2session": "a monday"}.items():
        (call / "data" / name).write_text(f"{line}\n")
    run_tool("segment-speech", "--nj", "1", "data", "speech")
    assert (call / "speech/utt2session").read_text().startswith("a-0000 monday\n")


def test_an_archive_takes_tensors_with_gradients(tmp_path):
    row = torch.ones(2, requires_grad=True)
    subtools.write_archive(tmp_path / "a.ark", {"vector": row.bfloat16(), "rows": [row, 2 * row]})
    found = {key: value.tolist() for key, value in subtools.read_archive(tmp_path / "a.ark")}
    assert found == {"vector": [1, 1], "rows": [[1, 1], [2, 2]]}
