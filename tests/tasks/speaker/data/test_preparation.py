from pathlib import Path

import pytest

from tests.support import lines, refusal, run_tool, table, write_audio, write_lines


def speakers(part):
    return set(table(f"data/{part}/utt2spk").values())


def corpus(folder, numbers, takes=("a", "b"), name="s{}"):
    for number in numbers:
        for take in takes:
            write_audio(Path(folder, name.format(number), f"{take}.wav"))


def test_a_corpus_with_its_own_parts_spares_development_speakers_unless_told_not_to():
    corpus("corpus/train", range(12))
    corpus("corpus/test", (20, 21))
    for _ in range(2):
        run_tool("prepare-data", "corpus", "data")
        assert len(speakers("dev")) == 3
        assert speakers("train") == {f"s{at}" for at in range(12)} - speakers("dev")
        assert len(lines("data/dev/trials")) == 15
    assert "too small" not in run_tool("prepare-data", "--set=corpus.dev_speakers=0", "corpus", "data").err
    assert len(speakers("train")) == 12
    assert not Path("data/dev/trials").exists()


@pytest.mark.parametrize(("count", "spared"), [(9, 0), (10, 2), (50, 4)])
def test_a_folder_spares_some_or_says_that_it_cannot(count, spared):
    corpus("corpus", range(count))
    said = run_tool("prepare-data", "corpus", "data").err
    assert ("too small to spare" in said) == (not spared)
    assert Path("data/dev/trials").exists() == bool(spared)
    assert len(speakers("train")) == count - max(count // 5, 2) - spared


@pytest.mark.parametrize("options", [[], ["--set=corpus.dev_speakers=4"]])
def test_speakers_with_several_sessions_are_the_ones_held_out(options):
    corpus("vox/wav", range(10001, 10005), ("v/1", "w/1"), "id{}")
    corpus("vox/wav", range(10005, 10011), ("v/1", "v/2"), "id{}")
    corpus("vox/wav", range(10011, 10017), ("v/1",), "id{}")
    corpus("vox/wav", (10270, 10271), ("v/1", "w/1"), "id{}")
    run_tool("prepare-data", *options, "vox", "data")
    assert speakers("dev") == {f"id{number}" for number in range(10001, 10005)}


def test_a_users_own_development_set_stays():
    corpus("corpus", range(10))
    write_lines("data/dev/utt2spk", ["mine me"])
    run_tool("prepare-data", "corpus", "data")
    assert speakers("dev") == {"me"}
    assert len(speakers("train")) == 8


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
