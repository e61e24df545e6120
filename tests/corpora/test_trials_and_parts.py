from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from subtools.backend.transforms import unit_length
from subtools.features.sources import NetworkInput
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.trials import read_trials
from subtools.metrics.roc import Roc
from subtools.nnet.encoders import build_network
from subtools.tasks.speaker.experiment import load_experiment
from subtools.tasks.speaker.model.network import TorchEmbedder
from tests.support import ROOT, lines, make_dir, refusal, run_tool, table, write_audio, write_lines

KEYS = [f"{speaker}-{session}-{take}" for speaker in "abcde" for session in range(3) for take in range(2)]
GENDERS = dict(zip("abcde", "mfmff", strict=True))


@pytest.fixture
def data():
    # Session 0 of a and of b is one call.
    sessions = [f"{key} {key[:3].replace('b-0', 'a-0')}" for key in KEYS]
    genders = [" ".join(pair) for pair in GENDERS.items()]
    return make_dir("data", utt2spk=[f"{key} {key[0]}" for key in KEYS], utt2session=sessions, spk2gender=genders)


@pytest.mark.parametrize("same_gender", [False, True])
@pytest.mark.parametrize("same_session", [False, True])
def test_without_a_bound_the_trials_are_all_allowed_pairs(data, same_gender, same_session):
    session = table("data/utt2session")
    expected = [
        f"{a} {b} {'target' if a[0] == b[0] else 'nontarget'}"
        for a, b in combinations(KEYS, 2)
        if (same_session or session[a] != session[b]) and (not same_gender or GENDERS[a[0]] == GENDERS[b[0]])
    ]
    options = [f"--same-gender={same_gender}", f"--same-session={same_session}"]
    assert run_tool("make-trials", *options, data, "-").out.splitlines() == expected


def test_the_draw_is_bounded_and_seeded(data):
    draws = [
        run_tool("make-trials", "--max-trials", 40, "--seed", seed, data, "-").out.splitlines() for seed in (1, 1, 2)
    ]
    assert draws[0] == draws[1] != draws[2]
    assert 35 <= len(set(draws[0])) == len(draws[0]) <= 40
    assert sum(line.endswith(" target") for line in draws[0]) == 20


def test_one_session_for_each_speaker(data):
    write_lines("data/utt2session", [f"{key} {key[0]}" for key in KEYS])
    assert "will be too low" in run_tool("make-trials", data, "trials").err
    assert "--same-session true" in refusal("make-trials", "--same-session", "false", data, "trials")


@pytest.mark.parametrize("kind", ["folder", "manifest", "data directory"])
def test_speakers_are_held_out_of_any_corpus(kind):
    paths = [write_audio(f"corpus/{speaker}/{take}.wav") for speaker in "abcdefgh" for take in range(2)]
    write_lines("list.csv", ["path,speaker", *(f"{path},{path.parent.name}" for path in paths)])
    run_tool("import-corpus", "folder", "corpus", "kaldi")
    corpus = {"folder": "corpus", "manifest": "list.csv", "data directory": "kaldi"}[kind]
    run_tool("prepare-data", "--set", "corpus.dev_speakers=2", corpus, "data")
    parts = [list(table(f"data/{part}/spk2utt")) for part in ("train", "dev", "test")]
    assert list(map(len, parts)) == [4, 2, 2]
    assert sorted(speaker for part in parts for speaker in part) == list("abcdefgh")
    assert len(lines("data/test/trials")) == 6
    run_tool("prepare-data", corpus, "data")
    assert not Path("data/dev/trials").exists()
    assert "2 to train on" in refusal("prepare-data", "--set", "corpus.test_speakers=7", corpus, "data")


def test_the_generated_corpus_is_seeded_and_its_phone_times_are_true(tiny):
    run_tool("generate-corpus", "--config", tiny / "tiny.yaml", "same")
    run_tool("generate-corpus", "--config", tiny / "tiny.yaml", "--set", "seed=1", "other")
    name = "audio/test/test0001/test0001-002.wav"
    assert (tiny / name).read_bytes() == Path("same", name).read_bytes() != Path("other", name).read_bytes()
    assert not table("same/train/spk2utt").keys() & table("same/test/spk2utt").keys()
    samples, rate = soundfile.read(tiny / name)
    phones = [line.split()[2:] for line in lines("same/test/phones.ctm") if line.startswith("test0001-002 ")]
    assert sum(float(length) for _, length, _ in phones) == pytest.approx(len(samples) / rate)
    assert [phone for *_, phone in phones if phone != "sil"] == table("same/test/text")["test0001-002"].split()
    levels = {
        phone: samples[int(float(start) * rate) :][: int(float(length) * rate)].std() for start, length, phone in phones
    }
    vowels = [level for phone, level in levels.items() if phone[0] in "aeiu"]
    assert np.min(vowels) > 2 * levels["sil"]


def test_an_untrained_network_does_badly_on_the_generated_speech():
    run_tool("generate-corpus", "--set", "synthetic={train_speakers: 2, dev_speakers: 0}", ".")
    experiment = load_experiment(ROOT / "egs/quickstart/conf/experiment.yaml")
    torch.manual_seed(0)
    network, trials = build_network(80, experiment.model).eval(), read_trials(Path("test/trials"))
    features = NetworkInput(DataDir(Path("test")), experiment.frontend(), None, Counter())
    vectors = TorchEmbedder(network, "near")([features(key) for key in trials.ids])
    vectors = unit_length(vectors - vectors.mean(0))
    eer = Roc(np.vecdot(vectors[trials.enroll], vectors[trials.test]), trials.values == 1).eer()
    print(f"untrained: {eer:.1f}%")
    assert eer > 25


def test_a_corpus_keeps_its_own_parts_and_a_second_run_keeps_the_users_work():
    for part, speakers in (("Train", "ab"), ("valid", "cd"), ("Test", "ef")):
        for name in (f"corpus/{part}/{speaker}/{take}.wav" for speaker in speakers for take in range(2)):
            write_audio(name)
    write_lines("corpus/trials.txt", ["1 e/0.wav e/1.wav", "0 Test/e/0.wav f-1"])
    run_tool("prepare-data", "corpus", "data")
    assert lines("data/test/trials") == ["e-0 e-1 target", "e-0 f-1 nontarget"]
    assert list(table("data/dev/spk2utt")) == ["c", "d"]
    run_tool("make-features", "--nj", 1, "data/train")
    run_tool("prepare-data", "corpus", "data")
    assert Path("data/train/feats.scp").exists()
    assert "synthetic data would replace" in refusal("generate-corpus", "data")
    assert "refused to overwrite" in refusal("make-trials", "data/test", "data/test/utt2spk")


@pytest.mark.parametrize("own_parts", [False, True])
def test_development_speakers_come_from_neither_test_nor_training(own_parts):
    for number in range(40):
        part = ("test" if number < 8 else "train") * own_parts
        for take in "ab":
            write_audio(Path("corpus", part, f"s{number}", f"{take}.wav"))
    run_tool("prepare-data", *["--set=corpus.dev_speakers=4"] * own_parts, "corpus", "data")
    speakers = [set(table(f"data/{part}/utt2spk").values()) for part in ("train", "dev", "test")]
    assert [*map(len, speakers), len(set.union(*speakers))] == [28, 4, 8, 40]
    assert Path("data/dev/trials").exists()
