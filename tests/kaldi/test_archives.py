import contextlib
import os
import pickle
import struct
import sys
import tempfile
import tracemalloc
from pathlib import Path

import kaldiio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from subtools.errors import SubtoolsError
from subtools.kaldi.archives import read_entries, read_entry
from subtools.kaldi.rows import RowReader
from subtools.kaldi.writer import encode, open_writer
from tests.support import arrays, lines, refusal, run_tool, save_arrays, table, write_lines

rng = np.random.default_rng(0)
MATRICES = {"a": rng.normal(5, 3, (30, 7)), "b": rng.normal(size=(3, 7)), "c": np.full((12, 7), 2.5)}
MATRICES["long"] = rng.normal(size=(5000, 7))


@pytest.mark.parametrize("how", ["", *(f"--compress --compression-method={method}" for method in (1, 2, 3, 5))])
def test_we_read_what_kaldi_writes_whole_and_by_range(kaldi, how):
    save_arrays("in", MATRICES)
    kaldi(f"copy-feats {how} scp:in.scp ark,scp:k.ark,k.scp && copy-feats ark:k.ark ark:plain.ark")
    expected = arrays("plain.ark")
    for source in ("ark:k.ark", "scp:k.scp", "ark:cat k.ark |", "scp:cat k.scp |"):
        read = dict(read_entries(source))
        assert list(read) == list(expected)
        for key in expected:
            np.testing.assert_allclose(read[key], expected[key], atol=1e-5)
    write_lines("r.scp", [f"{key} {location}[1:2,3:5]" for key, location in table("k.scp").items()])
    kaldi("copy-feats scp:r.scp ark:ranges.ark")
    for key, ours in read_entries("r.scp"):
        np.testing.assert_allclose(ours, arrays("ranges.ark")[key], atol=1e-5)


def test_text_double_vector_and_integer_entries_of_kaldi(kaldi):
    save_arrays("m", MATRICES | {"empty": np.zeros((0, 0))})
    write_lines("v.txt", ["a [ 0 0.5 1.5 ]", "b [ ]"])
    write_lines("i.txt", ["a 3 -4 5", "b "])
    kaldi("copy-feats scp:m.scp ark,t,scp:t.ark,t.scp")
    kaldi("copy-vector ark:v.txt ark:v.ark; copy-int-vector ark:i.txt ark:i.ark")
    np.testing.assert_allclose(read_entry(table("t.scp")["a"] + "[3:5]"), MATRICES["a"][3:6], rtol=1e-5)
    assert dict(read_entries("t.ark"))["empty"].size == 0
    for name in ("v.txt", "v.ark"):
        assert {key: value.tolist() for key, value in read_entries(name)} == {"a": [0, 0.5, 1.5], "b": []}
    for name in ("i.txt", "i.ark"):
        assert {key: value.tolist() for key, value in read_entries(name)} == {"a": [3, -4, 5], "b": []}
    kaldi("compute-cmvn-stats 'scp:head -1 m.scp |' ark:d.ark")
    stats = dict(read_entries("d.ark"))["a"]
    assert stats.dtype == np.float64
    np.testing.assert_allclose(stats[0, :-1], MATRICES["a"].sum(0), rtol=1e-6)


@pytest.mark.parametrize(
    ("form", "tolerance"), [("float", 0), ("double", 0), ("auto", 0.06), ("CM", 0.06), ("CM2", 1e-3), ("CM3", 0.05)]
)
def test_kaldi_and_kaldiio_read_what_we_write(kaldi, form, tolerance):
    source = save_arrays("in", MATRICES)
    run_tool("copy-archive", "--format", form, source, "ark,scp:o.ark,o.scp")
    kaldi("copy-feats scp:o.scp ark:k.ark")
    for read in (arrays("k.ark"), arrays("o.scp"), dict(read_entries("o.ark"))):
        for key, expected in arrays(source).items():
            np.testing.assert_allclose(read[key], expected, atol=tolerance, rtol=0)


def test_in_a_pipeline_with_kaldi(kaldi):
    save_arrays("in", MATRICES)
    kaldi(
        "copy-feats scp:in.scp ark:- | subtools copy-archive --range :,1:2 ark:- ark,t:- | copy-feats ark:- ark:o.ark"
    )
    kaldi("subtools copy-archive 'ark:copy-feats scp:in.scp ark:- |' 'ark:| copy-feats ark:- ark:p.ark'")
    np.testing.assert_array_equal(arrays("o.ark")["a"], arrays("in.scp")["a"][:, 1:3])
    assert Path("p.ark").read_bytes() == Path("in.ark").read_bytes()


def test_a_range_reads_only_its_rows_and_must_fit():
    location = table(save_arrays("in", {"a": rng.normal(size=(100_000, 80))}))["a"]
    tracemalloc.start()
    assert read_entry(location + "[3:5]").shape == (3, 80)
    assert tracemalloc.get_traced_memory()[1] < 100_000
    tracemalloc.stop()
    np.testing.assert_array_equal(read_entry(location + "[10:19]", range(2, 4)), read_entry(location)[12:14])
    for bad, message in (("[99999:100000]", "out of range"), ("[0:1,0:80]", "out of range"), ("[5:3]", "not a range")):
        with pytest.raises(SubtoolsError, match=message):
            read_entry(location + bad)
    os.truncate("in.ark", 1_000_000)
    with pytest.raises(SubtoolsError, match="cut short"):
        read_entry(location + "[3:5]")


