import json

import pytest

from subtools.diarization.rttm import read_rttm
from subtools.diarization.turns import Turn, exclusive
from tests.support import lines, refusal, run_tool, write_lines


def rttm(path, *turns):
    return write_lines(path, [f"SPEAKER {r} 1 {a} {b - a} <NA> <NA> {who} <NA> <NA>" for r, a, b, who in turns])


def test_the_figures_are_those_of_md_eval_and_dscore(shared):
    folder = shared / "data/diarization/scoring"
    for pair, collar, overlap, *seconds, der, _, jer in map(str.split, lines(folder / "expected.tsv")[1:]):
        options = "--uem", folder / f"{pair}.uem", "--collar", collar, "--skip-overlap", overlap == "skipped"
        files = folder / f"{pair}.ref.rttm", folder / f"{pair}.sys.rttm"
        found = json.loads(run_tool("score-diarization", "--json", *options, *files).out)
        ours = [found[f"{part}_seconds"] for part in ("scored", "miss", "false_alarm", "confusion")]
        assert [*ours, found["der"]] == pytest.approx([*map(float, seconds), float(der)], abs=0.01)
        assert jer == "-" or found["jer"] == pytest.approx(float(jer), abs=0.01)


def test_recordings_that_do_not_match_are_named_and_counted():
    reference = rttm("ref", ("a", 0, 10, "x"), ("lost", 0, 10, "x"))
    result = run_tool("score-diarization", reference, rttm("sys", ("a", 0, 12, "y"), ("extra", 0, 3, "y")))
    assert "DER 75.00%. Convention: full" in result.out
    assert "all missed: lost" in result.err
    assert "all false alarm: extra" in result.err


def test_rttm_as_people_save_it(tmp_path):
    text = ";; note\r\nSPKR-INFO a.1 1 <NA> <NA> <NA> unknown É <NA>\r\n"
    text += "".join(f"SPEAKER\ta.1\t1\t{times}\t<NA> <NA> É <NA>\r\n" for times in ("3 2", "1 3", "9 0"))
    (tmp_path / "x").write_text(text, "utf-8-sig")
    assert read_rttm(tmp_path / "x") == {"a.1": [Turn(1, 5, "É")]}
    for start in (-1, float("nan")):
        assert "bad:2:" in refusal("score-diarization", rttm("bad", ("a", 0, 1, "x"), ("a", start, 1, "x")), "x")


def test_one_speaker_at_a_time():
    assert exclusive([Turn(0, 5, "a"), Turn(1, 2, "b"), Turn(4, 7, "b")]) == [Turn(0, 5, "a"), Turn(5, 7, "b")]
