import json
import subprocess
from pathlib import Path

import pytest
import soundfile
import torch

from tests.support import ROOT, lines, noise, sets, table, write_audio, write_lines


def recipe(name, *options):
    command = ["bash", ROOT / "egs" / name / "run.sh", "--work-dir", ".", "--nj", "1", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = Path("exp/results.json")
    return done.stderr, results.exists() and json.loads(results.read_text())


@pytest.mark.slow
def test_librispeech_on_real_speech(shared):
    corpus = shared / "data" / "librispeech"
    sounds = ["--noise", shared / "data" / "esc10", "--rirs", shared / "data" / "rirs"]
    brief = sets(
        "train.epochs=3",
        "step_params.m_epochs=[0,2]",
        "model={channels: 48, aggregation_channels: 192}",
        "augment={reverb_prob: 0.05, noise_prob: 0.05}",
        "score.bootstrap=0",
    )
    _, results = recipe("librispeech", "--corpus", corpus, *sounds, *brief)
    assert lines("data/test/trials") == lines(corpus / "trials")
    assert len(lines("exp/model/config/classes")) == 5 * len(lines("data/train_filtered/spk2utt"))
    assert [len(lines(f"data/{part}/spk2utt")) for part in ("train", "dev")] == [243, 8]
    assert not results["synthetic"]
    assert results["results"][0]["calibrated"]
    assert [result["targets"] for result in results["results"]] == [1058] * 7
    assert results["eer"] < 13  # about 9; untrained, this network gives 25


@pytest.mark.slow
def test_finetune_on_six_speakers_at_8_khz(shared, model):
    for speaker in sorted((shared / "data/librispeech/test").iterdir())[:6]:
        for file in sorted(speaker.rglob("*.flac"))[::3]:
            write_audio(f"calls/{speaker.name}/{file.stem}.wav", soundfile.read(file, 64000)[0][::2], 8000)
    _, results = recipe("finetune", "--corpus=calls", "--config=telephone.yaml", "--model", model)
    assert results["results"][0]["calibrated"]
    assert "so that choice and the calibration are rough" in results["notes"][1]
    assert "helped" not in results["notes"][2]  # two test speakers cannot show that
    before, after = torch.load(model / "final.params"), torch.load("exp/model/final.params")
    moved = {name for name in before if not name.startswith("loss.") and not torch.equal(before[name], after[name])}
    assert moved
    assert not any("running" in name for name in moved)


@pytest.fixture
def voxceleb(tiny):
    """The generated speech in the layouts of VoxCeleb1 and 2, MUSAN and RIRS_NOISES."""

    def copy(part, folder, first_id, suffix):
        names = []
        for key, path in list(table(tiny / part / "wav.scp").items())[:16]:
            names.append(f"id{first_id + int(key[-5]):05d}/video_{int(key[-1]) // 2}/0000{key[-1]}.{suffix}")
            write_audio(Path("corpus", folder, names[-1]), soundfile.read(path, dtype="int16")[0])
        return names

    copy("train", "voxceleb2/dev/aac", 12, "m4a")
    others, tests = copy("dev", "voxceleb1/wav", 10001, "wav"), copy("test", "voxceleb1/wav", 10270, "wav")
    for name, files in (("veri_test2", tests), ("list_test_all2", others + tests), ("list_test_hard2", others)):
        pairs = [f"{int(a[:7] == b[:7])} {a} {b}" for a in files[::2] for b in files[1::2]]
        write_lines(f"corpus/voxceleb1/{name}.txt", pairs)
    for kind in ("noise", "music", "speech"):
        write_audio(f"corpus/musan/{kind}/source/{kind}-0000.wav", noise(2))
    for size in ("smallroom", "mediumroom"):
        write_audio(f"corpus/RIRS_NOISES/simulated_rirs/{size}/Room001/Room001-00001.wav", noise(0.01))
    return [
        "--corpus",
        "corpus",
        *sets("egs={chunk_size: 60, limit_utts: 2, valid_utts: 4}", "loader.batch_size=8", "score.bootstrap=0"),
    ]


@pytest.mark.slow
def test_voxceleb_as_the_launcher_runs_it(voxceleb):
    _, results = recipe("voxceleb", *voxceleb, *sets("train.epochs=1", "model.channels=16"))
    assert len(lines("data/train_aug/utt2spk")) == 6 * 16
    assert len(lines("data/train_aug/spk2utt")) == 4
    assert json.loads(Path("exp/model/config/frontend.json").read_text())["features"]["num_ceps"] == 80
    assert list(dict.fromkeys(result["trials"] for result in results["results"])) == [
        f"test/trials_{name}" for name in "oeh"
    ]


@pytest.mark.slow
def test_voxceleb_with_large_margin_fine_tuning(voxceleb):
    small = [
        *voxceleb,
        *sets("train.epochs=1", "model.channels=8", "model.aggregation_channels=16", "train.precision=fp32"),
    ]
    recipe("voxceleb", "--config", "resnet34.yaml", *small, "--stop-stage", "3")
    tuning = ["--config", "resnet34_lm.yaml", "--model-dir", "exp/lm", "--set", "transfer.exist_model=exp/model"]
    said, results = recipe("voxceleb", *tuning, *small, "--set", "egs.chunk_size=100")
    assert "head: loaded for all 4 classes" in said
    assert results["model"].endswith("exp/lm")
    torch.testing.assert_close(
        *(torch.load(f"exp/{m}/final.params")["loss.weight"][:4] for m in ("lm", "model")), atol=0.02, rtol=0
    )
