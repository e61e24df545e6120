"""Finding speech, and cutting out what surrounds it."""

import numpy as np
import pytest
import soundfile
import soxr

import subtools
from subtools.features import trimming
from subtools.features.conditions import Conditions
from subtools.features.detectors.silero import speech_probabilities
from subtools.features.trimming import trimmed
from tests.support import arrays, audio_dir, lines, noise, run_tool, sets, table, write_audio, write_lines


@pytest.fixture(scope="module")
def files(tiny):
    return list(table(tiny / "test/wav.scp").values())


@pytest.fixture(scope="module")
def loaded(model):
    return subtools.load_model(model)


def samples_of(path):
    return soundfile.read(path, dtype="int16")[0]


def room(seconds, seed=0):
    return noise(seconds, seed=seed) // 200


def test_probabilities_are_those_of_the_publishers_own_code(speech):
    import silero_vad
    import torch

    x = np.concatenate([samples_of(path) for path in sorted(speech.glob("*.wav"))])[: 512 * 600]  # over one block
    x = x * np.float32(16384 / np.abs(x).max())
    wanted = silero_vad.load_silero_vad(onnx=True).audio_forward(torch.from_numpy(x / 32768), 16000)[0]
    np.testing.assert_allclose(speech_probabilities(x, 16000), wanted, atol=1e-3)


def test_zeros_and_long_pauses_do_not_reach_the_embedding(model, loaded, files):
    voice, zeros = samples_of(files[0]), np.zeros(8000, np.int16)
    untouched = subtools.load_model(model, detect_speech=False)
    np.testing.assert_array_equal(loaded.embed(voice, 16000), untouched.embed(voice, 16000))
    np.testing.assert_array_equal(loaded.embed(np.r_[zeros, voice, zeros], 16000), untouched.embed(voice, 16000))
    assert not np.allclose(untouched.embed(np.r_[voice, zeros], 16000), untouched.embed(voice, 16000), atol=0.01)
    kept, seconds = trimmed(np.r_[room(15), voice, room(15, 1)].astype("f"), 16000)
    assert abs(len(kept) - len(voice)) < 8000
    assert seconds == pytest.approx(trimmed(voice.astype("f"), 16000)[1], abs=0.3)
    data = audio_dir(
        "data", {"padded": write_audio("a.wav", np.r_[voice, zeros]), "hiss": write_audio("b.wav", noise(2))}
    )
    assert "1 utterance: no speech was found" in run_tool("extract", "--nj=1", model, data, "out").err
    vectors = arrays("out/xvector.scp")
    np.testing.assert_allclose(vectors["padded"], untouched.embed(voice, 16000), atol=1e-5)
    assert np.isfinite(vectors["hiss"]).all()
    assert table("out/utt2conditions")["hiss"].startswith("0.000 ")


@pytest.mark.parametrize(("doubt", "level", "seconds"), [(0.1, 1, 7), (0.01, 1, 2.25), (0.1, 0.1, 2.25)])
def test_a_loud_pause_stays_if_the_detector_is_in_doubt(monkeypatch, doubt, level, seconds):
    monkeypatch.setattr(trimming, "speech_probabilities", lambda *_: np.r_[np.ones(63), np.full(156, doubt)])
    kept, speech = trimmed(np.r_[noise(2), level * noise(5, seed=1)].astype("f"), 16000)
    assert (len(kept) / 16000, speech) == pytest.approx((seconds, 2), abs=0.03)


def test_real_speech_is_found_also_when_it_is_very_quiet(speech):
    x = samples_of(min(speech.glob("*.wav"))).astype("f")
    seconds = trimmed(x, 16000)[1]
    assert seconds > 0.6 * len(x) / 16000
    assert trimmed(x / 100, 16000)[1] == pytest.approx(seconds, rel=0.1)
    narrow = soxr.resample(soxr.resample(x, 16000, 8000), 8000, 16000).round()
    assert Conditions.of(narrow, 16000, seconds).bandwidth < 4300 < Conditions.of(x, 16000, seconds).bandwidth


def test_the_detector_serves_stage_0_and_wav_egs(tiny, files):
    voices = [samples_of(path) for path in (files[0], files[-1])]
    paths = {f"u{n}": write_audio(f"{n}.wav", np.r_[room(3), x, room(3, 1), x]) for n, x in enumerate(voices)}
    data = audio_dir("data", paths)
    run_tool("make-features", "--nj=1", *sets("features.vad_type=silero"), data)
    at_once = arrays("data/vad.scp")["u0"]
    assert not at_once[:280].any()
    assert at_once[300 : 300 + len(voices[0]) // 160].mean() > 0.7
    run_tool("compute-vad", "--nj=1", "--type", "silero", data)
    np.testing.assert_array_equal(arrays("data/vad.scp")["u0"], at_once)
    changes = sets("egs.type=wav", "egs.valid_utts=0", "features.vad=true", "features.vad_type=silero")
    run_tool("make-egs", "--nj=1", "--config", tiny / "tiny.yaml", *changes, data, "egs")
    length = len(voices[0])
    chunks = [[*map(int, row.split()[2:4])] for row in lines("egs/train.egs.csv") if row.startswith("u0")]
    assert len(lines("egs/speech/segments")) == 4
    assert len(chunks) >= 4
    for start, end in chunks:
        assert any(first - 3200 < start and end < first + length + 3200 for first in (48000, 96000 + length))


def test_segments_keep_their_sessions(files):
    data = audio_dir("data", {"a": files[0]})
    write_lines("data/utt2session", ["a monday"])
    run_tool("segment-speech", "--nj", "1", data, "speech")
    assert lines("speech/utt2session")[0] == "a-0000 monday"
