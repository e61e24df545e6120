import shutil
from pathlib import Path

import numpy as np
import pytest

from subtools.corpora.leakage import keep_data_apart, require_classes
from subtools.errors import SubtoolsError
from subtools.kaldi.datadir import DataDir
from subtools.metrics.ranking import recalls
from tests.support import audio_dir, noise, refusal, run_tool, table, write_audio, write_lines


def corpus(test_speakers):
    for number, name in enumerate([*(f"train/{s}" for s in "ab"), *(f"test/{s}" for s in test_speakers)]):
        for take in range(2):
            write_audio(f"corpus/{name}/{take}.wav", noise(0.3, seed=2 * number + take))


def test_a_test_speaker_in_training_is_refused_unless_the_set_is_closed():
    corpus("bc")
    assert "test and train share 1 speaker (b)" in refusal("prepare-data", "corpus", "data")
    assert "share" not in run_tool("prepare-data", "--set=allow_overlap=speakers", "corpus", "data").err
    stage = ["stage", "begin", "exp/stages/5.json", "--apart", "data/train", "data/dev", "data/test"]
    assert "data/test and train share 1 speaker" in refusal(*stage)
    assert "too good" in run_tool(*stage, "--set=allow_overlap=all").err


def test_a_validation_folder_is_tested_on_if_there_is_no_other():
    corpus("cd")
    Path("corpus/test").rename("corpus/Validation")
    run_tool("prepare-data", "corpus", "data")
    assert list(table("data/test/spk2utt")) == ["c", "d"]


@pytest.mark.parametrize("duplicate", [shutil.copy, lambda source, target: Path(target).symlink_to(source)])
def test_a_test_recording_is_found_in_training_under_another_name(duplicate):
    corpus("cd")
    run_tool("prepare-data", "corpus", "data")
    duplicate(Path("corpus/test/c/1.wav").absolute(), "corpus/train/a/other.wav")
    assert "share 1 recording (c-1 = a-other)" in refusal("prepare-data", "corpus", "data")
    duplicate(Path("corpus/test/c/1.wav").absolute(), "corpus/train/b/again.wav")
    assert "c-1 = b-again" in refusal("prepare-data", "corpus", "data")


def test_two_empty_files_are_not_one_recording():
    parts = {name: audio_dir(name, {name: write_lines(f"{name}.wav", [])}) for name in ("train", "test")}
    keep_data_apart({name: DataDir(path) for name, path in parts.items()})
    with pytest.raises(SubtoolsError, match="share 1 recording"):
        keep_data_apart(dict.fromkeys(parts, DataDir(parts["test"])))


def test_conversations_keep_their_parts_and_a_shared_one_is_named():
    for part, key in (("train", "a"), ("dev", "b"), ("eval", "c")):
        write_audio(f"corpus/{part}/{key}.wav")
        write_lines(f"corpus/{part}/{key}.rttm", [f"SPEAKER {key} 1 0 0.2 <NA> <NA> x <NA> <NA>"])
    assert "test and dev share 1 recording (c = b)" in run_tool("prepare-conversations", "--corpus=corpus", "data").err


@pytest.mark.parametrize(
    ("segment", "shared"),
    [("2 4", True), ("2.1 4.1", True), ("3 -1", True), ("4 -1", False), ("3.5 6", False), ("2 4 1", False)],
)
def test_segments_are_shared_if_they_are_the_same_stretch(segment, shared):
    for name, times in (("train", "2 4"), ("test", segment)):
        write_lines(f"{name}/wav.scp", ["call sox call.sph -t wav - |"])
        write_lines(f"{name}/segments", [f"{name}1 call {times}"])
    parts = {name: DataDir(Path(name)) for name in ("train", "test")}
    if shared:
        with pytest.raises(SubtoolsError, match="test1 = train1"):
            keep_data_apart(parts)
    else:
        keep_data_apart(parts)


def test_what_no_model_could_fail_is_not_scored():
    assert recalls(np.array([1, 5]), rivals=4) == {"R@1": 50}
    assert recalls(np.array([1, 6]), rivals=5) == {"R@1": 50, "R@5": 50}
    require_classes(["dog", "rain", "dog"], "data/test", "class")
    with pytest.raises(SubtoolsError, match="no model could fail it: it has only the class audio"):
        require_classes(["audio", "audio"], "data/test", "class")
