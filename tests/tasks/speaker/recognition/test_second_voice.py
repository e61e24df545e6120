import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import subtools
from subtools.tasks.speaker.model.description import ModelDescription
from tests.support import write_lines


@pytest.fixture(scope="module")
def call(callers):
    """Ten seconds of one caller, and then five of another of her sex."""
    first, second = (np.concatenate([soundfile.read(file)[0] for file in callers[at][:2]]) for at in (1, 3))
    return np.concatenate([first[:80000], second[:40000]])


def test_enrolment_is_refused_with_the_place_of_the_other_voice(trained, call):
    store = subtools.SpeakerStore(None, trained)
    with pytest.raises(subtools.SubtoolsError, match="second voice") as refusal:
        store.enroll("Ann", call, 8000)
    start, end = map(float, re.search(r"at ([\d.]+)-([\d.]+) s", str(refusal.value)).groups())
    assert 9 < start < 11  # a window may start before the change
    assert 13.5 < end <= 15
    assert not store.speakers()


def test_there_is_no_decision_unless_the_check_is_off(campplus, trained, call):
    store = subtools.SpeakerStore(None, trained)
    store.enroll("Ann", call[:80000], 8000)
    compared, identified = trained.compare(call[:80000], call, 8000), store.identify(call, 8000)
    assert (compared.same_speaker, identified.speaker) == (None, None)
    assert "second voice" in compared.reason
    assert "second voice" in identified.reason
    assert subtools.load_model(campplus, detect_second_voice=False).compare(call[:80000], call, 8000).same_speaker


def test_a_real_conversation_is_noticed_and_a_monologue_is_not(trained, shared):
    folder = shared / "data/diarization/conversations"
    assert "phone_sample.flac has a second voice" in trained.compare(*[folder / "phone_sample.flac"] * 2).reason
    assert trained.compare(*[folder / "vox_abjxc.flac"] * 2).same_speaker


def test_only_a_model_that_knows_many_voices_judges(model, campplus):
    large = shutil.copytree(model, "large")
    assert not ModelDescription(model).knows_many_voices
    assert ModelDescription(campplus).knows_many_voices
    write_lines(Path(large, "config/classes"), [f"s{label} {label}" for label in range(3000)])
    assert ModelDescription(Path(large)).knows_many_voices
