from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subtools.egs.table import EgsDir
from subtools.egs.writing import chunks
from subtools.errors import SubtoolsError
from tests.support import lines, refusal, run_tool, save_arrays, table, write_lines


def features(path="data", **lengths):
    """Utterances such as a1 of speaker a; each row holds its frame number."""
    save_arrays(f"{path}/feats", {key: np.arange(length)[:, None] * np.ones(3) for key, length in lengths.items()})
    write_lines(f"{path}/utt2spk", [f"{key} {key[0]}" for key in lengths])
    return Path(path)


def test_the_filter_drops_short_utterances_then_small_speakers():
    data = features(a1=36000, a2=200, b1=36000, b2=199, c1=150)
    report = run_tool("filter-data", "--limit-utts", 2, data, "out").out
    assert lines("out/spk2utt") == ["a a1 a2"]
    assert "200 frames: 2 utterances, 0.00 h, 1 speaker" in report
    assert "2 utterances: 1 utterance, 0.10 h, 1 speaker" in report
    assert set(table("out/log/filter-data.dropped")) == {"b1", "b2", "c1"}
    assert len(lines("data/utt2spk")) == 5
    assert "leaves nothing" in (error := refusal("filter-data", data, "out"))
    assert "egs.limit_utts" in error
    for tool in ("filter-data", "make-egs"):
        assert "the longest has 360.00 s. Lower egs.chunk_size" in refusal(tool, "--chunk-size", 40000, data, "other")


def test_the_launchers_table():
    data = features(a1=200, a2=100, b1=400)
    assert "left out 1 utterance" in run_tool("make-egs", "--valid-utts", 0, data, "egs").err
    ark = table("data/feats.scp")
    assert lines("egs/train.egs.csv") == [
        "eg-id ark-path start-position end-position class-label eg-dur",
        f"a1-0 {ark['a1']} 0 199 0 2.00",
        f"b1-0 {ark['b1']} 0 199 1 2.00",
        f"b1-1 {ark['b1']} 180 379 1 2.00",
        f"b1-2 {ark['b1']} 200 399 1 2.00",
    ]
    assert [lines(f"egs/info/{name}") for name in ("feat_dim", "num_targets", "num_frames")] == [["3"], ["2"], ["600"]]
    assert not Path("egs/valid.egs.csv").exists()


@given(st.lists(st.integers(20, 120), min_size=1, max_size=6), st.integers(0, 19))
def test_sequential_chunks_against_a_loop(lengths, overlap):
    expected = []
    for number, length in enumerate(lengths):
        starts = list(range(0, length - 19, 20 - overlap))
        expected += [(number, start) for start in starts + [length - 20] * (starts[-1] + 20 < length)]
    assert (
        list(zip(*chunks.sequential(np.arange(len(lengths)), np.array(lengths), 20, overlap), strict=True)) == expected
    )


@pytest.mark.parametrize(("chunk_num", "each"), [(-1, 9), (0, 13), (4, 4)])
def test_speaker_balance(chunk_num, each):
    lengths, labels = np.array([105, 20, 10, 45]), np.array([0, 0, 1, 2])
    pool = chunks.sequential(np.arange(4), lengths, 10, 0)  # 13, 1 and 5 chunks a speaker
    drawn = chunks.speaker_balance(pool, labels, lengths, 10, chunk_num, 1.5, np.random.default_rng(0))
    assert np.bincount(labels[drawn.utterance]).tolist() == [each] * 3
    assert (drawn.start >= 0).all()
    assert (drawn.start + 10 <= lengths[drawn.utterance]).all()
    rich = [chunk for chunk in zip(*drawn, strict=True) if labels[chunk[0]] == 0]
    assert len(set(rich)) == each
    assert set(rich) <= set(zip(*pool, strict=True))


@given(
    st.lists(st.integers(1, 9), min_size=2, max_size=8),
    st.sampled_from(["default", "total-spk", "per-spk"]),
    st.integers(0, 40),
)
def test_no_speaker_leaves_training(sizes, split, count):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    valid = chunks.choose_validation(labels, split, count, np.random.default_rng(0))
    assert set(labels[~valid]) == set(labels)
    if split == "per-spk":
        assert np.bincount(labels[valid], minlength=len(sizes)).tolist() == [count * (size > count) for size in sizes]
    elif count <= min(len(labels) - len(sizes), len(labels) // 2):
        assert valid.sum() == count


def test_total_spk_is_even():
    labels = np.repeat(np.arange(5), 10)
    valid = chunks.choose_validation(labels, "total-spk", 12, np.random.default_rng(0))
    assert sorted(np.bincount(labels[valid])) == [2, 2, 2, 3, 3]


def test_validation_chunks_are_held_out_and_paths_are_quoted():
    data = features('my "data" $x', **{f"{speaker}{n}": 300 for speaker in "abc" for n in range(4)})
    run_tool("make-egs", "--valid-utts", 3, "--valid-chunk-num-every-utt", 4, data, "egs")
    egs = EgsDir(Path("egs"))
    train, valid = (Counter(part[row].key[:2] for row in range(len(part))) for part in (egs.train, egs.valid))
    assert list(valid.values()) == [4, 4, 4]
    assert len(train) == 9
    assert not train & valid
    assert egs.train[0].location in table(data / "feats.scp").values()


def test_a_table_from_elsewhere():
    for name in ("feat_dim", "num_targets"):
        write_lines(f"egs/info/{name}", [3])
    Path("egs/train.egs.csv").write_bytes(b"\xef\xbb\xbfclass-label ark-path\r\n2 a.ark:5\r\n\r\n3 a.ark:9\r\nx")
    rows = EgsDir(Path("egs")).train
    assert (rows[0].location, rows[0].span, rows[0].label) == ("a.ark:5", None, 2)
    with pytest.raises(SubtoolsError, match="csv:4: the label 3"):
        rows[1]
