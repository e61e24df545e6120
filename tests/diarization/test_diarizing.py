import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

import subtools
from subtools.diarization.turn_lists import read_turns
from tests.recipes.test_corpus_recipes import recipe
from tests.support import lines, missing, run_tool, table, write_audio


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
    assert loaded.diarize("in/my call.wav", num_speakers=2).rttm(name).splitlines() == lines("out.rttm")

    sides = np.stack([np.pad(speech, (0, len(speech))), np.pad(speech, (len(speech), 0))], 1)
    leaking = soxr.resample(sides + 0.03 * sides[:, ::-1], 16000, 8000)
    call = loaded.diarize(leaking, 8000, per_channel=True)
    assert call.channels == {"speaker1": 0, "speaker2": 1}
    assert all(end < 6.3 if speaker == "speaker1" else 5.7 < start < 12 for start, end, speaker in call.turns)


@pytest.fixture(scope="module")
def campplus(tmp_path_factory):
    weights = Path(os.environ.get("SUBTOOLS_TEST_WEIGHTS", ""), "campplus_cn_en_common.pt")
    if not weights.is_file():
        missing("SUBTOOLS_TEST_WEIGHTS does not name a folder with the trained CAM++")
    run_tool("import-model", "auto", weights, folder := tmp_path_factory.mktemp("campplus") / "model")
    return folder


@pytest.mark.slow
def test_real_conversations(campplus, shared, monkeypatch):
    monkeypatch.delenv("SUBTOOLS_OFFLINE")  # for the segmentation model
    folder = shared / "data/diarization/conversations"
    run_tool("diarize", "--segmentation=local", campplus, folder, "out.rttm")
    scored = run_tool("score-diarization", "--json", "--uem", folder / "all.uem", "--report=r.html", folder, "out.rttm")
    record = json.loads(scored.out)
    assert record["der"] <= 22
    assert record["recordings"]["vox_abjxc"]["system_speakers"] == 1
    assert Path("r.html").read_text().count("<img") == 17

    model, files = subtools.load_model(campplus), sorted((shared / "data/librispeech/test").rglob("*.flac"))
    store = subtools.SpeakerStore("store", model)
    store.enroll("Ann Lee", files[2])
    store.enroll("Absent", files[100])
    samples = np.concatenate([soundfile.read(file)[0] for file in (files[-1], files[0], files[-2], files[1])])
    assert model.diarize(samples / 100, 16000, store=store).speakers == ["speaker1", "Ann Lee"]
    assert not model.diarize(np.zeros(0), 16000).turns
    assert not model.diarize(np.zeros(16000), 16000).turns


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


@pytest.mark.slow
def test_clustering_real_recordings(campplus, shared):
    run_tool("cluster-speakers", campplus, shared / "data/librispeech/test", "out")
    clusters = {}
    for key, speaker in table("out/utt2spk").items():
        clusters.setdefault(speaker, Counter())[key.split("-")[0]] += 1
    assert 15 <= len(clusters) <= 17
    assert sum(max(own.values()) for own in clusters.values()) >= 0.98 * 245
    assert "is valid" in run_tool("validate-data", "out").out
