from pathlib import Path

import pytest

from subtools.corpora.divisions import official_parts, own_parts
from tests.support import lines, noise, refusal, run_tool, table, write_audio, write_lines

TRIALS = ["1 id10270/v/1.wav id10270/w/1.wav", "0 id10270/v/1.wav id10309/v/1.wav"]


def voxceleb(folder, *numbers):
    for name in (f"id{number:05d}/{video}/1.wav" for number in numbers for video in "vw"):
        write_audio(Path(folder, name))


def speakers():
    return [list(table(f"data/{part}/spk2utt")) for part in ("train", "test")]


@pytest.mark.parametrize(
    ("dev", "test", "corpus"),
    [
        ("vox/wav", "vox/wav", "vox"),
        ("vox/wav", "vox/wav", "vox/wav"),
        ("vox/dev/wav", "vox/test/wav", "vox"),
        ("vox/train/wav", "vox/test/wav", "vox"),
        ("vox/vox1_dev_wav/wav", "vox/vox1_test_wav/wav", "vox"),
        ("vox/voxceleb1/wav", "vox/voxceleb1/wav", "vox"),
    ],
)
def test_voxceleb1_keeps_its_division_and_trials(dev, test, corpus):
    voxceleb(dev, 10001, 10269, 10310)
    voxceleb(test, 10270, 10309)
    write_lines("vox/voxceleb1/veri_test2.txt" if "voxceleb1" in dev else "vox/veri_test2.txt", TRIALS)
    if "voxceleb1" in dev:
        write_audio("vox/RIRS_NOISES/room/1.wav")
    for _ in range(2):
        run_tool("prepare-data", corpus, "data")
        assert speakers() == [["id10001", "id10269", "id10310"], ["id10270", "id10309"]]
        assert [path.name for path in Path("data").glob("*/trials*")] == ["trials"]
        assert lines("data/test/trials") == ["id10270-v-1 id10270-w-1 target", "id10270-v-1 id10309-v-1 nontarget"]


def test_what_is_not_official_is_said():
    voxceleb("vox/wav", 10270, 10271, 10272, 10273)
    assert "test speakers are trained on" in run_tool("prepare-data", "vox", "data").err
    voxceleb("vox/wav", 10001, 10002)
    assert "veri_test2.txt" in run_tool("prepare-data", "vox", "data").err
    assert speakers()[0] == ["id10001", "id10002"]


@pytest.mark.parametrize("corpus", ["cn", "cn/CN-Celeb_flac", "cn/CN-Celeb_flac/data"])
def test_cnceleb_keeps_its_division_and_both_releases_are_found(corpus):
    first = Path("cn/CN-Celeb_flac")
    write_audio(first / "data/id00000/play-01-001.flac", noise(0.3, seed=1))
    for name in ("data/id00800/play-01-001", "eval/enroll/id00800-enroll"):
        write_audio(first / f"{name}.flac")
    write_audio(first / "eval/test/id00800-play-01-001.flac")
    write_audio("cn/CN-Celeb2_flac/data/id10000/vlog-01-001.flac", noise(0.3, seed=2))
    write_lines(first / "eval/lists/trials.lst", ["id00800-enroll test/id00800-play-01-001.wav 1"])
    assert "dev.lst is missing" in refusal("import-corpus", "cnceleb", corpus, "train")
    write_lines(first / "dev/dev.lst", ["id00000"])
    run_tool("prepare-data", corpus, "data")
    assert table("data/train/utt2session")["id00000-play-01-001"] == "id00000-play-01"
    assert speakers() == [["id00000", "id10000"] if corpus == "cn" else ["id00000"], ["id00800"]]
    assert lines("data/test/trials") == ["id00800-enroll id00800-play-01-001 target"]


def test_official_parts_are_told_by_their_names():
    names = ["test-other", "train-clean-100", "Valid", "unbalanced_train", "captions_evaluation.csv", "contest", "wavs"]
    assert official_parts(names) == {
        "train": ["train-clean-100", "unbalanced_train"],
        "dev": ["Valid"],
        "test": ["captions_evaluation.csv", "test-other"],
    }
    assert official_parts(["development", "evaluation"]) == {"train": ["development"], "test": ["evaluation"]}
    assert official_parts(["development", "training"]) == {"train": ["training"], "dev": ["development"]}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train_set test_set", {"train": "train_set", "test": "test_set"}),
        ("train_1 train_2 test_1", {}),  # speakers
        ("clips train.tsv dev.tsv test.tsv validated.tsv", {name: f"{name}.tsv" for name in ("train", "dev", "test")}),
        ("train-clean-5 train-other-9 dev-clean-2", {"train": "train-clean-5,train-other-9", "test": "dev-clean-2"}),
        ("dev-clean test-clean test-other", {"train": "dev-clean", "test": "test-clean"}),
    ],
)
def test_a_corpus_is_divided_as_it_comes(names, expected):
    for name in names.split():
        write_lines(Path("corpus", name, "" if "." in name else "file"), [])
    assert {name: one.part or one.path.name for name, one in own_parts(Path("corpus")).items()} == expected
