"""The table of docs/decisions.md: `python -m tests.bench.decisions WORK_DIR NOISES ROOMS`.

WORK_DIR is that of egs/calibrate for `campplus`. Speech that it was not fitted on is degraded here with SciPy and
libsndfile, not with the code that made the calibration's copies.
"""

import io
import os
import sys
from pathlib import Path

import numpy as np
import soundfile
from scipy import signal

from subtools.backend.cross_validation import (
    DevelopmentSet,
    cross_validated,
    error_rates,
    fit_decisions,
    outcomes,
)
from subtools.backend.settings import BackendSettings
from subtools.tasks.speaker.evaluation.calibrate import development_set, error_cells
from subtools.tasks.speaker.model.embedding import MIN_SPEECH
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.published import resolve_model

RATE = 16000
PIECE = round(3.5 * RATE)


def wav(samples, rate=RATE, subtype="PCM_16"):
    file = io.BytesIO()
    soundfile.write(file, samples / max(np.abs(samples).max(), 1), rate, subtype, format="WAV")
    return file.getvalue()


def mu_law(samples):
    return wav(signal.resample_poly(samples, 1, 2), 8000, "ULAW")


def readers(data):
    """(speaker, chapter, samples) for the first 4 s of every second test utterance that has them."""
    paths = [path for path in sorted(data.glob("librispeech/test/*/*/*.flac")) if soundfile.info(path).duration >= 4]
    return [(path.parts[-3], path.parts[-2], soundfile.read(path, 4 * RATE)[0]) for path in paths[::2]]


def talkers(references):
    """(speaker, piece, samples) for up to five pieces of what each speaker of each recording says alone."""
    pieces = []
    for reference in sorted(references):
        samples = soundfile.read(reference.with_suffix(".flac"))[0]
        speaks = {}
        for words in map(str.split, reference.read_text().splitlines()):
            start, seconds = float(words[3]), float(words[4])
            speaker = words[7] if len(words[7]) > 1 else reference.stem + words[7]  # A and B are of one recording
            speaks.setdefault(speaker, np.zeros(len(samples), bool))
            speaks[speaker][int(start * RATE) : int((start + seconds) * RATE)] = True
        for speaker, mask in speaks.items():
            alone = samples[mask & (sum(speaks.values()) == 1)]
            for at in range(min(len(alone) // PIECE, 5)):
                pieces.append((speaker, f"{reference.stem} {speaker} {at}", alone[at * PIECE :][:PIECE]))
    return pieces


def paired(model, clips, change=wav, groups=None):
    """The set of all pairs of (speaker, session, audio) from different sessions, and within any `groups`."""
    speakers, sessions, sounds = zip(*clips, strict=True)
    vectors = model.embed([change(sound) for sound in sounds], None, None)
    left, right = np.triu_indices(len(clips), 1)
    sessions, groups = np.array(sessions), np.array(groups or [""] * len(clips))
    kept = (sessions[left] != sessions[right]) & (groups[left] == groups[right])
    labels = np.unique(speakers, return_inverse=True)[1]
    pairs = DevelopmentSet(vectors, labels, groups, np.zeros(len(clips), bool), left[kept], right[kept])
    return pairs.only(vectors.conditions[:, 0] >= MIN_SPEECH)


def errors(model, pairs):
    return error_rates(pairs, outcomes(pairs, model.backend), np.ones(len(pairs.left), bool))


def unfitted_speech(data, noise_folder, room_folder):
    rng = np.random.default_rng(0)
    noises, rooms = (sorted(folder.iterdir()) for folder in (noise_folder, room_folder))

    def noisy(samples):
        sound = np.resize(np.trim_zeros(soundfile.read(rng.choice(noises))[0]), len(samples))
        return wav(samples + sound * samples.std() / sound.std() / 10 ** (5 / 20))

    def reverberant(samples):
        room = soundfile.read(rng.choice(rooms))[0]
        wet = signal.fftconvolve(samples, room)[np.abs(room).argmax() :][: len(samples)]
        return wav(wet * samples.std() / wet.std())

    others = readers(data)
    return {
        "meetings": (talkers(data.glob("diarization/conversations/ami_*.rttm")), wav),
        "Malay conversations": (talkers(data.glob("diarization/two-party/*.rttm")), wav),
        "other audiobooks": (others, wav),
        "those as 8 kHz mu-law": (others, mu_law),
        "those with noise at 5 dB": (others, noisy),
        "those in live rooms": (others, reverberant),
    }


def row(name, pairs, trials, rates, strict_scores, backend, left_out="-"):
    """A line of the table. `strict_scores` are those of the trials by `backend`."""
    at_strict = 100 * np.mean(strict_scores[~pairs.is_target[trials]] >= backend.far_threshold(0.001))
    speakers = len(np.unique(pairs.speakers[[pairs.left[trials], pairs.right[trials]]]))
    print("|", " | ".join([name, str(speakers), *error_cells(rates), f"{at_strict:.2f}", left_out]), "|", flush=True)


def main(work, noises, rooms):
    model = LoadedModel(resolve_model("campplus"))
    settings = BackendSettings(
        transforms=[step.kind for step in model.backend.steps], far=model.backend.thresholds["far_rate"]
    )
    dev = development_set(work / "data/dev", work / "exp/xvectors_dev", work / "data/degraded", work / "exp/xvectors")
    found = cross_validated(dev, settings)
    print("| Speech | Speakers | False accepts % | Misses % | Cllr | EER % | When asked for 0.1% | Kind left out |")
    print("|-" * 8 + "|")
    for kind in np.unique(dev.kinds):
        trials = dev.among((dev.kinds == kind) & ~dev.is_copy)
        without = error_rates(dev, outcomes(dev, fit_decisions(dev.only(dev.kinds != kind), settings)), trials)
        left_out = f"{without['false_accepts'][0]:.1f}, {without['misses'][0]:.1f}, {without['cllr'][0]:.2f}"
        row(kind, dev, trials, error_rates(dev, found, trials), found.scores[trials], model.backend, left_out)
    for name, (clips, change) in unfitted_speech(Path(os.environ["SUBTOOLS_TEST_DATA"], "data"), noises, rooms).items():
        pairs = paired(model, clips, change)
        row(name, pairs, slice(None), errors(model, pairs), pairs.scores(model.backend), model.backend)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
