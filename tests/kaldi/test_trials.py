import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from subtools.errors import SubtoolsError
from subtools.kaldi.trials import Pairs, read_scores, read_trials, write_scores


def rows(pairs):
    values = [None] * len(pairs) if pairs.values is None else pairs.values.tolist()
    return [(*pairs.name(row).split(), value) for row, value in enumerate(values)]


@pytest.mark.parametrize(
    "text",
    [
        "a b target\na c nontarget\n",
        "1 a b\n0 a c\n",
        "a b 1\na c 0",
        "a b tgt\r\na c imp\r\n",
        "a\tb\tTARGET\n\na\tc\tNon-Target\n",
        "  a   b target \n# a comment\na c nontarget\n",
        "\ufeffenroll,test,label\na,b,target\na,c,nontarget\n",
        'sep=;\n"Label";"Enrollment ID";"Test ID"\nTRUE;a;b\n;;\nFALSE;a;c\n',
        "Trials of May,,,\n\ntest,note,enroll,target\nb,x,a,yes\nc,,a,no\n",
        "modelid\tsegmentid\tside\ttargettype\na\tb\ta\ttarget\na\tc\ta\tnontarget\n",
        "a, b, 1\na, c, 0\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_spellings_of_trials(text, encoding):
    Path("t").write_text(text, encoding)
    assert rows(read_trials(Path("t"))) == [("a", "b", 1), ("a", "c", 0)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a b\nc d\n", [("a", "b", None), ("c", "d", None)]),
        ("utt1 utt2\n", [("utt1", "utt2", None)]),
        ("1 0 target\n0 1 nontarget\n", [("1", "0", 1), ("0", "1", 0)]),
        ("1 0 1\n0 1 7\n", [("0", "1", 1), ("1", "7", 0)]),
        ("label enroll test\n1 0 1\n", [("0", "1", 1)]),
    ],
)
def test_the_layout_is_detected_once(text, expected):
    Path("t").write_text(text)
    assert rows(read_trials(Path("t"))) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a b 0.5\na c -1e2\n",
        "0.5 a b\n-100 a c\n",
        "enroll;test;score\na;b;0,5\na;c;\u2212100\n",
        "a b 0.5 target\na c -100 imp\n",
    ],
)
def test_spellings_of_scores(text):
    Path("t").write_text(text)
    assert rows(read_scores(Path("t"))) == [("a", "b", 0.5), ("a", "c", -100)]


def test_ids_in_a_windows_encoding_are_found():
    Path("t").write_text("é,b,1\n", "cp1252")
    assert read_trials(Path("t")).positions_in(["b", "é"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (read_trials, "1 0 1\n", "ambiguous"),
        (read_trials, "a b target\na c maybe\n", "t:2: 'maybe' is not a label"),
        (read_trials, "a b target\n1 a c\na d imp\n", "t:2"),
        (read_trials, "a b target\n" * 2000 + "a b\nc d e target\n", "t:2001: expected 3 fields"),
        (read_trials, "\n", "no trials"),
        (read_scores, "a b 1.5\na c nan\n", "t:2: 'nan' is not a score"),
        (read_scores, "a b\n", "has no scores"),
    ],
)
def test_refusals(reader, text, message):
    Path("t").write_text(text)
    with pytest.raises(SubtoolsError, match=message):
        reader(Path("t"))


ids = st.text("abc/.-_", min_size=1, max_size=20)
numbers = st.floats(-1e6, 1e6) | st.floats(allow_nan=False, allow_infinity=False, width=32)


@example([("a" * 300, "b", -0.5), ("b", "c", 12.0)], b"\n")
@given(st.lists(st.tuples(ids, ids, numbers), min_size=1, max_size=30), st.sampled_from([b"\n", b"\r\n"]))
def test_scores_round_trip_by_the_fast_reader_and_the_careful_one(listed, line_end):
    names = sorted({name for row in listed for name in row[:2]})
    enroll, test = (np.array([names.index(row[side]) for row in listed]) for side in (0, 1))
    with tempfile.TemporaryDirectory() as folder:
        write_scores(path := Path(folder, "s"), Pairs(names, enroll, test, np.array([row[2] for row in listed])))
        path.write_bytes(path.read_bytes().replace(b"\n", line_end))
        assert rows(read_scores(path)) == [(a, b, pytest.approx(value, rel=1e-6, abs=1e-7)) for a, b, value in listed]