keys = st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters=" \ufeff"), min_size=1, max_size=8)
values = st.one_of(
    hnp.arrays(np.float32, hnp.array_shapes(max_dims=2)),
    hnp.arrays(np.float64, hnp.array_shapes(max_dims=2), elements=st.floats(width=32)),
    hnp.arrays(np.int32, st.integers(0, 4)),
)


@given(st.dictionaries(keys, values, max_size=4), st.sampled_from(["", ",t"]))
def test_round_trip(entries, text):
    with tempfile.TemporaryDirectory() as folder:
        with open_writer(f"ark,scp{text}:{folder}/a.ark,{folder}/a.scp") as writer:
            for key, value in entries.items():
                writer.write(key, value)
        for name in ("a.ark", "a.scp"):
            read = dict(read_entries(f"{folder}/{name}"))
            assert list(read) == list(entries)
            for key, value in entries.items():
                np.testing.assert_array_equal(read[key], value, strict=not text)


SOUND = [b"k " + encode(MATRICES["a"][:9, :2], compression=form) for form in (None, "CM", "CM2", "CM3")]
SOUND += [b"k " + encode(np.ones(5, dtype)) for dtype in (np.float32, np.int32)]
SOUND += [b"k " + encode(np.ones((2, 2)), text=True)]


@settings(max_examples=1500)
@given(
    st.sampled_from(SOUND),
    st.lists(st.tuples(st.integers(0, 30), st.binary(min_size=1, max_size=4)), max_size=3),
    st.integers(0, 200),
)
def test_damage_gives_a_clear_error_and_no_large_allocation(entry, changes, length):
    data = bytearray(entry * 2)
    for position, replacement in changes:
        data[position : position + len(replacement)] = replacement
    with tempfile.NamedTemporaryFile() as file:
        file.write(data[:length])
        file.flush()
        tracemalloc.start()
        for read in (lambda: list(read_entries(f"ark:{file.name}")), lambda: read_entry(f"{file.name}:2[1:1]")):
            with contextlib.suppress(SubtoolsError):
                read()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 10_000_000


@pytest.mark.parametrize("entry", SOUND)
def test_no_cut_passes_in_silence(entry):
    for length in range(1, len(entry.rstrip(b"\n"))):
        Path("cut.ark").write_bytes(entry[:length])
        if entry[:length].strip() != b"k":  # which, with a space after it, is an empty vector of integers
            with pytest.raises(SubtoolsError, match=r"cut\.ark"):
                list(read_entries("cut.ark"))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (b"\0BFM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 80), "above the limit"),
        (b"\0BFM " + struct.pack("<bibi", 4, 2**23, 4, 80), "cut short"),
        (b"PKL" + pickle.dumps(Trap()), "pickle"),
        (b" [\n 1 2\n 3 ]\n", "row 2"),
    ],
)
def test_refusals_leave_an_earlier_output_alone(entry, message):
    Path("bad.ark").write_bytes(b"key " + entry)
    Path("out.ark").write_text("earlier")
    assert message in refusal("copy-archive", "bad.ark", "ark:out.ark")
    assert Path("out.ark").read_text() == "earlier"
    assert not Path("unpickled").exists()


def test_permissive_copy_lists_what_it_skips():
    write_lines("in.scp", [*lines(save_arrays("in", MATRICES)), "gone nowhere.ark:5"])
    assert "gone" in refusal("copy-archive", "in.scp", "ark:o.ark")
    run_tool("copy-archive", "--max-bad", 0.5, "scp,p:in.scp", "ark:o.ark")
    assert list(arrays("o.ark")) == list(MATRICES)
    assert "nowhere.ark" in table("o.ark.skipped")["gone"]


@pytest.mark.parametrize("method", [None, 2, 3])
@pytest.mark.parametrize("width", [3, 300])
def test_a_loaders_rows_are_kaldiios_and_faults_are_still_named(method, width, monkeypatch):
    monkeypatch.setattr("subtools.kaldi.rows._MOST_FILES", 2)
    reader, rng = RowReader(), np.random.default_rng(0)
    for name in "abc":
        kaldiio.save_ark(f"{name}.ark", {"u": rng.standard_normal((40, width), np.float32)}, compression_method=method)
    for name in "abcabc":
        assert reader.height(f"{name}.ark:2") == 40
        np.testing.assert_allclose(
            reader.read(f"{name}.ark:2", range(7, 40)), kaldiio.load_mat(f"{name}.ark:2")[7:], atol=1e-5
        )
    Path("cut.ark").write_bytes(Path("a.ark").read_bytes()[:-1])
    for location, stop, message in (
        ("a.ark:2", 41, "out of range"),
        ("cut.ark:2", 5, "cut short"),
        ("gone:2", 5, "No such"),
    ):
        with pytest.raises(SubtoolsError, match=message):
            reader.read(location, range(stop))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(0,), (3,), (0, 0), (2, 3)])
def test_plain_entries_are_written_as_kaldiio_does_but_without_it(dtype, shape, monkeypatch):
    array = np.random.default_rng(0).normal(size=shape).astype(dtype).T
    kaldiio.save_mat("theirs", array)
    monkeypatch.setitem(sys.modules, "kaldiio", None)
    assert encode(array) == Path("theirs").read_bytes()
