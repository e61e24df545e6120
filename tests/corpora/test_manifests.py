import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.support import lines, noise, refusal, run_tool, table, write_audio, write_lines


@pytest.fixture(autouse=True)
def recordings():
    for name in "abcd":
        write_audio(f"{name}.wav", noise(2))


def imported(rows, *options):
    return run_tool("import-corpus", "auto", *options, write_lines("list", rows), "data").err


@pytest.mark.parametrize("last", ["The end.", 'The end."', '"The end.', '"The" end.'])
def test_a_quote_in_common_voices_sentences_is_text(last):
    imported(["client_id\tpath\tsentence", 'w\ta.wav\t"Sit down.', 'x\tb.wav\t"Yes, ""sir"""', f"y\tc.wav\t{last}"])
    assert table("data/text") == {"w-a": '"Sit down.', "x-b": 'Yes, "sir"', "y-c": last}


@pytest.mark.parametrize("last", ["The end.", '"The end."', 'The end."'])
def test_a_quote_that_is_not_closed_in_a_csv_is_refused(last):
    write_lines("list", ["speaker,path,text", 'w,a.wav,"Sit down.', f"y,c.wav,{last}"])
    assert "list:2: a cell opens a quote" in refusal("import-corpus", "auto", "list", "data")


def test_a_cell_may_still_hold_line_breaks():
    imported(["path,speaker,text", 'a.wav,w,"One,', "two, three, four", '""five"""', "b.wav,x,six"])
    assert table("data/text") == {"w-a": 'One, two, three, four "five"', "x-b": "six"}


def test_common_voice_keeps_its_audio_in_clips():
    write_audio("cv/clips/e.wav")
    write_lines("cv/validated.tsv", ["client_id\tpath\tgender\tsegment", "w\te.wav\tfemale_feminine\t"])
    run_tool("import-corpus", "auto", "cv/validated.tsv", "data")
    assert lines("data/spk2gender") == ["w f"]


@pytest.mark.parametrize(
    "rows",
    [
        ["ID,duration,wav,start,stop,spk_id", "1,2.0,a.wav,8000,24000,w", "2,2.0,slow.wav,0,4000,x"],
        ["path,speaker,start_sample,end_sample", "a.wav,w,8000,24000", "slow.wav,x,0,4000"],
        ["path,speaker,start (ms),duration (ms)", "a.wav,w,500,1000", "slow.wav,x,0,500"],
    ],
)
def test_times_in_samples_or_milliseconds(rows):
    write_audio("slow.wav", noise(1), 8000)
    imported(rows)
    assert list(table("data/segments").values()) == ["a 0.5 1.5", "slow 0 0.5"]


def test_times_that_could_be_samples_or_milliseconds_need_a_duration_or_a_unit():
    write_lines("list", ["path,speaker,start,end", "a.wav,w,0,2000"])
    assert "samples or milliseconds" in refusal("import-corpus", "auto", "list", "data")
    imported(["path,speaker,start,end,dur", "a.wav,w,0,2000,0.125"])
    assert list(table("data/segments").values()) == ["a 0 0.125"]


RECORDS = [{"audio_filepath": "a.wav", "label": "ann"}, {"label": 7, "audio_filepath": "b.wav", "text": None}]


@pytest.mark.parametrize(
    "rows",
    [
        [json.dumps(record) for record in RECORDS],
        ["\r".join(map(json.dumps, RECORDS))],
        [json.dumps(RECORDS, indent=1)],
        [json.dumps({"u1": {"wav": "a.wav", "spk_id": "ann", "length": 2}, "u2": {"wav": "b.wav", "spk_id": "7"}})],
        ["ann a.wav", "7 b.wav"],
        ["a.wav  ann", "b.wav 7"],
        ["ann\ta.wav", "7\tb.wav"],
    ],
)
def test_json_and_lists_without_a_header(rows):
    imported(rows)
    assert table("data/utt2spk") == {"7-b": "7", "ann-a": "ann"}


def test_nemos_offset_and_a_broken_line():
    record = '{"audio_filepath": "a.wav", "offset": 0.5, "duration": 1, "label": "ann"}'
    imported([record])
    assert list(table("data/segments").values()) == ["a 0.5 1.5"]
    assert "list:2: not valid JSON" in refusal("import-corpus", "auto", write_lines("list", [record, "{a}"]), "data")


def test_a_manifests_own_column_names():
    rows = [
        f"{name}.wav,{who},{at},{at + 1},narrator" for who, name in zip("wxyz", "abcd", strict=True) for at in (0, 1)
    ]
    write_lines("list", ["Clip,Actor,In,Out,speaker", *rows])
    assert "--columns" in refusal("import-corpus", "auto", "list", "data")
    assert "did you mean speaker" in refusal("import-corpus", "auto", "--columns", "speakr=actor", "list", "data")
    run_tool("import-corpus", "auto", "--columns", "path=clip,speaker=Actor,start=In,end=Out", "list", "all")
    assert list(table("all/spk2utt")) == list("wxyz")
    assert list(table("all/segments").values())[1] == "a 1 2"
    run_tool(
        "prepare-data", "--set", "corpus.columns={path: clip, speaker: Actor, start: In, end: Out}", "list", "data"
    )
    assert sorted(table("data/train/spk2utt") | table("data/test/spk2utt")) == list("wxyz")


