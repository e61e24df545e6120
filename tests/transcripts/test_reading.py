import json
from pathlib import Path

import numpy as np
import pytest

from subtools.errors import SubtoolsError
from subtools.transcripts.reading import parse_transcripts, read_transcripts
from subtools.transcripts.segments import Segment
from subtools.transcripts.timing import timed_words
from subtools.transcripts.writing import WRITERS
from tests.support import write_lines

TEXT = "Hello, it's 1984."
WORDS = [(1.0, 1.5, "Hello,"), (2.0, 2.5, "it's"), (2.5, 4.0, "1984.")]
TIMED = [{"start": start, "end": end, "word": f" {word}"} for start, end, word in WORDS]
BARE = [word | {"word": word["word"].strip(" ,.")} for word in TIMED]
SEGMENT = {"start": 1.0, "end": 4.0, "text": f" {TEXT}"}
WITH_WORD_TIMES = {
    "whisper.json": {"text": TEXT, "segments": [SEGMENT | {"words": TIMED}], "language": "en"},
    "whisperx.json": {"segments": [SEGMENT | {"words": [*TIMED[:2], {"word": "1984."}]}], "word_segments": []},
    "faster-whisper.json": [SEGMENT | {"words": TIMED}],
    "api.json": {"duration": "9.0", "text": TEXT, "segments": [SEGMENT], "words": BARE},
    "api-words.json": {"duration": 9.0, "text": TEXT, "segments": None, "words": BARE},
    "a.ctm": ";; made by Kaldi\nx A 2.0 0.5 it's 0.9\nx A 1.0 0.5 Hello,\r\nx\tA\t2.5\t1.5\t1984.\n",
}
WITHOUT = {
    "a.json": {"segments": [SEGMENT | {"words": None}]},
    "a.SRT": "\r\n1 \r\n00:00:01,000 --> 00:00:04,000\r\n{\\an8}<i>Hello, it's</i>\r\n1984.\r\n\r\n",
    "a.vtt": "WEBVTT\n\nNOTE no words\n\nid-1\n00:01.000 --> 00:04.000 align:left\n<v Al>Hello, it&#39;s\n1984.</v>\n",
}


def words_of(name, content):
    text = content if isinstance(content, str) else json.dumps(content)
    return timed_words(parse_transcripts(text, name, ["a"])["a"], np.array([[0.0, 9.0]]), 9)


@pytest.mark.parametrize(("name", "content"), WITH_WORD_TIMES.items())
def test_words_with_times(name, content):
    words = words_of(name, content)
    assert [(*span, text.strip()) for span, text in zip(words.spans.tolist(), words.texts, strict=True)] == WORDS


@pytest.mark.parametrize(("name", "content"), WITHOUT.items())
def test_words_without_times_fill_their_cue(name, content):
    words = words_of(name, content)
    assert "".join(words.texts).strip() == TEXT
    assert words.spans[[0, -1], [0, 1]].tolist() == [1, 4]


def test_a_corrected_text_wins_over_its_timed_words():
    words = words_of("a.json", {"segments": [SEGMENT | {"text": "Hello, this is 1984.", "words": TIMED}]})
    assert "".join(words.texts).strip() == "Hello, this is 1984."
    assert words.spans[-1].tolist() == [2.5, 4]


@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
def test_our_subtitles_are_read_back_unchanged(suffix):
    text = r"<b>a</b> <unk> 00:00:01,000 --> 00:00:02,000 &amp; C:\new {\an8} =1+1"
    words = words_of(f"a{suffix}", WRITERS[suffix]([Segment(1, 2, "Ann", text)]))
    assert "".join(words.texts).strip().removeprefix("Ann: ") == text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "Hello", "must end in"),
        ("a.srt", "Hello", "is not SRT"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nHi\n\n2\n00:00:03 --> 00:00:04\nlost\n", "1 cue cannot be read"),
        ("a.vtt", "WEBVTT\n\n00:00:01,000 --> 00:00:02,000\nlost\n", "1 cue cannot be read"),
        ("a.ctm", "a 1 0.5 hello", "a.ctm:1: expected"),
        ("a.ctm", "b 1 0 1 one\nc 1 0 1 two", "no transcript of a; it has b, c"),
        ("a.json", '{"segments": [', "not JSON"),
        ("a.json", {"text": "Hello"}, "verbose_json"),
        ("a.json", {"segments": [{"start": 0, "end": 1}]}, "not Whisper's JSON"),
        ("a.json", [SEGMENT | {"start": "soon"}], "'soon' is not a time"),
    ],
)
def test_faults_are_named(name, content, message):
    with pytest.raises(SubtoolsError, match=message):
        words_of(name, content)


def test_a_folder_gives_each_recording_its_most_exact_file():
    write_lines("in/my talk.srt", ["1", "00:00:01,000 --> 00:00:02,000", "cue"])
    write_lines("in/my talk.ctm", ["any 1 0 1 timed"])
    write_lines("in/.backup/1/my talk.json", ["old"])
    assert read_transcripts(Path("in"), ["my_talk"])["my_talk"].cues[0].text == "timed"
    with pytest.raises(SubtoolsError, match="no transcript of other"):
        read_transcripts(Path("in"), ["my_talk", "other"])
