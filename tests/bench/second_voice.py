"""How often a second voice is noticed: `python -m tests.bench.second_voice MODEL SPEAKERS...`.

Each SPEAKERS is a folder of `<speaker>/<audio>`. The limits were chosen on its speakers 0, 2, 4, ..., so this takes the
others. Two speakers who are joined share their name's first letter or language, and their level.
"""

import logging
import re
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr

from subtools.audio.reader import AudioReader, Clip
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.published import resolve_model
from subtools.tasks.speaker.recognition.second_voice import split_voices

RATE, DRAWS = 16000, 48
SECONDS = (6, 9, 15)


def load(path):
    samples, rate = soundfile.read(path, always_2d=True, dtype="float32")
    samples = soxr.resample(samples[:, 0], rate, RATE)
    loud = np.flatnonzero(np.abs(samples) > 0.1 * np.abs(samples).max())
    return 0.05 * samples[loud[0] : loud[-1]] / samples[loud[0] : loud[-1]].std()


def cases(folder):
    """Yield (case, samples): a speaker's single clips, their clips joined, and those with a third of another's."""
    rng, voices = np.random.default_rng(0), {}
    for speaker in sorted(folder.glob("*/"))[1::2]:
        voices[speaker.name] = [file for file in sorted(speaker.rglob("*")) if file.suffix in (".flac", ".mp3")][:6]
    group = {name: re.match(r"[a-zA-Z-]*", name)[0] for name in voices}

    def speech(name, seconds):
        return np.concatenate([load(file) for file in rng.permutation(voices[name])])[: round(seconds * RATE)]

    paired = [name for name in voices if list(group.values()).count(group[name]) > 1]
    for draw, name in enumerate(np.resize(rng.permutation(paired), DRAWS)):
        seconds = SECONDS[draw % len(SECONDS)]
        yield "clip", load(voices[name][draw // len(paired) % len(voices[name])])[: 15 * RATE]
        yield "joined", speech(name, seconds)
        own = speech(name, seconds * 2 / 3)
        other = speech(rng.choice([x for x in paired if x != name and group[x] == group[name]]), len(own) / RATE / 2)
        at = rng.choice([0, len(own) // 2, len(own)])
        yield "two", np.concatenate([own[:at], other, own[at:]])


def split_of(model, samples):
    with AudioReader(RATE) as reader:
        reader.hold_samples("case", samples[:, None], RATE)
        return split_voices(model, reader, Clip("case"))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    model = LoadedModel(resolve_model(sys.argv[1]))
    print(f"| Speech | Of {DRAWS} single clips, taken for two | Of as many joined clips | Second voices noticed |")
    print("|-|-|-|-|")
    for folder in map(Path, sys.argv[2:]):
        counts = dict.fromkeys(("clip", "joined", "two"), 0)
        for case, samples in cases(folder):
            counts[case] += bool((split := split_of(model, samples)) and split.is_two_voices)
        print(f"| {folder.name} |", " | ".join(map(str, counts.values())), "|", flush=True)