@pytest.mark.parametrize(("name", "encoding"), [("Иван", "cp1251"), ("Νίκος", "cp1253"), ("张伟", "gbk")])
def test_names_in_another_script_need_their_encoding(name, encoding):
    Path("list").write_text(f"path,speaker\na.wav,{name}\n", encoding)
    assert "--encoding" in refusal("import-corpus", "auto", "list", "data")
    assert "unknown encoding" in refusal("import-corpus", "auto", "--encoding", "russian", "list", "data")
    run_tool("import-corpus", "auto", "--encoding", encoding, "list", "data")
    assert list(table("data/spk2utt")) == [name]


def test_western_text_as_excel_saves_it_needs_no_option():
    Path("list").write_text("path;speaker;text\na.wav;Þórður;¿Él? «\xa0à\xa0» créée… “Hääyö”\n", "cp1252")
    assert "Þórður" in run_tool("import-corpus", "auto", "list", "data").err
    assert table("data/text") == {"Þórður-a": "¿Él? « à » créée… “Hääyö”"}


@pytest.fixture
def calls():
    write_audio("set/audio/call, é.wav", np.stack([noise(70), noise(70, seed=1)], axis=1))
    return Path("set/list.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (
            'path,speaker,channel,start,end\n"audio/call, é.wav",007,0,0,1.5\n"audio/call, é.wav",Zoë K,1,61.25,\n',
            "utf-8",
        ),
        (
            "Speaker ID;File;Side;Start (s);End (s)\r\n007;audio\\call, é.wav;A;0;1,5\r\n"
            ";;;;\r\nZoë K ;audio\\call, é.wav;B;61,25;\r\n",
            "cp1252",
        ),
        (
            "Calls\n\nnote\tPATH\tspeaker\tchannel\tstart\tend\nx\tset/audio/call, é.wav\t007\tleft\t\t0:01.5\n"
            "\tset/audio/call, e\u0301.wav\tZoë K\tright\t0:01:01.25\t-1",
            "utf-16",
        ),
        (
            'sep=,\npath,speaker,channel,start,end,\n"audio/call, é.wav","=""007""",0.0,0,1.50,\n'
            '"audio/call, é.wav",Zoë K,1.0,61.25,NA,\n',
            "utf-8-sig",
        ),
    ],
)
def test_a_manifest_as_spreadsheets_save_it(calls, text, encoding):
    calls.write_bytes(text.encode(encoding))
    run_tool("import-corpus", "manifest", calls, "data")
    assert list(table("data/utt2spk").values()) == ["007", "Zoë_K"]
    assert list(table("data/segments").values()) == ["call_é 0 1.5 0", "call_é 61.25 -1 1"]
    assert lines("data/wav.scp") == [f"call_é {Path.cwd()}/set/audio/call, é.wav"]
    run_tool("validate-data", "--decode-audio", "data")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["file;who", "a.wav;x"], "needs a header with the columns path and speaker"),
        (["path;speaker", "@;"], "list.csv:2: the speaker is missing"),
        (["path;speaker", "@;a", "@;b"], "lines 2 and 3 name the same audio"),
        (["path;speaker;channel", "@;a;1", "@;b;2"], "channels count from 0"),
        (
            ["path;speaker;start;end", "@;a;5;4", "@;b;soon;9"],
            "not after the start, 5 s\n.*list.csv:3: 'soon' is not a time",
        ),
        (["path;speaker;start (ms);end", "@;a;5;9"], "must be in seconds"),
        (["path;speaker", "@;1,23457E+11"], "a spreadsheet rounded"),
        (["path;speaker", "touch pwned |;a"], "does not exist"),
    ],
)
def test_manifest_refusals(calls, rows, message):
    write_lines(calls, [row.replace("@", "audio/call, é.wav") for row in rows])
    assert re.search(message, refusal("import-corpus", "manifest", calls, "data"))
    assert not Path("data/utt2spk").exists()


@pytest.mark.parametrize("times", ["start;duration", "begin_time;length (s)", "tbeg;tend", "From;To"])
def test_other_names_for_times(calls, times):
    write_lines(calls, [f"path;speaker;{times}", "audio/call, é.wav;a;2;3"])
    run_tool("import-corpus", "manifest", calls, "data")
    assert list(table("data/segments").values()) == ["call_é 2 5" if "dur" in times or "len" in times else "call_é 2 3"]


def test_a_time_or_a_path_that_could_be_misread_is_refused(calls):
    write_lines(calls, ["path;speaker;start;turn_end_at", "audio/call, é.wav;a;2;3"])
    assert "turn_end_at looks like a time" in refusal("import-corpus", "manifest", calls, "data")
    write_lines(calls, ["path;speaker;gender;duration", "audio/call, é.wav;a;f;70"])
    run_tool("import-corpus", "manifest", calls, "data")
    write_audio("audio/call, é.wav")
    assert "another from list.csv" in refusal("import-corpus", "manifest", calls, "data")
