import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from subtools.backend import label_checks
from subtools.backend.label_checks import Limits
from subtools.backend.vectors import Vectors
from subtools.kaldi.datadir import DataDir
from subtools.tasks.speaker.data.check_labels import find_faults, write_cleaned
from tests.support import make_dir, noise, refusal, run_tool, table, write_audio


def test_faults_of_each_kind_are_found_and_cleaned(monkeypatch):
    monkeypatch.setattr(label_checks, "_SCORES_AT_ONCE", 200)  # several blocks
    rng = np.random.default_rng(0)
    voices = dict(zip("abcdefg", rng.normal(size=(7, 64)), strict=True))
    truth = {f"{name}-{take}": name for name in "abcdef" for take in range(5)}
    truth |= {"a-4": "b", "c-4": "g"} | {f"f-{take}": "e" for take in range(5)} | {"g-0": "a"}
    vectors = {key: voices[name] + 0.6 * rng.normal(size=64) for key, name in truth.items()}
    sounds = {key: noise(0.3, seed=at) for at, key in enumerate(truth)}
    vectors["d-3"], sounds["d-3"] = vectors["d-0"] + 0.1 * rng.normal(size=64), sounds["d-0"][500:] // 3
    vectors["d-4"] = vectors["d-1"] + 0.1 * rng.normal(size=64)  # as close, but another sound
    path = make_dir(
        "data",
        utt2spk=[f"{key} {key[0]}" for key in truth],
        wav_scp=[f"{key} {write_audio(f'{key}.wav', sounds[key])}" for key in truth],
        spk2gender=[f"{name} f" for name in "abcdefg"],
        trials=["e-0 f-0 nontarget"],
    )
    found = find_faults(DataDir(path), Vectors("", list(truth), np.stack(list(vectors.values()))), Limits())
    assert {entry["utterance"]: entry["seems_to_be"] for entry in found["mislabelled"]} == {"a-4": "b", "c-4": None}
    assert [(entry["utterance"], entry["copy_of"]) for entry in found["duplicates"]] == [("d-3", "d-0")]
    assert {entry["speaker"] + entry["other"] for entry in found["same_speakers"]} == {"ag", "ef"}

    write_cleaned(DataDir(path), found, Path("clean"))
    assert table("clean/utt2spk") == {key: name for key, name in truth.items() if key not in ("a-4", "c-4", "d-3")}
    assert list(table("clean/spk2gender")) == list("abcde")
    assert not Path("clean/trials").exists()
    run_tool("validate-data", "clean")


def test_a_chain_of_alike_speakers_is_not_joined():
    data = DataDir(make_dir("data", utt2spk=[f"{name}-1 {name}" for name in "abcdefg"]))
    pairs = [{"speaker": first, "other": second} for first, second in ("ab", "bc", "cd", "ef", "fg", "eg")]
    write_cleaned(data, {"mislabelled": [], "duplicates": [], "same_speakers": pairs}, Path("clean"))
    assert "".join(table("clean/utt2spk").values()) == "aacceee"


def test_the_nearest_of_many_strangers_is_not_the_same_person():
    rng = np.random.default_rng(0)
    voices = rng.normal(size=(300, 24))  # in so few dimensions, some strangers come very near
    voices[1] = voices[0]
    vectors = np.repeat(voices, 4, 0) + 0.45 * rng.normal(size=(1200, 24))
    pairs = label_checks.Voices(vectors, np.arange(1200) // 4).check(Limits())[1]
    assert [pair[:2] for pair in pairs] == [(0, 1)]


@pytest.mark.parametrize("worse", [(4, 3900, 38), (4, 8000, 20), (2, 8000, 38)])
def test_the_better_of_two_copies_is_kept(worse):
    rng = np.random.default_rng(0)
    keys = [f"{name}-{take}" for name in "ab" for take in range(4)]
    vectors = np.repeat(rng.normal(size=(2, 64)), 4, 0) + 0.6 * rng.normal(size=(8, 64))
    vectors[1] = vectors[0]
    files = [write_audio(f"{key}.wav", noise(0.3, seed=max(at, 1))) for at, key in enumerate(keys)]
    path = make_dir("data", utt2spk=[f"{key} {key[0]}" for key in keys], wav_scp=map("{} {}".format, keys, files))
    conditions = np.array([worse, *[(4, 8000, 38)] * 7])
    (copy,) = find_faults(DataDir(path), Vectors("", keys, vectors, conditions=conditions), Limits())["duplicates"]
    assert (copy["utterance"], copy["copy_of"]) == ("a-0", "a-1")


@pytest.mark.slow
def test_campplus_finds_swapped_labels_an_mp3_copy_and_a_second_voice(shared, campplus):
    speakers = sorted((shared / "data/librispeech/test").iterdir())[:5]
    for at, speaker in enumerate(speakers):
        for take, file in enumerate(sorted(speaker.rglob("*.flac"))[::2][:5]):
            label = speakers[at - 1] if take == 0 and at < 2 else speaker
            write_audio(f"corpus/{label.name}/{file.name}", soundfile.read(file, 64000)[0])
    write_audio(f"corpus/{speaker.name}/0copy.mp3", soundfile.read(file, 64000)[0] / 2)
    own, other = (max(one.rglob("*.flac"), key=lambda path: path.stat().st_size) for one in speakers[2:4])
    both = np.r_[soundfile.read(own, 96000, -96000)[0], soundfile.read(other, 48000, -64000)[0]]
    write_audio(f"corpus/{speakers[2].name}/both.wav", both)
    said = run_tool("check-labels", "--nj=1", "--clean=clean", campplus, "corpus", "out").out
    found = json.loads(Path("out/findings.json").read_text())
    assert sorted(entry["seems_to_be"] for entry in found["mislabelled"]) == [folder.name for folder in speakers[:2]]
    assert [entry["utterance"] for entry in found["duplicates"]] == [f"{speaker.name}-0copy"]
    assert [entry["utterance"] for entry in found["second_voices"]] == [f"{speakers[2].name}-both"]
    assert not found["same_speakers"]
    assert "copy.mp3" in said
    assert len(table("clean/utt2spk")) == 23
    for folder in speakers[1:]:
        shutil.rmtree(f"corpus/{folder.name}")
    assert "two speakers" in refusal("check-labels", "--nj=1", campplus, "corpus", "out")
