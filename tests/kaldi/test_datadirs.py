import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subtools.kaldi.dataops import balanced_parts
from tests.support import audio_dir, lines, make_dir, noise, refusal, run_tool, table, write_audio, write_lines


@pytest.fixture
def data():
    write_audio("audio/r1.wav", noise(3))
    write_audio("audio/r2.wav", noise(3, 8000), 8000)
    return make_dir(
        "data",
        wav_scp=["r1 audio/r1.wav", "r2 audio/r2.wav"],
        segments=["a-1 r1 0 1", "a-2 r1 1 2", "b-1 r2 0 1", "c-1 r2 1 3"],
        utt2spk=["a-1 a", "a-2 a", "b-1 b", "c-1 c"],
        spk2utt=["a a-1 a-2", "b b-1", "c c-1"],
        spk2age=["a 30", "b 40", "c 50"],
        accent=["a north", "b south", "c east"],
        rooms=["r1 hall", "r2 cellar"],
        words_ctm=["a-1 1 0.0 0.5 zebra", "a-1 1 0.5 0.5 ant", "b-1 1 0.0 1.0 bee"],
        trials=["a-1 a-2 target", "a-1 b-1 nontarget"],
        README=["Recorded in May."],
    )


def test_subset_carries_unknown_tables_and_makes_paths_absolute(data):
    run_tool("subset-data", "--spk-list", write_lines("list", ["a"]), data, "sub")
    assert {path.name: lines(path) for path in Path("sub").iterdir()} == {
        "wav.scp": [f"r1 {Path.cwd()}/audio/r1.wav"],
        "segments": ["a-1 r1 0 1", "a-2 r1 1 2"],
        "utt2spk": ["a-1 a", "a-2 a"],
        "spk2utt": ["a a-1 a-2"],
        "spk2age": ["a 30"],
        "accent": ["a north"],
        "rooms": ["r1 hall"],
        "words.ctm": ["a-1 1 0.0 0.5 zebra", "a-1 1 0.5 0.5 ant"],
        "trials": ["a-1 a-2 target"],
        "README": ["Recorded in May."],
    }


def test_an_earlier_output_is_backed_up(data):
    run_tool("subset-data", data, "sub")
    write_lines("sub/notes", ["mine"])
    run_tool("subset-data", "--per-speaker", 1, "--num-speakers", 2, data, "sub")
    assert len(table("sub/utt2spk")) == len(table("sub/spk2utt")) == 2
    assert lines("sub/.backup/1/notes") == ["mine"]
    assert lines("sub/.backup/1/utt2spk") == lines("data/utt2spk")


def test_prefix_then_combine(data):
    run_tool("prefix-data", "x-", data, "x")
    assert lines("x/segments")[0] == "x-a-1 x-r1 0 1"
    assert lines("x/trials")[0] == "x-a-1 x-a-2 target"
    whole = audio_dir("whole", {"w": write_audio("w.wav")})
    run_tool("combine-data", "all", data, "x", whole)
    assert "9 utterances of 7 speakers" in run_tool("validate-data", "--decode-audio", "all").out
    assert table("all/segments")["w"] == "w 0 -1"
    assert table("all/accent")["x-b"] == "south"
    write_lines("x/utt2spk", ["a-1 other"])
    assert "prefix-data" in refusal("combine-data", "clash", data, "x")


def test_features_of_different_front_ends_are_not_combined(tiny):
    assert "different front ends" in refusal("combine-data", "all", tiny / "nosil", tiny / "test")


def test_splits(data):
    run_tool("split-data", data, 2)
    assert [list(table(f"data/split2/{part}/wav.scp")) for part in (1, 2)] in ([["r1"], ["r2"]], [["r1", "r2"], ["r2"]])
    assert lines("data/split2/1/utt2spk") + lines("data/split2/2/utt2spk") == lines("data/utt2spk")
    run_tool("split-speakers", "--test-speakers", 1, data, "train", "test")
    assert (list(table("test/spk2utt")), list(table("train/spk2utt"))) == (["a"], ["b", "c"])


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=60), st.integers(1, 12))
def test_parts_cover_everything_and_are_balanced(lengths, count):
    parts = balanced_parts(range(len(lengths)), lengths, count)
    assert [key for part in parts for key in part] == list(range(len(lengths)))
    assert len(parts) == min(count, len(lengths))
    assert all(parts)
    assert max(sum(lengths[key] for key in part) for part in parts) <= sum(lengths) / len(parts) + 2 * max(lengths)


