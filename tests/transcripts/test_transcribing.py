"""Who said what, from audio: through the command and the API."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile

import subtools
from subtools.diarization.turn_lists import read_turns
from subtools.tasks.speaker.published.whisper import resolve_whisper
from tests.support import needs, refusal, run_tool, write_lines

FIRST, SECOND = "Yet these thoughts affected Hester Prynne.", "Oh, I am speaking <unk> seriously."


@pytest.fixture
def talk(shared):
    """in/talk.wav, in which one reader speaks for 4.5 s and then another, and its subtitles in words/talk.srt."""
    files = sorted((shared / "data/librispeech/test").rglob("*.flac"))
    samples = np.concatenate([soundfile.read(files[0])[0], soundfile.read(files[-1])[0][:56000]])
    Path("in").mkdir()
    soundfile.write("in/talk.wav", samples, 16000)
    write_lines("words/talk.srt", ["1", "00:00:00,400 --> 00:00:07,800", FIRST, SECOND])
    return samples


def test_the_command_and_the_api_name_the_words_alike(campplus, talk):
    model = subtools.load_model(campplus)
    subtools.SpeakerStore("store", model).enroll("../Ann <b>", talk[:70000], 16000)
    run_tool("diarize", "--store=store", "--transcript=words/talk.srt", campplus, "in/talk.wav", "out.json")
    segments = json.loads(Path("out.json").read_text())["segments"]
    assert [(one["speaker"], one["text"]) for one in segments] == [("../Ann <b>", FIRST), ("speaker1", SECOND)]
    assert "embedding" not in Path("out.json").read_text()

    steps = []
    with open("words/talk.srt", "rb") as file:
        result = model.diarize("in/talk.wav", store="store", transcript=file, progress=lambda *step: steps.append(step))
    result.save("api.json")
    assert Path("api.json").read_text() == Path("out.json").read_text()
    shares = [share for step, share in steps if step == "embedding"]
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)
    result.save("api.other")
    assert list(read_turns(Path("api.other"))) == ["talk"]


def test_a_folder(campplus, talk):
    soundfile.write("in/back.wav", np.roll(talk, 56000), 16000)
    write_lines("words/back.ctm", ["back 1 1.0 0.5 second", "back 1 5.0 0.5 first"])
    command = ["diarize", "--nj=1", "--link", "--transcript=words", campplus, "in"]
    run_tool(*command, "all.json")
    segments = json.loads(Path("all.json").read_text())["segments"]
    assert [(one["recording"], one["speaker"][-1]) for one in segments] == [
        ("back", "1"),
        ("back", "2"),
        ("talk", "2"),
        ("talk", "1"),
    ]
    run_tool(*command, "subtitles.vtt")
    assert sorted(os.listdir("subtitles")) == ["back.vtt", "talk.vtt"]
    assert "also an input" in refusal(*command, "words.srt")
    assert FIRST in Path("words/talk.srt").read_text()


@pytest.mark.parametrize(
    ("options", "out", "message"),
    [
        (["--transcript=words/talk.srt"], "out.rttm", "has no words"),
        (["--transcript=words/talk.srt"], "words/talk.srt", "also an input"),
        (["--transcript=words/talk.srt", "--asr=base"], "out.srt", "give one"),
        (["--transcript=long.ctm"], "out.srt", "it goes on to 61 s"),
        (["--asr=wisper"], "out.srt", "choose from whisper-tiny"),
        (["--asr=openai/whisper-base"], "out.srt", "SUBTOOLS_OFFLINE forbids"),
    ],
)
def test_refusals(campplus, talk, options, out, message):
    if options[0].startswith("--asr"):
        needs("faster_whisper", "transformers")
    write_lines("long.ctm", ["talk 1 1 1 early", "talk 1 60 1 late"])
    assert message in refusal("diarize", *options, campplus, "in/talk.wav", out)
    assert not list(Path().glob("out.*"))


def test_a_mirrors_file_must_be_the_pinned_one(monkeypatch):
    needs("faster_whisper", "transformers")
    write_lines("mirror/whisper-base/model.safetensors", ["something else"])
    monkeypatch.delenv("SUBTOOLS_OFFLINE")
    monkeypatch.setenv("SUBTOOLS_MIRROR", Path("mirror").resolve().as_uri())
    with pytest.raises(subtools.SubtoolsError, match="arrived with the checksum"):
        resolve_whisper("whisper-base")


@pytest.mark.slow
def test_whisper_hears_only_the_speech_and_threads_share_it(campplus, talk, shared, monkeypatch):
    needs("faster_whisper", "transformers")
    monkeypatch.delenv("SUBTOOLS_OFFLINE")
    model = subtools.load_model(campplus)
    sounds = [soundfile.read(file)[0] for file in sorted((shared / "data/esc10").rglob("1-*.*"))[:4]]
    late, silence = np.concatenate([*sounds, np.zeros(10 * 16000), talk]), np.zeros(60 * 16000)
    call = np.column_stack([talk[:70000], np.pad(talk[-56000:], (0, 14000))])  # both talk at once
    with ThreadPoolExecutor(3) as pool:
        jobs = [
            pool.submit(model.diarize, audio, 16000, asr="whisper-base", per_channel=audio is call)
            for audio in (late, silence, call)
        ]
    late, silence, call = (job.result() for job in jobs)
    assert silence.segments == []
    assert late.language == "en"
    assert 30 <= late.segments[0].start < 31
    for result in (late, call):
        speakers = {word.word.lower(): one.speaker for one in result.segments for word in one.words}
        assert speakers["thoughts"] != speakers["speaking"]
