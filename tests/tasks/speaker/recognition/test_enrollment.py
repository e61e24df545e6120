import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import subtools
from tests.support import ROOT, arrays, lines, noise, refusal, run_tool, write_audio, write_lines


def listing(store):
    rows = map(json.loads, run_tool("list-store", "--json", store).out.splitlines())
    return {row["speaker"]: row["recordings"] for row in rows}


@pytest.fixture
def call(files):
    """A stereo file with a speaker in each channel."""
    sides = [soundfile.read(file)[0] for file in (files[0], files[4])]
    return write_audio("call.wav", np.stack([side[: min(map(len, sides))] for side in sides], 1))


def test_adding_replacing_and_removing(model, files, kaldi):
    run_tool("enroll", model, "store", "Ann O'Neill", *files[:2])
    run_tool("enroll", model, "store", "bob", *files[4:8])
    assert json.loads(run_tool("enroll", "--json", model, "store", "Ann O'Neill", *files[:3]).out)["recordings"] == 3
    assert kaldi("copy-vector scp:store/xvector.scp ark,t:- | wc -l").strip() == "7"
    assert len(lines("store/spk2utt")) == 2
    shutil.move("store", "moved")
    assert "enrolled already, as bob" in refusal("enroll", model, "moved", "Cy", files[4])
    assert "gone.wav" in refusal("enroll", model, "moved", "Cy", files[8], "gone.wav")
    assert "name comes before the audio" in refusal("enroll", model, "moved", *files[:2])
    assert "has 1 recording" in run_tool("enroll", "--replace", "true", model, "moved", "bob", files[5]).out
    assert "has 1 speaker" in run_tool("enroll", "--remove", "true", model, "moved", "bob").out
    assert len(list(Path("moved").glob("*.ark"))) == 1
    assert len(arrays("moved/xvector.scp")) == 3


def test_a_folder_is_enrolled_without_its_unusable_recordings(model, files):
    for name, own in (("Ann O'Neill", files[:3]), ("bob", files[4:7])):
        Path("staff", name).mkdir(parents=True)
        for file in own:
            shutil.copy(file, Path("staff", name))
    write_audio("staff/bob/hiss.wav", noise(2))
    assert "hiss.wav has 0.0 s" in run_tool("enroll", "--corpus", "staff", model, "store").err
    assert listing("store") == {"Ann O'Neill": 3, "bob": 3}


def test_a_recording_that_fits_another_speaker_draws_a_warning(model, files):
    run_tool("enroll", model, "store", "Ann", files[0])
    run_tool("enroll", model, "store", "bob", files[4])
    copy = write_audio("copy.flac", soundfile.read(files[0], dtype="int16")[0])
    assert "enrolled as bob, sounds like Ann" in run_tool("enroll", model, "store", "bob", copy).err


def test_a_manifest_enrols_both_sides_of_a_call_and_names_its_bad_rows(loaded, call):
    write_lines("list.csv", ["path,speaker,channel", "call.wav,Ann,left", "call.wav,Bob,right", "gone.wav,Cy,"])
    speakers = subtools.SpeakerStore("store", loaded)
    (reason,) = speakers.enroll_corpus("list.csv").values()
    assert "gone.wav does not exist" in reason
    speakers.enroll("Bob", call, channel=1)
    assert speakers.speakers() == {"Ann": 1, "Bob": 1}
    assert speakers.identify(call, channel=1, threshold=0.99).speaker == "Bob"


def test_a_legacy_manifest_needs_its_encoding(model, files):
    Path("list.csv").write_text(f"path,speaker\n{files[0]},Иван Петров\n", encoding="cp1251")
    assert "--encoding" in refusal("enroll", "--corpus", "list.csv", model, "store")
    run_tool("enroll", "--corpus", "list.csv", "--encoding", "cp1251", model, "store")
    assert listing("store") == {"Иван Петров": 1}


def test_embeddings_and_their_directory_enrol_like_the_audio(model, loaded, tiny, files):
    run_tool("extract", "--nj=1", model, tiny / "test", "xvectors")
    stores = [subtools.SpeakerStore(None, loaded) for _ in range(3)]
    stores[0].enroll_corpus(tiny / "test")
    stores[1].enroll_corpus("xvectors")
    stores[2].enroll_embeddings([line.split()[1] for line in lines(tiny / "test/utt2spk")], loaded.embed(files))
    wanted, *others = (dict(speakers.identify(files[0]).top) for speakers in stores)
    for found in others:
        assert found == pytest.approx(wanted, abs=1e-4)


def test_wrong_embeddings_are_refused(loaded):
    speakers, good = subtools.SpeakerStore("store", loaded), np.ones((2, loaded.dim))
    for names, embeddings, message in (
        (["Ann"], good, "1 names for 2 embeddings"),
        ("Ann", good[:, 1:], "finite embeddings of"),
        ("Ann", good * np.nan, "finite embeddings of"),
        ("Ann", good * 0, "zeros"),
    ):
        with pytest.raises(subtools.SubtoolsError, match=message):
            speakers.enroll_embeddings(names, embeddings)
    assert not Path("store").exists()


def test_a_store_moves_to_another_model_as_far_as_its_recordings_exist(model, loaded, calibrated, files, call):
    for name, file in zip(("kept;|", "gone.wav", "changed.wav"), files[8:], strict=False):
        shutil.copy(file, name)
    old = subtools.SpeakerStore("old", calibrated)
    old.enroll("Ann", ["kept;|", "gone.wav"])
    old.enroll("Bob", "changed.wav")
    write_lines("list.csv", ["path,speaker,channel,start,end", "call.wav,Cy,1,0.2,1.5"])
    old.enroll_corpus("list.csv")
    Path("gone.wav").unlink()
    shutil.copy(files[0], "changed.wav")
    said = run_tool("enroll", "--corpus", "old", model, "new").err
    assert "gone.wav no longer exists" in said
    assert "changed.wav has changed" in said
    assert "no recording is left of 1 speaker: Bob" in said
    wanted = loaded.embed(["kept;|", soundfile.read(call)[0][3200:24000, 1]], 16000)
    np.testing.assert_allclose(list(arrays("new/xvector.scp").values()), wanted, atol=1e-4)
    assert old.speakers() == {"Ann": 2, "Bob": 1, "Cy": 1}


def test_a_store_of_the_same_model_is_merged_without_its_audio(calibrated):
    speakers = subtools.SpeakerStore(None, calibrated)
    for name in ("two_spellings", "format1/store"):
        speakers.enroll_corpus(ROOT / "tests/fixtures" / name)
    assert speakers.speakers() == {"Ann Lee": 1, "Bob": 1, "Zo\u00eb Lee": 3}


def test_arguments_in_the_wrong_order_are_refused(model, files):
    run_tool("enroll", model, "store", "Ann", files[0])
    assert "store is a store" in refusal("enroll", model, "Bob", "store", files[4])
    assert "store is a store" in refusal("identify", model, files[4], "store")
    assert "is audio" in refusal("diarize", model, files[0], shutil.copy(files[1], "second.wav"))
    assert not Path("Bob").exists()
