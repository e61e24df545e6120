"""Telephone speech is known as such, and found in noisy calls."""

import numpy as np
import pytest
import soundfile
import soxr
from scipy import signal

from subtools.audio.effects import telephone
from subtools.features.conditions import Conditions, without_mirror_image
from subtools.features.detectors.silero import SileroOptions
from subtools.features.trimming import trimmed


def read(path, seconds=5):
    return soundfile.read(path, seconds * soundfile.info(path).samplerate, dtype="float32")[0] * 32768


def linear(samples, factor=2):
    return np.interp(np.linspace(0, len(samples) - 1, int(factor * len(samples))), np.arange(len(samples)), samples)


def with_hiss(samples, snr):
    return samples + np.random.default_rng(0).normal(size=len(samples)) * samples.std() / 10 ** (snr / 20)


UPSAMPLERS = {
    "sinc": lambda x: soxr.resample(x, 8000, 16000),
    "short filter": lambda x: signal.resample_poly(x, 2, 1),
    "linear": linear,
    "nearest": lambda x: np.repeat(x, 2),
    "linear to 44.1 kHz": lambda x: soxr.resample(linear(x, 5.5125), 44100, 16000),
    "sinc with hiss": lambda x: with_hiss(soxr.resample(x, 8000, 16000), 15),
    "linear with hiss": lambda x: with_hiss(linear(x), 30),
}


@pytest.fixture(scope="module")
def calls(shared):
    return [read(path) for path in sorted(shared.glob("data/voices/telephone/*/*-1.flac"))[::3]]


@pytest.mark.parametrize("way", UPSAMPLERS)
def test_calls_are_narrowband_however_they_were_upsampled(calls, way):
    assert max(Conditions.of(UPSAMPLERS[way](call), 16000, 1).bandwidth for call in calls) < 4600


@pytest.mark.parametrize("folder", ["librispeech/test/*", "voices/children"])
def test_wideband_speech_is_wide_and_stays_as_it_is(shared, folder):
    for samples in map(read, sorted(shared.glob(f"data/{folder}/*/*.flac"))[::12]):
        conditions = Conditions.of(samples, 16000, 1)
        assert conditions.bandwidth > 4600
        assert without_mirror_image(samples, 16000, conditions) is samples


def test_a_mirror_image_is_filtered_out(calls):
    crude = np.repeat(calls[0], 2)
    hertz, power = signal.welch(without_mirror_image(crude, 16000, Conditions.of(crude, 16000, 1)), 16000)
    assert power[hertz > 4200].sum() < 1e-6 * power.sum()


def test_the_telephone_line_is_as_noisy_as_g711():
    wave = 0.3 * np.sin(np.arange(8000) * 0.41)
    soundfile.write("g711.wav", wave, 8000, "ULAW")
    ours = telephone((32768 * wave).astype(np.float32), 8000, band_pass=False) / 32768
    assert np.std(ours - wave) == pytest.approx(np.std(soundfile.read("g711.wav")[0] - wave), rel=0.3)


def test_speech_is_found_in_noisy_calls_from_live_rooms(shared):
    readings, found = sorted(shared.glob("data/librispeech/test/*/*/*.flac"))[::8], []
    for reading, room in zip(readings, sorted(shared.glob("data/rirs/*.flac"))[::3], strict=True):
        dry = read(reading, 4)
        wet = with_hiss(signal.fftconvolve(dry, read(room))[: len(dry)], 5)
        call = soxr.resample(
            telephone((wet * 8000 / np.abs(wet).max()).astype("f"), 16000, band_pass=True), 8000, 16000
        )
        found.append((trimmed(call, 16000)[1], np.diff(SileroOptions().spans(call, 16000)).sum()))
    lost, lost_at_first = (np.array(found) < 0.35).mean(0)
    assert lost < 0.25
    assert lost < 0.7 * lost_at_first


def test_listening_again_finds_no_speech_in_noise_tones_or_clicks():
    time = np.arange(32000) / 8000
    dialling = (np.sin(2 * np.pi * 697 * time) + np.sin(2 * np.pi * 1209 * time)) * (time % 0.3 < 0.15)
    hiss = np.random.default_rng(0).normal(size=len(time))
    for sound in (hiss, np.sin(2 * np.pi * 220 * time), dialling, 1.0 * (np.arange(len(time)) % 800 == 0)):
        assert trimmed(soxr.resample(8000 * sound.astype("f"), 8000, 16000), 16000)[1] < 0.35
