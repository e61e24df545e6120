"""People across recordings: one label for a voice, talk times, and enrolling by label."""

import csv
from pathlib import Path

import numpy as np
import pytest
import soundfile

import subtools
from subtools.diarization.turn_lists import read_turns
from subtools.diarization.turns import Turn
from subtools.tasks.speaker.diarizing.by_label import clean_turns
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.tasks.speaker.diarizing.talk_times import talk_times
from tests.support import refusal, run_tool, write_lines


@pytest.fixture(scope="module")
def readers(shared):
    """The longest utterances of three readers, cut to 5 s."""
    folders = sorted((shared / "data/librispeech/test").glob("*/"))[:3]
    files = [sorted(folder.rglob("*.flac"), key=lambda file: -file.stat().st_size)[:3] for folder in folders]
    return [[soundfile.read(file)[0][:80000] for file in own] for own in files]


def conversation(name, *turns):
    Path(name).parent.mkdir(exist_ok=True)
    soundfile.write(name, np.concatenate(turns), 16000)


def test_clean_turns_keep_clear_of_other_speakers():
    turns = [Turn(0, 10, "a"), Turn(4, 5, "b"), Turn(10, 40, "c"), Turn(41, 41.5, "a")]
    assert clean_turns(turns, "a").tolist() == [[0, 3.75], [5.25, 9.75]]
    assert clean_turns(turns, "c").tolist() == [[10.25, 25.25]]
    with pytest.raises(subtools.SubtoolsError, match="never speaks alone"):
        clean_turns(turns, "b")


def test_anonymous_labels_add_up_only_when_they_are_linked():
    first = Diarization([Turn(0, 6, "speaker1"), Turn(6, 7, "Ann")], {}, enrolled={"Ann": 9.0})
    second = Diarization([Turn(0, 1, "speaker1"), Turn(1, 3, "Ann")], {}, enrolled={"Ann": 9.0})
    results = {"a": first, "b": second}
    assert talk_times(results, linked=True) == [("speaker1", 2, 2, 7, 70), ("Ann", 2, 2, 3, 30)]
    assert [row.speaker for row in talk_times(results, linked=False)] == ["a/speaker1", "Ann", "b/speaker1"]


def test_a_voice_keeps_its_label_across_recordings(campplus, readers):
    ann, bob, eve = readers
    conversation("talks/monday.wav", ann[0], bob[0])
    conversation("talks/tuesday.wav", eve[0], ann[1])
    options = "--link", "--talk-times", "times.csv", "--nj", 1
    said = run_tool("diarize", *options, campplus, "talks", "talks.rttm").out
    found = {key: (turns[0].speaker, turns[-1].speaker) for key, turns in read_turns(Path("talks.rttm")).items()}
    assert found == {"monday": ("speaker1", "speaker2"), "tuesday": ("speaker3", "speaker1")}
    first = next(csv.DictReader(Path("times.csv").read_text().splitlines()))
    assert (first["speaker"], first["recordings"]) == ("speaker1", "2")
    assert 7 < float(first["seconds"]) <= 10
    assert first["seconds"] in said
    assert "without a threshold" in refusal("diarize", "--link", "--backend", "none", campplus, "talks", "x.rttm")


def test_a_speaker_is_enrolled_by_label(campplus, readers):
    ann, bob, _ = readers
    conversation("talk.wav", ann[0], bob[0])
    lines = [f"SPEAKER talk 1 {start} 5 <NA> <NA> {who} <NA> <NA>" for start, who in ((0, "s1"), (5, "s2"))]
    turns = "--turns", write_lines("talk.rttm", lines)
    run_tool("enroll", *turns, "--label", "s2", campplus, "store", "Bob", "talk.wav")
    assert "choose from s1, s2" in refusal("enroll", *turns, "--label", "x", campplus, "store", "Bob", "talk.wav")
    conversation("other.wav", ann[0])
    assert "no turns of other" in refusal("enroll", *turns, "--label", "s1", campplus, "store", "Ann", "other.wav")

    store = subtools.SpeakerStore("store", subtools.load_model(campplus))
    assert store.identify(ann[1], 16000).speaker is None
    store.enroll_label("Ann", Path("talk.wav").read_bytes(), turns=[(0, 5, "s1"), (5, 10, "s2")], label="s1")
    assert [store.identify(samples, 16000).speaker for samples in (ann[1], bob[1])] == ["Ann", "Bob"]
    with pytest.raises(subtools.SubtoolsError, match=r"recording ends at 5\.0 s"):
        store.enroll_label("Ann", "other.wav", turns=[(0, 5, "s1"), (5, 10, "s2")], label="s1")
