"""A model's errors at its default threshold on the test speakers: `python -m tests.bench.decisions MODEL NOISES ROOMS`.

The speech is degraded here with SciPy and libsndfile, not with the code that made the calibration's copies.
"""

import io
import os
import sys
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

import subtools
from subtools.backend.scoring import Scorer

RATE = 16000


def wav(samples, rate=RATE, subtype="PCM_16"):
    file = io.BytesIO()
    soundfile.write(file, samples / max(np.abs(samples).max(), 1), rate, subtype, format="WAV")
    return file.getvalue()


def mu_law(samples):
    return wav(signal.resample_poly(samples, 1, 2), 8000, "ULAW")


def upsampled(samples):
    return wav(signal.resample_poly(soundfile.read(io.BytesIO(mu_law(samples)))[0], 2, 1))


LINES = {"clean": wav, "8 kHz mu-law": mu_law, "mu-law, upsampled": upsampled}


def clips(corpus):
    """The first 4 s of each utterance that has them, by its id."""
    found = {path.stem: soundfile.read(path, 4 * RATE)[0] for path in sorted(corpus.glob("test/*/*/*.flac"))}
    return {key: samples for key, samples in found.items() if len(samples) == 4 * RATE}


def embedded(model, speech, change):
    return model._model.embed([change(samples) for samples in speech.values()], None, None)


def errors(model, keys, enroll, test):
    """The metrics over all pairs of different chapters."""
    speakers, chapters = np.array([key.split("-")[:2] for key in keys]).T
    left, right = np.nonzero(chapters[:, None] != chapters)
    backend = model._model.backend
    ratios = Scorer(backend, enroll, test).scores(left, right)
    return subtools.compute_metrics(ratios, speakers[left] == speakers[right], threshold=backend.threshold(None, "eer"))


def conditions(noise_folder, room_folder):
    rng = np.random.default_rng(0)
    noises, rooms = ([soundfile.read(path)[0] for path in sorted(at.iterdir())] for at in (noise_folder, room_folder))

    def noisy(samples):
        sound = np.resize(np.trim_zeros(noises[rng.integers(len(noises))]), len(samples))
        return wav(samples + sound * samples.std() / sound.std() / 10 ** (5 / 20))

    def reverberant(samples):
        room = rooms[rng.integers(len(rooms))]
        wet = signal.fftconvolve(samples, room)[np.abs(room).argmax() :][: len(samples)]
        return wav(wet * samples.std() / wet.std())

    return LINES | {"noise at 5 dB": noisy, "reverberant": reverberant, "2 s": lambda samples: wav(samples[: 2 * RATE])}


def report(model, keys, vectors):
    print("| Speech | False accepts % | Misses % | EER % |\n|-|-|-|-|")
    for first, second in [*zip(vectors, vectors, strict=True), ("clean", "8 kHz mu-law")]:
        found = errors(model, keys, vectors[first], vectors[second])
        name = first if first == second else f"{first} against {second}"
        print(f"| {name} | {found.false_accepts:.1f} | {found.misses:.1f} | {found.eer:.1f} |")


if __name__ == "__main__":
    loaded, tested = subtools.load_model(sys.argv[1]), clips(Path(os.environ["SUBTOOLS_TEST_DATA"], "data/librispeech"))
    changes = conditions(*map(Path, sys.argv[2:4]))
    report(loaded, tested, {name: embedded(loaded, tested, change) for name, change in changes.items()})
