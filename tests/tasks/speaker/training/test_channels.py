"""Channels that are simulated on filterbanks, against the same effects on the audio."""

import numpy as np
import pytest
import torch
from scipy import signal

from subtools.egs.loader import Batch
from subtools.egs.settings import ChannelSettings
from subtools.features.extractors import EXTRACTORS
from subtools.features.frontend import Frontend
from subtools.tasks.speaker.training.batch_augmentation import through_channels
from tests.support import noise, refusal, sets
from tests.tasks.speaker.training.test_training import task_of

NOTHING = {"reverb_prob": 0, "noise_prob": 0, "equalizer_db": 0}
DECIBELS = 10 / np.log(10)
BURST = noise() * np.where(np.arange(16000) < 8000, 1, 1e-4)  # loud for half a second


def fbank(samples, shift=10):
    return Frontend(EXTRACTORS["fbank"](num_mel_bins=80, frame_shift=shift)).apply(samples.astype(np.float32))


def simulated(shift=10, **effects):
    """Many draws for the burst, as [draw, frame, bin] in dB."""
    torch.manual_seed(0)
    batch = torch.from_numpy(fbank(BURST, shift)).expand(400, -1, -1)
    return DECIBELS * through_channels(batch, ChannelSettings(**NOTHING | effects), shift / 1000).numpy()


def power_db(decibels):
    return 10 * np.log10(np.mean(10 ** (decibels / 10), (-1, -2)))


@pytest.mark.parametrize("shift", [10, 20])
def test_echoes_fade_as_in_rooms_of_the_documented_reverberation_times(shift):
    def fall(features):
        return features[..., 520 // shift, :].mean(-1) - features[..., 620 // shift, :].mean(-1)

    def in_room(seconds):
        response = np.random.default_rng(0).normal(size=16000) * 1000 ** (-np.arange(16000) / 16000 / seconds)
        return fall(DECIBELS * fbank(signal.fftconvolve(BURST, response)[:16000], shift))

    falls = fall(simulated(shift, reverb_prob=1))
    assert falls.min() == pytest.approx(in_room(0.75), abs=1.5)
    assert falls.max() == pytest.approx(in_room(0.15), abs=3)


def test_noise_has_its_ratio_to_the_whole_chunk_and_its_share_of_the_batch():
    found = simulated(noise_prob=0.5, noise_snr=(20, 20))
    ratios = power_db(found) - power_db(found[:, 55:])
    assert (ratios < 40).mean() == pytest.approx(0.5, abs=0.07)
    np.testing.assert_allclose(ratios[ratios < 40], 20, atol=1)


def test_the_equalizer_is_one_smooth_curve_of_the_given_size():
    change = simulated(equalizer_db=3) - DECIBELS * fbank(BURST)
    assert change.std(1).max() < 1e-3
    assert np.sqrt(np.mean(change**2)) == pytest.approx(3, rel=0.07)
    assert np.diff(change).std() < 1


def test_the_level_stays():
    found = simulated(reverb_prob=1, noise_prob=1, equalizer_db=5)
    np.testing.assert_allclose(found.mean((1, 2)), DECIBELS * fbank(BURST).mean(), atol=1e-2)


def test_training_hears_channels_also_in_half_precision_and_validation_does_not(tiny):
    task, _ = task_of(tiny, "augment.channel.reverb_prob=1")
    seen, features = [], 8 * torch.randn(4, 20, 24)
    task.model.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    for training in (True, False):
        task.model.train(training)
        with torch.autocast("cpu", torch.float16):
            task.loss(Batch([], {"features": features, "labels": torch.arange(4)}))
    assert seen[0].isfinite().all()
    assert not torch.allclose(seen[0], features, atol=1)
    assert torch.equal(seen[1], features)


@pytest.mark.parametrize(
    "features", ["features.type=mfcc", "features.config=mfcc80.conf", "features.options.use_log_fbank=false"]
)
def test_other_features_are_refused(features):
    assert "augment.channel works on log filterbanks" in refusal("show-config", *sets("augment.channel={}", features))
