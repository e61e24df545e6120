"""The speed of large stores: `python -m tests.bench.stores MODEL AUDIO [SPEAKERS...]`. The speakers are random."""

import logging
import sys
import tempfile
import time

import numpy as np

import subtools


def seconds(work, *arguments):
    """Processor time, which other programs on the machine disturb less than the clock's."""
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def measure(model, audio, count, path):
    names, embeddings = list(map(str, range(count))), np.random.default_rng(0).normal(size=(count, model.dim))
    enrolling = seconds(subtools.SpeakerStore(path, model).enroll_embeddings, names, embeddings)
    speakers = subtools.SpeakerStore(path, model)
    opening = seconds(speakers.speakers)
    first = seconds(speakers.identify, audio)
    later = min(seconds(speakers.identify, audio) for _ in range(7))
    embedding = min(seconds(model.embed, audio) for _ in range(7))
    one_more = seconds(speakers.enroll, "new", audio)
    return enrolling, opening, first - embedding, later - embedding, one_more - embedding


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    model = subtools.load_model(sys.argv[1], detect_second_voice=False)
    model.embed(sys.argv[2])
    print("Seconds, beyond those of the embedding\n")
    print("| Speakers | Enrolling all | Opening | First search | Later ones | Enrolling one more |\n|-|-|-|-|-|-|")
    for count in map(int, sys.argv[3:] or (1000, 20000, 100000)):
        with tempfile.TemporaryDirectory() as path:
            print(f"| {count:,} |", *(f"{x:.3f} |" for x in measure(model, sys.argv[2], count, path)))
