"""What the speech detector accepts, refuses and costs, with the trained CAM++ on real recordings."""

import io
import logging
import os
import tarfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
import soxr

import subtools
from subtools.features.trimming import trimmed
from subtools.tasks.speaker.model.embedding import MIN_SPEECH
from tests.bench.measuring import functions, measure


def read(path):
    return soundfile.read(path, dtype="int16")[0].astype(np.float32)


def digits_in_fives(archive):
    takes = defaultdict(list)
    with tarfile.open(archive) as files:
        for member in files:
            if member.name.endswith(".wav"):
                takes[member.name.split("_", 1)[1]].append(
                    (member.name, read(io.BytesIO(files.extractfile(member).read())))
                )
    for digits in map(sorted, takes.values()):
        for five in (digits[:5], digits[5:]):
            yield soxr.resample(np.concatenate([samples for _, samples in five]), 8000, 16000)


def embedding(model, files, detect_speech):
    loaded = subtools.load_model(model, detect_speech=detect_speech)
    return lambda: loaded.embed(files)


def run(folder, options):
    utterances, notes = sorted((options.data / "librispeech").rglob("*.flac")), []
    for name, recordings in (
        ("LibriSpeech utterances", map(read, utterances)),
        ("FSDD digits in fives", digits_in_fives(options.data / "fsdd.tar.gz")),
        ("ESC-10 sounds", map(read, options.data.glob("esc10/*/*"))),
    ):
        rows = [
            (seconds >= MIN_SPEECH, len(kept) == len(x)) for x in recordings for kept, seconds in [trimmed(x, 16000)]
        ]
        enough, whole = np.sum(rows, 0)
        notes.append(f"Of {len(rows)} {name}, {enough} have enough speech, and {whole} are embedded whole.")
    weights = Path(os.environ["SUBTOOLS_TEST_WEIGHTS"], "campplus_cn_en_common.pt").absolute()
    measure(f"SUBTOOLS_CACHE=cache subtools import-model auto {weights} trained", folder)
    files = [path for path in utterances if "test" in path.parts][::16]
    logging.disable(logging.WARNING)
    for detect in (True, False):
        model, rng, cosines = (
            subtools.load_model(folder / "trained", detect_speech=detect),
            np.random.default_rng(0),
            [],
        )
        for x in (read(path)[:64000] for path in files):
            room = np.convolve(rng.standard_normal((2, 240000)).ravel(), np.ones(8) / 8**0.5, "same") * x.std() / 30
            a, b = model.embed([x / 32768, np.r_[room[:240000], x, room[240000:]] / 32768], 16000)
            cosines.append(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
        notes.append(
            f"4 s inside 30 s of noise, detection {detect}: cosine {np.mean(cosines):.3f}, least {min(cosines):.3f}."
        )
    with_it, without = functions([(embedding, folder / "trained", files, on) for on in (True, False)], options.rounds)
    return [
        *notes,
        f"Detection adds {without.times_as_fast_as(with_it) - 1:.0%} to the time of embedding, on one core.",
    ]