def test_relocate_replaces_whole_folders_only(data):
    write_lines("data/wav.scp", ["r1 /old/r1.wav", "r2 /older/r2.wav"])
    run_tool("relocate-data", "/old/", "/new", data)
    assert lines("data/wav.scp") == ["r1 /new/r1.wav", "r2 /older/r2.wav"]
    assert lines("data/.backup/1/wav.scp")[0] == "r1 /old/r1.wav"
    assert "no path" in refusal("relocate-data", "/old", "/new", data)


def test_summary(data):
    summary = json.loads(run_tool("summarize-data", "--json", data).out)
    assert (summary["utterances"], summary["speakers"], summary["hours"]) == (4, 3, pytest.approx(5 / 3600))
    assert summary["formats"] == {"16000 Hz, 1 ch": 2, "8000 Hz, 1 ch": 2}
    assert "min: 1; median: 1; max: 2" in run_tool("summarize-data", data).out


def test_every_fault_is_named_at_once_and_fixed_with_a_backup():
    good = write_audio("good.wav")
    Path("cut.wav").write_bytes(good.read_bytes()[:5000])
    data = make_dir(
        "data",
        wav_scp=[f"{key} {good}" for key in ("ok", "twice", "clash", "extra", "spaced")]
        + ["gone no.wav", "cut cut.wav"],
        utt2spk=["twice s", "ok s", "twice s", "clash s", "clash t", "gone s", "absent s", "spaced a b", "cut s"],
        spk2utt=["s ok ghost"],
        utt2mood=["ok calm", "gone sad"],
    )
    before = {path.name: path.read_bytes() for path in data.iterdir()}
    report = refusal("validate-data", "--decode-audio", data)
    for fault in ("twice on lines 1 and 3", "no.wav", "absent", "extra", "'a b'", "cut short", "spk2utt: disagrees"):
        assert fault in report
    run_tool("fix-data", "--decode-audio", data)
    assert lines("data/spk2utt") == ["s ok twice"]
    assert lines("data/utt2mood") == ["ok calm"]
    assert set(table("data/log/fix-data.skipped")) == {"clash", "gone", "absent", "extra", "spaced", "cut"}
    assert {path.name: path.read_bytes() for path in Path("data/.backup/1").iterdir()} == before
    assert run_tool("validate-data", "--decode-audio", data).err == ""


def test_fix_changes_nothing_if_all_audio_is_gone(data):
    shutil.rmtree("audio")
    assert "relocate-data" in refusal("fix-data", data)
    assert len(lines("data/utt2spk")) == 4


def test_ids_that_fail_kaldis_sort_check_work_with_a_warning():
    wav = write_audio("a.wav")
    data = audio_dir("data", dict.fromkeys(["1_2", "1_4", "13_1"], wav), utt2spk=["1_2 1", "1_4 1", "13_1 13"])
    assert "Kaldi's own sort check would fail" in run_tool("validate-data", data).err


def test_archives_are_checked_on_request(tiny):
    run_tool("subset-data", tiny / "test", "data")
    rows = lines("data/vad.scp")
    write_lines("data/vad.scp", [f"{rows[0].split()[0]} {rows[1].split()[1]}", *rows[1:]])
    run_tool("validate-data", "data")
    assert "VAD decisions" in refusal("validate-data", "--read-archives", "data")


def test_stale_lengths_are_caught_and_corrected(tiny):
    run_tool("subset-data", tiny / "test", "data")
    true = {name: lines(f"data/{name}") for name in ("utt2dur", "utt2num_frames")}
    for name, rows in true.items():
        write_lines(f"data/{name}", [f"{rows[0].split()[0]} 999", *rows[1:]])
    assert "fix-data --read-archives" in refusal("make-egs", "--chunk-size", 50, "data", "egs")
    run_tool("fix-data", "--read-archives", "--decode-audio", "data")
    assert {name: lines(f"data/{name}") for name in true} == true
