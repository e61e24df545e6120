import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

import subtools
from subtools.diarization.turn_lists import read_turns
from subtools.diarization.turns import by_speaker
from tests.recipes.test_corpus_recipes import recipe
from tests.support import lines, run_tool, table, write_audio, write_lines


def test_without_the_segmentation_model_windows_are_used(model, shared):
    speech = soundfile.read(shared / "data/diarization/conversations/phone_sample.flac")[0][8 * 16000 : 14 * 16000]
    write_audio("in/my call.wav", speech)
    write_audio("in/silent.wav", np.zeros(16000))
    write_audio("in/empty.wav", np.zeros(0))
    result = run_tool("diarize", "--nj=1", "--num-speakers=2", "--data-dir=turns", model, "in", "out.rttm")
    assert "windows are used" in result.err
    assert "silent: no speech" in result.err
    assert "empty: no speech" in result.err
    [(name, turns)] = read_turns(Path("out.rttm")).items()
    assert name == "my_call"
    assert list(dict.fromkeys(turn.speaker for turn in turns)) == ["speaker1", "speaker2"]
    assert "is valid" in run_tool("validate-data", "turns").out
    loaded = subtools.load_model(model)
    found = loaded.diarize("in/my call.wav", num_speakers=2)
    assert found.rttm(name).splitlines() == lines("out.rttm")
    assert found.segmentation == "windows"

    sides = np.stack([np.pad(speech, (0, len(speech))), np.pad(speech, (len(speech), 0))], 1)
    leaking = soxr.resample(sides + 0.03 * sides[:, ::-1], 16000, 8000)
    call = loaded.diarize(leaking, 8000, per_channel=True)
    assert call.channels == {"speaker1": 0, "speaker2": 1}
    assert all(end < 6.3 if speaker == "speaker1" else 5.7 < start < 12 for start, end, speaker in call.turns)


@pytest.fixture
def real_model(campplus, monkeypatch):
    monkeypatch.delenv("SUBTOOLS_OFFLINE")  # for the segmentation model
    return subtools.load_model(campplus)


@pytest.fixture(scope="module")
def readers(shared):
    """Four turns of 4 s for each of two readers, at one level."""
    folders = sorted((shared / "data/librispeech/test").glob("*/"))[:2]
    files = [sorted(folder.rglob("*.flac"), key=lambda file: -file.stat().st_size)[:4] for folder in folders]
    turns = np.array([[soundfile.read(file)[0][8000:72000] for file in own] for own in files])
    return 0.05 * turns / turns.std(2, keepdims=True)


def scores(campplus, folder, *options):
    run_tool("diarize", "--segmentation=local", campplus, folder, "out.rttm")
    return json.loads(run_tool("score-diarization", "--json", *options, folder, "out.rttm").out)


@pytest.mark.slow
@pytest.mark.usefixtures("real_model")
def test_two_people_are_counted_as_two(campplus, shared):
    record = scores(campplus, shared / "data/diarization/two-party", "--collar=0.25")
    assert [one["system_speakers"] for one in record["recordings"].values()].count(2) >= 6
    assert record["der"] <= 8


@pytest.mark.slow
@pytest.mark.usefixtures("real_model")
def test_excerpts_of_meetings_and_broadcasts(campplus, shared):
    folder = shared / "data/diarization/conversations"
    record = scores(campplus, folder, "--uem", folder / "all.uem", "--report=r.html")
    assert record["der"] <= 18.5
    assert record["recordings"]["vox_abjxc"]["system_speakers"] == 1
    assert record["recordings"]["vox_aepyx"]["system_speakers"] == 4
    assert Path("r.html").read_text().count("<img") == 17


@pytest.mark.slow
def test_a_meeting_of_four(real_model, shared):
    result = real_model.diarize(shared / "data/diarization/meeting/ES2002a.m4a")
    assert 3 <= len(result.speakers) <= 5
    assert result.segmentation == "local"


