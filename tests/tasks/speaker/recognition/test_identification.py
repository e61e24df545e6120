import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import subtools
from subtools.backend.backend import Backend
from subtools.backend.calibration import Calibration
from subtools.tasks.speaker.recognition.gallery import Gallery
from subtools.tasks.speaker.recognition.store import Contents, Entry
from subtools.tasks.speaker.recognition.thresholds import claim_threshold, search_threshold
from tests.support import noise, run_tool, write_audio


def test_without_a_threshold_speakers_are_ranked_and_nobody_is_named(model, files):
    run_tool("enroll", model, "store", "Ann", files[3])
    run_tool("enroll", model, "store", "Bob", *files[4:7])
    said = run_tool("identify", model, "store", files[3])
    assert "no decision, as there is no threshold (Ann " in said.out
    assert "subtools calibrate" in said.err
    assert ": Ann (" in run_tool("identify", "--threshold=-1", model, "store", files[3]).out
    assert ": <unknown> (" in run_tool("identify", "--threshold=2", model, "store", files[3]).out
    diarized = subtools.load_model(model).diarize(files[0], store="store", segmentation="windows", num_speakers=1)
    assert diarized.speakers == ["speaker1"]


def test_every_file_gets_an_answer(model, files):
    run_tool("enroll", model, "store", "Ann", files[0])
    Path("broken.wav").write_text("no audio")
    audio = ["broken.wav", write_audio("hiss.wav", noise(2)), write_audio("zeros.wav", np.zeros(16000)), files[1]]
    said = run_tool("identify", "--json", "--threshold=-1", model, "store", *audio, fails=True)
    answers = [json.loads(line) for line in said.out.splitlines()]
    assert [answer["speaker"] for answer in answers] == [None, None, None, "Ann"]
    assert [answer["speech"] for answer in answers[:3]] == [None, 0, 0]
    assert "1 recording could not be used; the first: broken.wav" in said.err


def test_a_saved_threshold_rises_with_the_number_of_speakers(calibrated, files):
    speakers, saved = subtools.SpeakerStore("store", calibrated), 0.2827691057166943
    for count, file in enumerate(files[:12:4], 1):
        speakers.enroll(f"s{count}", file)
        assert np.exp(speakers.identify(files[1]).threshold - saved) == pytest.approx(count)
    assert speakers.identify(files[1], threshold=0.25).threshold == 0.25
    assert speakers.identify(files[1], far=1e-4).threshold > speakers.identify(files[1]).threshold
    with pytest.raises(subtools.SubtoolsError, match="not both"):
        speakers.identify(files[1], threshold=0.25, far=0.01)


def test_a_large_store_ranks_as_if_every_speaker_were_scored(loaded, files):
    test = loaded.embed(files[0])
    enrolled = test + test.std() * np.random.default_rng(0).normal(size=(3000, 2, loaded.dim))
    speakers = subtools.SpeakerStore("store", loaded)
    speakers.enroll_embeddings(np.arange(3000).repeat(2).astype(str), enrolled.reshape(6000, -1))
    means = enrolled.mean(1)
    cosines = means @ test / np.linalg.norm(means, axis=1) / np.linalg.norm(test)
    wanted = {str(row): cosines[row] for row in np.argsort(-cosines)[:5]}
    assert dict(speakers.identify(files[0], top_k=5).top) == pytest.approx(wanted, abs=1e-5)


def alike(count, seed):
    """Embeddings of people who share a microphone, which moves all of them one way."""
    return (np.random.default_rng(seed).normal(size=(count, 192)) + 1).astype(np.float32)


def gallery_of(matrix):
    calibration = Calibration(np.array([25.0]), -4.0, np.empty(0, "<u8"))
    backend = Backend(calibration=calibration, thresholds={"eer": 0, "far": 2, "far_rate": 0.01})
    entries = [Entry(f"s{row}", "", "", 5.0) for row in range(len(matrix))]
    return Gallery(Contents("model", entries, matrix), backend)


def best_scores(gallery, matrix):
    tests = gallery_of(matrix).recordings(list(range(len(matrix))))
    return np.array([top[0][1] for top in gallery.best(tests, 1)])


@pytest.mark.parametrize("far", [0.1, 0.01])
def test_the_stores_own_speakers_keep_the_false_accept_rate(far):
    gallery = gallery_of(alike(100, 0))
    scores = best_scores(gallery, alike(2000, 1))
    assert np.mean(scores >= gallery.backend.far_threshold(far) + np.log(100)) > 3 * far  # without them
    assert np.mean(scores >= search_threshold(gallery, None, far)) < 2 * far
    assert claim_threshold(gallery, None, far) > gallery.backend.far_threshold(far)


def test_a_large_store_of_unlike_voices_keeps_a_threshold_that_they_can_reach():
    gallery = gallery_of(alike(2000, 0) - 1)
    threshold = search_threshold(gallery, None, None)
    assert threshold < gallery.backend.far_threshold(0.01 / 2000) - 2
    assert np.mean(best_scores(gallery, alike(500, 1) - 1) >= threshold) < 0.02


def test_a_store_too_large_for_its_model_says_what_misses_to_expect(trained, callers, caplog):
    speakers, clip = subtools.SpeakerStore(None, trained), callers[0][0]
    speakers.enroll("Ann", clip)
    few = speakers.identify(clip).expected_misses
    assert "Expect about" not in caplog.text
    speakers.enroll_embeddings([str(number) for number in range(20000)], alike(20000, 0) - 1)
    many = speakers.identify(clip).expected_misses
    assert few < 0.3 < many
    assert f"Expect about {many:.0%}" in caplog.text


@pytest.mark.parametrize("count", [3, 6, 20])
def test_one_person_under_two_names_hardly_moves_the_threshold(count):
    distinct = alike(count, 0)
    doubled = np.concatenate([distinct[:-1], distinct[:1] + 0.1 * distinct[-1:]])
    before, after = (search_threshold(gallery_of(matrix), None, None) for matrix in (distinct, doubled))
    assert after == pytest.approx(before, abs=2)  # the two names score over 20 against each other


@pytest.mark.slow
def test_telephone_strangers_get_no_name_from_identify_or_diarize(trained, callers, monkeypatch):
    monkeypatch.setattr(trained._model, "detect_second_voice", False)  # so that every stranger gets a decision
    enrolled, strangers = callers[:40:2], callers[1:40:2]
    speakers = subtools.SpeakerStore(None, trained)
    for number, clips in enumerate(enrolled):
        speakers.enroll(str(number), clips[0])
    assert sum(bool(x.speaker) for x in speakers.identify_each([clips[0] for clips in strangers])) <= 1
    found = speakers.identify_each([clips[1] for clips in enrolled])
    assert sum(answer.speaker == str(number) for number, answer in enumerate(found)) >= 14
    for clip in (enrolled[0][1], enrolled[1][1], strangers[0][0], strangers[1][0]):
        diarize = partial(trained.diarize, clip, store=speakers, segmentation="windows", num_speakers=1)
        name, score = speakers.identify(clip).top[0]
        assert diarize(name_threshold=-100).enrolled == pytest.approx({name: score}, abs=1.5)
    assert not diarize().enrolled
