import gzip
import json
from pathlib import Path

import pytest

from subtools.diarization.turn_lists import read_turns
from subtools.diarization.turns import Turn
from subtools.errors import SubtoolsError
from tests.support import run_tool, write_lines

TURNS = {"call": [Turn(0.5, 2.0, "Aunt_May"), Turn(2.0, 4.25, "Bob")]}


def supervision(key, start, duration, speaker):
    return {"id": key, "recording_id": "call", "start": start, "duration": duration, "channel": 0, "speaker": speaker}


def json_lines(name, *records):
    return write_lines(name, [json.dumps(record) for record in records])


def test_rttm_as_people_save_it():
    text = ";; note\r\nSPKR-INFO a.1 1 <NA> <NA> <NA> unknown É <NA>\r\n"
    text += "".join(f"SPEAKER\ta.1\t1\t{times}\t<NA> <NA> É <NA> ;; ok\r\n" for times in ("3 2*", "1 3", "9 0"))
    Path("x").write_text(text, "utf-8-sig")
    assert read_turns(Path("x")) == {"a.1": [Turn(1, 5, "É")]}


@pytest.mark.parametrize("end", ["", " <NA>", " <NA> <NA>", " 0.93", " 0.93 <NA>", " 1 <NA>"])
def test_names_with_spaces_stay_apart(end):
    lines = [f"SPEAKER a 1 {at} 1 <NA> <NA> {name}{end}" for at, name in enumerate(["Aunt May", "Aunt June", "7"])]
    assert [turn.speaker for turn in read_turns(write_lines("x", lines))["a"]] == ["Aunt_May", "Aunt_June", "7"]


@pytest.mark.parametrize(
    "line",
    [
        "SPEAKER a 1 -1 1 <NA> <NA> x <NA>",
        "SPEAKER a 1 nan 1 <NA> <NA> x <NA>",
        "SPEAKER a 1 1,5 1 <NA> <NA> x <NA>",
        "SPEAKER my call 1 2.5 1 <NA> <NA> x <NA>",
        "SPEAKER a 1 5 1 <NA> <NA> Speaker 2 <NA>",
        "SPEKAER a 1 5 1 <NA> <NA> x <NA>",
    ],
)
def test_what_could_be_misread_is_refused_by_line(line):
    with pytest.raises(SubtoolsError, match="bad:2:"):
        read_turns(write_lines("bad", ["SPEAKER a 1 0 1 <NA> <NA> Speaker 1 <NA>", line]))


def test_audacity_s_labels():
    lines = ["0,500000\t2,000000\tAunt May", "\\\t100.0\t900.0", "2.000000\t4.250000\tBob", "5.0\t5.0\ta point"]
    assert read_turns(write_lines("labels/call.txt", lines)) == TURNS
    assert read_turns(Path("labels")) == TURNS


def test_a_label_track_is_scored_against_the_one_recording():
    labels = write_lines("Labels 1.txt", ["0\t4\tAnn"])
    system = write_lines("sys.rttm", ["SPEAKER call 1 0 3 <NA> <NA> x <NA> <NA>"])
    assert "DER 25.00%" in run_tool("score-diarization", labels, system).out


def test_nemo_s_manifest_of_turns():
    turns = [("Aunt May", 0.5, 1.5), ("Bob", 2, 2.25)]
    lines = [{"audio_filepath": "/a/call.wav", "offset": at, "duration": n, "label": who} for who, at, n in turns]
    assert read_turns(json_lines("manifest.json", *lines)) == TURNS


def test_nemo_s_manifest_of_recordings_gives_their_rttm_and_their_regions():
    write_lines("set/call.rttm", ["SPEAKER call 1 0 10 <NA> <NA> Ann <NA> <NA>"])
    line = {"audio_filepath": "call.wav", "offset": 2, "duration": 4, "label": "infer", "rttm_filepath": "call.rttm"}
    system = write_lines("sys.rttm", ["SPEAKER call 1 0 5 <NA> <NA> x <NA> <NA>"])
    assert "DER 25.00%" in run_tool("score-diarization", json_lines("set/manifest.json", line), system).out
    with pytest.raises(SubtoolsError, match=r"json:1: .* no rttm_filepath"):
        read_turns(json_lines("bare.json", line | {"rttm_filepath": None}))


def test_lhotse_s_supervisions_in_a_folder_with_its_recordings():
    records = [supervision("a", 0.5, 1.5, "Aunt May"), supervision("b", 2, 2.25, "Bob")]
    json_lines("set/recordings.jsonl", {"id": "call", "sources": [], "duration": 5})
    Path("set/supervisions.jsonl.gz").write_bytes(gzip.compress(json_lines("plain.jsonl", *records).read_bytes()))
    assert read_turns(Path("set")) == TURNS
    Path("list.json").write_text(json.dumps(records, indent=2))
    assert read_turns(Path("list.json")) == TURNS


def test_lhotse_s_cuts_are_placed_in_their_recording():
    own = [supervision("a", -0.5, 1.5, "Aunt May"), supervision("b", 1, 2.25, "Bob")]
    cut = {"id": "cut", "start": 1, "duration": 4, "supervisions": own, "type": "MonoCut"}
    assert read_turns(json_lines("cuts.jsonl", cut)) == TURNS
    tracks = [{"cut": {"id": "pad", "duration": 1}, "offset": 0}, {"cut": cut, "offset": 11}]
    mixed = read_turns(json_lines("mixed.jsonl", {"id": "mix", "tracks": tracks, "type": "MixedCut"}))
    assert mixed == {"mix": [Turn(10.5, 12, "Aunt_May"), Turn(12, 14.25, "Bob")]}


@pytest.mark.parametrize("line", ['{"id": "a"}', "{broken", "7", json.dumps(supervision("a", "x", 1, "Ann"))])
def test_other_json_is_refused_by_line(line):
    with pytest.raises(SubtoolsError, match=r"bad\.jsonl:2:"):
        read_turns(write_lines("bad.jsonl", [json.dumps(supervision("a", 0, 1, "Ann")), line]))
