import numpy as np
import pytest
import soundfile

import subtools
from tests.support import noise

RATE = 8000


@pytest.fixture(scope="module")
def voices(callers):
    """Two clips of an agent, and one of each of two customers."""
    clips = [callers[0][0], callers[0][1], callers[1][0], callers[-1][0]]
    return [np.resize(soundfile.read(clip)[0], 5 * RATE) for clip in clips]


def call(agent, customer, leak):
    sides = np.stack([np.pad(agent, (0, len(customer))), np.pad(customer, (len(agent), 0))], 1)
    return sides + leak * np.roll(sides[:, ::-1], RATE // 4, 0)


@pytest.mark.parametrize("leak", [0, 0.03, 0.3])
def test_two_calls_with_one_agent_get_no_decision(trained, voices, leak):
    first, second = call(voices[0], voices[2], leak), call(voices[1], voices[3], leak)
    result = trained.compare(first, second, RATE)
    assert result.same_speaker is None
    assert result.reason.count("different voices on its channels") == 2


def test_a_party_who_says_little_is_noticed(trained, voices):
    long_call = call(np.tile(voices[0], 6), voices[2][RATE : 4 * RATE], 0)
    assert "different voices" in trained.compare(long_call, voices[1], RATE).reason


def test_a_call_is_decided_and_enrolled_once_a_channel_is_chosen(trained, voices):
    first, second = call(voices[0], voices[2], 0), call(voices[1], voices[3], 0)
    assert [trained.compare(first, second, RATE, channel=side).same_speaker for side in (0, 1)] == [True, False]
    speakers = subtools.SpeakerStore(None, trained)
    with pytest.raises(subtools.SubtoolsError, match="--channel"):
        speakers.enroll("Agent", first, RATE)
    speakers.enroll("Agent", first, RATE, channel=0)
    assert "different voices" in speakers.identify(second, RATE).reason


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", ["copy", "inverted", "late and soft", "zeros", "hiss", "other words"])
def test_ordinary_stereo_needs_no_choice(trained, voices, caplog, other, order):
    voice = voices[0]
    others = {
        "copy": voice,
        "inverted": -voice,
        "late and soft": 0.3 * np.roll(voice, 40),
        "zeros": 0 * voice,
        "hiss": noise(5, RATE) / 2**22,
        "other words": voices[1],
    }
    assert trained.compare(np.stack([voice, others[other]][::order], 1), voices[1], RATE).same_speaker
    assert "channel" not in caplog.text
    assert "resampled" not in caplog.text
