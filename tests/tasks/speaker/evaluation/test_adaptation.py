import json
from pathlib import Path

import numpy as np
import pytest
import torch

import subtools
from subtools.audio.reader import AudioReader, ClipTable
from subtools.kaldi.datadir import DataDir
from subtools.tasks.speaker.evaluation.adaptation import verdict
from tests.support import arrays, lines, log_rows, noise, run_tool, save_arrays, sets, table, write_audio


def test_pieces_are_even_over_speakers_and_a_telephone_line_keeps_noise_out_of_the_upper_band(tiny):
    def upper_share(name):
        with AudioReader(16000) as reader:
            samples = reader.read(ClipTable(DataDir(Path(name)))[next(iter(table(f"{name}/utt2spk")))])
        power = np.abs(np.fft.rfft(samples)) ** 2
        assert len(samples) == pytest.approx(400 + 49 * 160, abs=20)
        return power[int(len(power) * 0.55) :].sum() / power.sum()

    write_audio("noises/white.wav", noise())
    noisy = sets("augment={noise: noises, noise_prob: 1, noise_snr: [0, 0]}")
    for name, changes in {"plain": [], "noisy": noisy, "phone": [*noisy, "--set=augment.telephone_prob=1"]}.items():
        run_tool("cut-pieces", "--nj=1", "--count=40", "--config", tiny / "tiny.yaml", *changes, tiny / "train", name)
        assert [len(line.split()) for line in lines(f"{name}/spk2utt")] == [6] * 8
    assert upper_share("phone") < 1e-4
    assert upper_share("plain") < 0.15 < upper_share("noisy")


@pytest.mark.slow
def test_the_choice_follows_the_development_speakers_even_where_the_test_disagrees(tiny, model):
    config = ["--config", tiny / "tiny.yaml"]
    tuning = sets(f"transfer={{exist_model: {model}, head: means}}", "model.fc1=true", "train.epochs=1")
    run_tool("train", *config, *tuning, "--set=optimizer.learn_rate=1e-9", tiny / "egs", "tuned")
    assert np.mean([float(row["train_acc"]) for row in log_rows("tuned")]) > 25  # without learning; chance is 12.5
    run_tool("cut-pieces", "--count=32", *config, tiny / "train", "work/pieces")
    rng = np.random.default_rng(0)
    for name, network, good in (("original", model, "test"), ("tuned", "tuned", "dev")):
        for data in (Path("work/pieces"), tiny / "dev", tiny / "test"):
            run_tool("extract", "--nj=1", network, data, folder := f"work/{name}/{data.name}")
            speakers = table(data / "utt2spk")
            voices = {speaker: rng.normal(size=12) * 9 * (data.name == good) for speaker in speakers.values()}
            vectors = {key: voices[speakers[key]] + rng.normal(size=12) for key in arrays(f"{folder}/xvector.scp")}
            save_arrays(f"{folder}/xvector", vectors)
    run_tool("choose-adaptation", *config, model, "tuned", "work", tiny, "exp")
    notes = " ".join(json.loads(Path("exp/results.json").read_text())["notes"])
    assert "chose the tuned network" in notes
    assert "did not help: the test EER went from 0.00%" in notes
    torch.testing.assert_close(torch.load("exp/adapted/final.params"), torch.load("tuned/final.params"))
    assert subtools.load_model("exp/adapted").compare(*list(table(tiny / "test/wav.scp").values())[:2]).llr is not None


def test_only_a_clear_gain_is_called_one():
    assert verdict(10, 5, "better").startswith("Adapting helped")
    assert all("did not clearly help" in verdict(10, 5, paired) for paired in ("not clearly different", None))
    assert "Keep the original" in verdict(10, 10, None)
