from dataclasses import replace

import numpy as np
import pytest
from transformers import audio_utils

from subtools.features.extractors.spectrogram import SpectrogramOptions
from subtools.features.frontend import Frontend
from subtools.tasks.asr.experiment import Experiment as Recognition
from subtools.tasks.audio_text.experiment import Experiment as Clap
from tests.support import noise

VGGISH = {"bins": 64, "low_freq": 125, "high_freq": 7500, "filters": "htk-mel", "center": False, "power": 1}


@pytest.mark.parametrize(
    "settings",
    [
        Recognition().features,
        Clap().features,
        replace(Clap().features, filters="slaney"),
        SpectrogramOptions(**VGGISH, full_scale=32768, log_offset=0.01),
    ],
)
def test_spectrograms_agree_with_the_transformers_library(settings):
    samples, slaney = noise(1.003, settings.rate), settings.filters == "slaney"
    filters = audio_utils.mel_filter_bank(
        settings.fft_size // 2 + 1,
        settings.bins,
        settings.low_freq,
        settings.high_freq or settings.rate / 2,
        settings.rate,
        norm="slaney" if slaney else None,
        mel_scale="slaney" if slaney else "htk",
        triangularize_in_mel_space=settings.filters == "htk-mel",
    )
    window, scaled = audio_utils.window_function(settings.window, "hann"), samples / 32768 * settings.full_scale
    sizes = settings.window, settings.hop, settings.fft_size, settings.power, settings.center
    mel = audio_utils.spectrogram(scaled, window, *sizes, mel_filters=filters).T
    logs = 10 * np.log10(mel) if settings.log_offset is None else np.log(mel + settings.log_offset)
    np.testing.assert_allclose(
        Frontend(settings).apply(samples), (logs - settings.mean) / settings.deviation, atol=1e-3
    )
