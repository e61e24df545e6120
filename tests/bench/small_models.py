"""The table of egs/librispeech: `python -m tests.bench.small_models MODEL...`, for the models of several seeds.

It needs SUBTOOLS_TEST_DATA, and prints EERs by the plain cosine, with no back end.
"""

import logging
import os
import sys
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from subtools.backend.transforms import unit_length
from subtools.kaldi.trials import read_trials
from subtools.metrics.roc import Roc
from subtools.tasks.speaker.model.loaded import LoadedModel
from tests.bench.plda_adaptation import GROUPS, SETS, clips, numbered

RATE = 16000


def with_microphone(samples, rng):
    """A low cut at 50 to 250 Hz, three peaks or dips of up to 6 dB, and a gain of -20 to 0 dB."""
    samples = signal.lfilter(*signal.butter(2, rng.uniform(50, 250), "high", fs=RATE), samples)
    for _ in range(3):
        band = signal.lfilter(*signal.iirpeak(200 * 35 ** rng.random(), rng.uniform(1, 2), fs=RATE), samples)
        samples = samples + (10 ** rng.uniform(-0.3, 0.3) - 1) * band
    return samples * 10 ** rng.uniform(-1, 0)


def in_room(samples, response):
    wet = signal.fftconvolve(samples, response)[np.abs(response).argmax() :][: len(samples)]
    return wet * samples.std() / wet.std()


def conditions(data):
    """For each column: its name, its audio, and its trials as (left, right, is_target)."""
    rng, trials = np.random.default_rng(0), read_trials(data / "librispeech/trials")
    files = {path.stem: path for path in data.glob("librispeech/test/*/*/*.flac")}
    speech = [soundfile.read(files[key])[0] for key in trials.ids]
    pairs = trials.enroll, trials.test, trials.values == 1
    rooms = [soundfile.read(path)[0] for path in sorted(data.glob("rirs/*room*.flac"))]
    yield "test", speech, pairs
    yield "microphones", [with_microphone(samples, rng) for samples in speech], pairs
    yield "rooms", [in_room(samples, rooms[rng.integers(len(rooms))]) for samples in speech], pairs
    for name in SETS:
        speakers, sounds = zip(*clips(name), strict=True)
        groups, speakers = numbered([*map(GROUPS.get(name, lambda _: ""), speakers)]), numbered(speakers)
        left, right = np.nonzero(np.triu(groups[:, None] == groups, 1))
        yield name, sounds, (left, right, speakers[left] == speakers[right])


def main(paths):
    logging.disable(logging.WARNING)  # of resampling
    models = [LoadedModel(path, backend=False) for path in paths]
    for name, sounds, (left, right, is_target) in conditions(Path(os.environ["SUBTOOLS_TEST_DATA"], "data")):
        rates = []
        for model in models:
            vectors = unit_length(model.embed(sounds, None if name in SETS else RATE, None).matrix)
            rates.append(Roc((vectors @ vectors.T)[left, right], is_target).eer())
        print(f"{name:12}", *(f"{rate:6.2f}" for rate in rates), f" mean {np.mean(rates):.2f}", flush=True)


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
