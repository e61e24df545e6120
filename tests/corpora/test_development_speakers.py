from pathlib import Path

import pytest

from tests.support import lines, run_tool, table, write_audio, write_lines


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


@pytest.mark.parametrize(("count", "spared"), [(9, 0), (10, 2)])
def test_a_small_folder_spares_some_or_says_that_it_cannot(count, spared):
    corpus("corpus", range(count))
    said = run_tool("prepare-data", "corpus", "data").err
    assert ("too small to spare" in said) == (not spared) == (not Path("data/dev/trials").exists())
    assert len(speakers("train")) == count - 2 - spared


def test_speakers_with_several_sessions_are_the_ones_held_out():
    corpus("vox/wav", range(10001, 10005), ("v/1", "w/1"), "id{}")
    corpus("vox/wav", range(10005, 10011), ("v/1", "v/2"), "id{}")
    corpus("vox/wav", range(10011, 10017), ("v/1",), "id{}")
    corpus("vox/wav", (10270, 10271), ("v/1", "w/1"), "id{}")
    run_tool("prepare-data", "vox", "data")
    assert speakers("dev") == {f"id{number}" for number in range(10001, 10005)}


def test_a_users_own_development_set_stays():
    corpus("corpus", range(10))
    write_lines("data/dev/utt2spk", ["mine me"])
    run_tool("prepare-data", "corpus", "data")
    assert speakers("dev") == {"me"}
    assert len(speakers("train")) == 8
