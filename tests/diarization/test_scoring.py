import json
import re
import shutil
import subprocess
import tracemalloc

import numpy as np
import pytest

from subtools.diarization.alignment import Alignment, Convention
from subtools.diarization.reference import Truth
from subtools.diarization.turns import Turn, exclusive
from subtools.reports.timelines import time_lines
from tests.support import lines, missing, run_tool, write_lines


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


def random_turns(rng, names, channel):
    for name in names:
        for start, end in np.sort(rng.uniform(1, 60, 12)).round(4).reshape(-1, 2):
            yield f"SPEAKER a {channel} {start} {end - start:.4f} <NA> <NA> {name} <NA> <NA>"


@pytest.mark.parametrize(("seed", "collar", "skip_overlap"), [(0, 0, False), (1, 0.25, False), (2, 1, True)])
def test_marks_channels_and_the_mapping_are_treated_as_by_the_real_md_eval(seed, collar, skip_overlap):
    if not shutil.which("sctk"):
        missing("NIST's sctk is not installed")
    rng, reference, system = np.random.default_rng(seed), [], []
    for channel in (1, 2):
        reference += [*random_turns(rng, "AB", channel), f"SPEAKER a {channel} 61 1 <NA> <NA> C <NA> <NA>"]
        system += random_turns(rng, "xyz", channel)
        for kind, subtype, count in (("NOSCORE", "<NA>", 2), ("NON-LEX", "laugh", 4), ("LEXEME", "lex", 20)):
            for start in (rng.choice(28, count, replace=False) * 2 + rng.uniform(1, 2, count)).round(4):
                reference.append(f"{kind} a {channel} {start} 0.7 word {subtype} A <NA> <NA>")
    files = write_lines("ref", reference), write_lines("sys", system)
    uem = write_lines("uem", ["audio/a.wav 1 0 30", "audio/a.wav 1 35 70", "audio/a.wav 2 5 70"])
    call = ["sctk", "md-eval", "-r", "ref", "-s", "sys", "-u", "uem", "-c", str(collar), *["-1"] * skip_overlap]
    said = subprocess.run(call, capture_output=True, text=True, check=True).stdout
    parts = "SCORED SPEAKER", "MISSED SPEAKER", "FALARM SPEAKER", "SPEAKER ERROR"
    theirs = [float(re.search(rf"{part} TIME = *([\d.]+)", said)[1]) for part in parts]
    options = "--json", "--uem", uem, "--collar", collar, "--skip-overlap", skip_overlap
    found = json.loads(run_tool("score-diarization", *options, *files).out)
    ours = [found[f"{part}_seconds"] for part in ("scored", "miss", "false_alarm", "confusion")]
    assert ours == pytest.approx(theirs, abs=0.011)


def test_speakers_are_mapped_before_the_collars_are_taken_out():
    turns = [*(Turn(start, start + 1, "A") for start in (0, 2, 4, 6)), Turn(10, 13.5, "B")]
    system = [turn._replace(speaker="x") for turn in turns]
    assert Alignment(Truth(turns), system, Convention(0.25)).errors().figures()["der"] == pytest.approx(60)


def test_memory_grows_with_the_turns_and_not_with_the_labels():
    turns = [Turn(at, at + 1.0, str(at)) for at in range(3000)]
    system = [Turn(start + 0.25, end + 0.25, name) for start, end, name in turns]
    tracemalloc.start()
    errors = Alignment(Truth(turns), system, Convention()).errors()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert errors.confusion == pytest.approx(2999 * 0.25)
    assert peak < 9e6  # a byte for each pair of labels


def test_a_name_has_one_colour_in_all_recordings():
    figure = time_lines({"a": [Turn(0, 1, "Ann"), Turn(1, 2, "Bob")], "b": [Turn(0, 1, "Bob"), Turn(1, 2, "Eve")]})
    ann, bob, bob_again, eve = (tuple(bar.get_facecolor()[0]) for axes in figure.axes for bar in axes.collections)
    assert bob == bob_again
    assert len({ann, bob, eve}) == 3


def test_one_speaker_at_a_time():
    assert exclusive([Turn(0, 5, "a"), Turn(1, 2, "b"), Turn(4, 7, "b")]) == [Turn(0, 5, "a"), Turn(5, 7, "b")]
