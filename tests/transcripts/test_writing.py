import json
import shutil
import subprocess

import numpy as np
import pytest

from subtools.diarization.turns import Turn
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.transcripts.segments import Segment, Word
from subtools.transcripts.writing import WORD_JOINER, WRITERS, plain_text, srt_text, vtt_text
from tests.support import ROOT

AWKWARD = "<b>bold</b> <unk> a --> b =1+1 ../x R&D"


def test_the_three_formats():
    segments = [Segment(0.5, 2, "Ann", "Hello."), Segment(2, 3.25, "Ann", "Bob?"), Segment(3600, 3601, "Bob", "Yes.")]
    assert srt_text(segments[1:]) == (
        "1\n00:00:02,000 --> 00:00:03,250\nAnn: Bob?\n\n2\n01:00:00,000 --> 01:00:01,000\nBob: Yes.\n\n"
    )
    assert vtt_text(segments[:1]) == "WEBVTT\n\n00:00:00.500 --> 00:00:02.000\n<v Ann>Hello.\n"
    assert plain_text(segments) == "[00:00:00 - 00:00:03] Ann: Hello. Bob?\n[01:00:00 - 01:00:01] Bob: Yes.\n"


@pytest.mark.parametrize("suffix", WRITERS)
def test_without_words_the_name_is_the_text(suffix):
    assert WRITERS[suffix]([Segment(0, 1, "Ann"), Segment(2, 3, "Ann")]).rstrip().endswith("Ann")


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
def test_a_player_shows_markup_as_text(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    path.write_text(WRITERS[suffix]([Segment(0, 1, "<i>\n\nAnn", AWKWARD), Segment(1, 2, "Bob", "Yes.")]), "utf-8")
    shown = subprocess.check_output(["ffmpeg", "-v", "error", "-i", path, "-f", "ass", "-"], encoding="utf-8")
    cues = [line.replace(WORD_JOINER, "") for line in shown.splitlines() if line.startswith("Dialogue")]
    assert len(cues) == 2
    assert cues[0].endswith(AWKWARD)
    assert "{" not in cues[0]  # as styles are written


def test_a_long_sentence_is_cut_to_fit_a_screen():
    words = tuple(Word(at, at + 0.5, f"word{at:02}") for at in range(30))
    text = " ".join(word.word for word in words)
    cues = [block.split("\n") for block in srt_text([Segment(0, 29.5, "A", text, words)]).strip().split("\n\n")]
    assert " ".join(cue[2].removeprefix("A: ") for cue in cues) == text
    assert max(len(cue[2]) for cue in cues) <= 84
    assert cues[1][1].startswith(f"00:00:{cues[1][2][7:9]},000")


def test_chinese_sentences_are_joined_without_spaces():
    assert plain_text([Segment(0, 1, "A", "你好。"), Segment(1, 2, "A", "再见。")]).endswith("A: 你好。再见。\n")


def test_a_saved_transcript_keeps_its_format(tmp_path):
    said = [Segment(0.5, 1.5, "Zoë", "Hi, Bob.", (Word(0.5, 1.0, "Hi,"), Word(1.0, 1.5, "Bob.")))]
    facts = {"segmentation": "local", "duration": 2.5, "transcript": said, "language": "en"}
    result = Diarization([Turn(0.0, 2.0, "Zoë")], {"Zoë": np.ones(2, np.float32)}, **facts)
    result.save(tmp_path / "call.json")
    expected = json.loads((ROOT / "tests/fixtures/diarization/transcript.json").read_bytes())
    assert json.loads((tmp_path / "call.json").read_bytes()).items() >= expected.items()
    assert Diarization.from_json(result.to_json()).segments == said
