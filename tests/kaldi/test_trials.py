import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from subtools.errors import SubtoolsError
from subtools.kaldi.trials import Pairs, read_scores, read_trials, write_scores
from tests.support import lines, refusal, run_tool, scores, write_lines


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
        "a b bonafide target\na c A07 spoof\n",
    ],
)
def test_spellings_of_trials(text):
    Path("t").write_text(text)
    assert rows(read_trials(Path("t"))) == [("a", "b", 1), ("a", "c", 0)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a b\nc d\n", [("a", "b", None), ("c", "d", None)]),
        ("utt1 utt2\n", [("utt1", "utt2", None)]),
        ("1 0 target\n0 1 nontarget\n", [("1", "0", 1), ("0", "1", 0)]),
        ("1 0 1\n0 1 7\n", [("0", "1", 1), ("1", "7", 0)]),
        ("label enroll test\n1 0 1\n", [("0", "1", 1)]),
        # The lists of NIST, SdSV and ASVspoof.
        ("modelid\tsegmentid\tside\nm\tt\ta\nm\tt\tb\n", [("m", "t", None), ("m", "t-b", None)]),
        ("m,t,A\nm,t,B\n", [("m", "t", None), ("m", "t-b", None)]),
        ("m,t,A,target,Y,N\nm,t,B,nontarget,N,N\n", [("m", "t", 1), ("m", "t-b", 0)]),
        ("modelid segmentid channel targettype\nm t tel target\nm u mic nontarget\n", [("m", "t", 1), ("m", "u", 0)]),
        ("model-id evaluation-file-id\nm t\n", [("m", "t", None)]),
        ("m t alaw ita_tx bonafide target notrim eval\n", [("m", "t", 1)]),
    ],
)
def test_the_layout_is_detected_once(text, expected):
    Path("t").write_text(text)
    assert rows(read_trials(Path("t"))) == expected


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
        (read_scores, "enroll test label\nm t 1\n", "has no scores"),
        (read_scores, "m t 0.9 0.2\n", "columns 3 and 4 could both be the score"),
        (read_scores, "m t 1 0.9\nm u 0 oops\nm v 0 0.2\n", "t:2: 'oops' is not a score"),
        (read_trials, "m t left target\nm t right nontarget\n", "both a target and a non-target"),
        (read_trials, 'm,"t,target\nm,u,nontarget\nm,v",nontarget\n', "t:1: .* has a line break"),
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


@pytest.mark.parametrize(
    "text",
    [
        "m t 0.9\nm u 1e-1\n",
        "0.9 m t\n0.1 m u\n",
        "enroll;test;score\nm;t;0,9\nm;u;0,1\n",
        "m t 1 0.9\nm u 0 0.1\n",  # SpeechBrain
        "m t target 0.9\nm u nontarget 0.1\n",  # 3D-Speaker
        "m t 0.9 target 20 21 0.2 0.3\nm u 0.1 nontarget 20 19 0.2 0.1\n",  # WeSpeaker
        "m t 0.9 1\nm u 0.1 0\n",
        "1 m t 0.9\n0 m u 0.1\n",
        "0.9 1 m t\n0.1 0 m u\n",
        "m t bonafide target 0.9\nm u A07 spoof 0.1\n",
        "m t a 0.9\nm u a 0.1\n",
        "modelid\tsegmentid\tside\tLLR\nm\tt\ta\t0.9\nm\tu\ta\t0.1\n",
        "trial_id,enroll,test,label,score\n7,m,t,1,0.9\n8,m,u,0,0.1\n",
    ],
)
def test_spellings_of_scores(text):
    Path("t").write_text(text)
    assert rows(read_scores(Path("t"))) == [("m", "t", 0.9), ("m", "u", 0.1)]


@pytest.mark.parametrize("names", [("t", "t-b"), ("t_A", "t_B")])
def test_each_side_of_a_call_has_its_own_score(names):
    write_lines("key", ["modelid\tsegmentid\tside\ttargettype", "m\tt\ta\ttarget", "m\tt\tb\tnontarget"])
    write_lines("v.ark", ["m [ 1 0 ]", f"{names[0]} [ 3 4 ]"])
    assert "lacks t-b" in refusal("score", "key", "v.ark", "v.ark", "scores")
    write_lines("v.ark", [*lines("v.ark"), f"{names[1]} [ 0 1 ]"])
    run_tool("score", "key", "v.ark", "v.ark", "scores")
    assert scores("scores") == pytest.approx({("m", "t"): 0.6, ("m", "t-b"): 0}, abs=1e-6)
    assert "EER %    0.000" in run_tool("metrics", "key", "scores").out


def test_spoofed_trials_are_counted_aloud():
    write_lines("key", ["m t bonafide target", "m u A07 spoof"])
    assert "1 spoofed trial" in run_tool("metrics", "key", write_lines("scores", ["m t 1.5", "m u \u22120.5"])).err


@pytest.mark.parametrize(
    "table",
    [
        ["A u v"],
        ["A u", "B t", "A v"],
        ["A u,v"],
        ["A u v,1"],
        ["A,u", "A,v"],
        ["modelid\tsegment\tside", "A\tu\ta", "A\tv\ta"],
        ["model-id phrase-id enroll-file-id1 enroll-file-id2", "A 07 u v"],
        ["model-id enroll-file-ids ...", "B t", "A u v"],
    ],
)
def test_enrolment_tables(table):
    vectors = write_lines("v.ark", ["u [ 1 0 ]", "v [ 0 1 ]", "v,1 [ 0 1 ]", "t [ 1 1 ]"])
    run_tool("score", "--enroll-map", write_lines("map", table), write_lines("t", ["A t"]), vectors, vectors, "scores")
    assert scores("scores") == pytest.approx({("A", "t"): 1}, abs=1e-6)
