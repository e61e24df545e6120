import os
import re
from pathlib import Path

import pytest

from tests.support import arrays, lines, refusal, run_tool, table, write_audio, write_lines


def files(root, *names):
    for name in names:
        write_audio(Path(root, name))
    return Path(root)


def test_awkward_names_get_safe_distinct_ids_and_reach_no_shell():
    root = files("my data/$x", *(f"Ann Lee/{name}" for name in ("a.wav", "a.flac", "a 2.wav", "a_2.wav", "é.WAV")))
    files(
        root, "Ann_Lee/$(touch pwned).wav", "`touch pwned`;/deep/er/x.wav", "=cmd/हिंदी.wav", os.fsdecode(b"b/\xe9.wav")
    )
    (root / "Ann Lee" / "._a.wav").write_bytes(b"\0\5\x16\7")
    (root / "Ann Lee" / "loop").symlink_to(root.absolute())
    run_tool("import-corpus", "folder", root, "JOB $(touch pwned)/data")
    data = Path("JOB $(touch pwned)/data")
    run_tool("make-features", "--nj", 2, data)
    rows = [line.split() for line in (data / "utt2spk").read_bytes().decode().splitlines()]
    assert len({key for key, _ in rows}) == len(arrays(data / "feats.scp")) == 9
    assert len({speaker for _, speaker in rows}) == 5
    assert not any(re.search(r"[$`;()=]", key) for key, _ in rows)
    assert ["cmd-हिंदी", "cmd"] in [[word.lstrip("_") for word in row] for row in rows]
    assert not list(Path().rglob("pwned"))


def test_misplaced_files_are_listed_and_wrong_paths_explained():
    root = files("corpus", "loose.wav", *(f"s/{n}.wav" for n in range(10)))
    assert "skipped 1 of 11" in run_tool("import-corpus", "auto", root, "data").err
    assert "not in a speaker's folder" in table("data/log/import-corpus.skipped")["loose.wav"]
    assert "a folder for each speaker" in refusal("import-corpus", "folder", root / "s", "data")
    assert "does not exist" in refusal("import-corpus", "folder", "nowhere", "data")
    assert len(lines("data/utt2spk")) == 10


def test_real_librispeech(shared):
    run_tool("import-corpus", "librispeech", shared / "data/librispeech/test", "data")
    assert "245 utterances of 16 speakers" in run_tool("validate-data", "data").out
    assert table("data/utt2session")["4970-29095-0032"] == "4970-29095"
    assert table("data/spk2gender")["4970"] == "f"
    assert len(table("data/text")) == 245


def test_voxceleb1_with_its_meta_file_and_lists():
    root = files("vox1", "wav/id10001/-a_B/00001.wav", "wav/id10270/x6u/00001.wav", "wav/id10270/8jE/00008.wav")
    meta = [
        "VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet",
        "id10001\tA\tm\tIreland\tdev",
        "id10270\tB\tf\tUSA\ttest",
    ]
    write_lines(root / "vox1_meta.csv", meta)
    write_lines(root / "veri_test2.txt", ["1 id10270/x6u/00001.wav id10270/8jE/00008.wav"])
    write_lines(root / "list_test_all2.txt", ["0 id10001/-a_B/00001.wav id10270/8jE/00008.wav"])
    run_tool("import-corpus", "voxceleb", root, "all")
    assert lines("all/trials_e") == ["id10001--a_B-00001 id10270-8jE-00008 nontarget"]
    assert "list_test_all2.txt is left out" in run_tool("import-corpus", "voxceleb", "--part", "test", root, "test").err
    assert lines("test/trials_o") == ["id10270-x6u-00001 id10270-8jE-00008 target"]
    assert lines("test/spk2gender") == ["id10270 f"]


def test_voxceleb2_by_its_folders():
    root = files(
        "vox2", "dev/aac/id00012/21U/00001.m4a", "dev/aac/id00012/21U/00002.m4a", "test/aac/id00017/01d/00001.m4a"
    )
    files(root, "dev/wav/id00012/21U/00002.wav")
    write_lines(root / "vox2_meta.csv", ["VoxCeleb2 ID ,VGGFace2 ID ,Gender ,Set ", "id00012 ,n000012 ,m ,dev "])
    run_tool("import-corpus", "voxceleb", "--part", "dev", root, "data")
    run_tool("validate-data", "--decode-audio", "data")
    assert [path[-4:] for path in table("data/wav.scp").values()] == [".m4a", ".wav"]
    assert lines("data/spk2gender") == ["id00012 m"]


@pytest.mark.parametrize(
    ("layout", "part", "expected"),
    [
        ("musan", "music,noise", ["music-fma-0000", "noise-free-sound-0000"]),
        ("rirs", "simulated", ["largeroom-Room001-00001", "smallroom-Room001-00001"]),
        ("rirs", "real", ["air_type1_air_stairway_1"]),
        ("rirs", "noise", ["RVB2014_type1_noise_largeroom1_1", "noise-free-sound-0001"]),
    ],
)
def test_augmentation_corpora(layout, part, expected):
    files("musan", "music/fma/music-fma-0000.wav", "noise/free-sound/noise-free-sound-0000.wav", "speech/us-gov/s.wav")
    files("rirs/simulated_rirs", "smallroom/Room001/Room001-00001.wav", "largeroom/Room001/Room001-00001.wav")
    files("rirs/real_rirs_isotropic_noises", "RVB2014_type1_noise_largeroom1_1.wav", "air_type1_air_stairway_1.wav")
    files("rirs/pointsource_noises", "noise-free-sound-0001.wav")
    run_tool("import-corpus", layout, "--part", part, layout, "data")
    assert list(table("data/wav.scp")) == expected