@pytest.mark.slow
@pytest.mark.parametrize("place", ["between", "over"])
def test_a_brief_guest_has_a_label_and_not_the_hosts_name(real_model, readers, place):
    host, guest = readers[0], readers[1, 0, :40000]
    store = subtools.SpeakerStore("store", real_model)
    store.enroll("Ann Lee", host[3], sample_rate=16000)
    samples = (
        np.concatenate([host[0], host[1], np.pad(guest, 4000), host[2]]) if place == "between" else host[:3].flatten()
    )
    if place == "over":
        samples[76000:116000] += guest
    result = real_model.diarize(samples / 100, 16000, store=store)
    assert result.speakers == ["Ann Lee", "speaker1"]
    assert np.diff(by_speaker(result.turns)["speaker1"]).sum() == pytest.approx(2.5, abs=1)


@pytest.mark.slow
def test_silence_animals_and_machines_are_no_speakers(real_model, readers, shared):
    files = sorted((shared / "data/esc10").rglob("*.ogg"))[::100]
    sounds = [soundfile.read(file)[0] for file in files]
    for samples in (np.zeros(0), np.zeros(16000), np.concatenate(sounds)):
        assert real_model.diarize(samples, 16000).warnings == ["no speech was found"]
    turns = readers[:, :2].swapaxes(0, 1).reshape(4, -1)
    samples = np.concatenate([part for pair in zip(turns, sounds, strict=True) for part in pair])
    assert len(real_model.diarize(samples, 16000).speakers) == 2


@pytest.mark.slow
def test_stereo_that_cancels_echoes_or_is_mono(real_model, readers):
    first, second = np.pad(readers[0, :2], ((0, 0), (0, 64000))), np.pad(readers[1, :2], ((0, 0), (64000, 0)))
    sides = np.column_stack([first.ravel(), second.ravel()])
    mono = sides.sum(1, keepdims=True)
    assert len(real_model.diarize(mono * [1, -1], 16000).speakers) == 2
    assert "copies of one" in real_model.diarize(mono * [1, 1], 16000, per_channel=True).warnings[0]
    call = real_model.diarize(sides + 0.3 * np.roll(sides[:, ::-1], 4000, 0), 16000, per_channel=True)
    assert call.channels == {"speaker1": 0, "speaker2": 1}
    assert sum(end - start for start, end, _ in call.turns) == pytest.approx(15.5, abs=1.5)


@pytest.mark.slow
def test_the_recipe_tunes_on_one_conversation_and_scores_another(campplus, shared, monkeypatch):
    monkeypatch.delenv("SUBTOOLS_OFFLINE")
    for part, name in (("dev", "ami_dev00"), ("test", "phone_sample")):
        Path("corpus", part).mkdir(parents=True)
        for file in shared.glob(f"data/diarization/conversations/{name}.*"):
            shutil.copy(file, Path("corpus", part))
    _, results = recipe("diarization", "--corpus=corpus", "--model", campplus)
    assert list(read_turns(Path("exp/test.rttm"))) == ["phone_sample"]
    assert "threshold" in lines("exp/tuned.conf")[-1]
    assert results["results"]["full"]["der"] < 25
    assert "<img" in Path("exp/report.html").read_text()


def test_a_file_of_tuned_options_from_an_earlier_release_is_read(model):
    write_lines("tuned.conf", ["--method=vbx", "--threshold=0.6", "--speech-threshold=0.2", "--min-pause=0.5"])
    write_audio("silent.wav", np.zeros(16000))
    assert "0 speakers" in run_tool("diarize", "--config=tuned.conf", model, "silent.wav", "out.rttm").out


@pytest.mark.slow
def test_clustering_real_recordings(campplus, shared):
    run_tool("cluster-speakers", campplus, shared / "data/librispeech/test", "out")
    clusters = {}
    for key, speaker in table("out/utt2spk").items():
        clusters.setdefault(speaker, Counter())[key.split("-")[0]] += 1
    assert 15 <= len(clusters) <= 17
    assert sum(max(own.values()) for own in clusters.values()) >= 0.98 * 245
    assert "is valid" in run_tool("validate-data", "out").out
