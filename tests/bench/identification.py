"""The errors of `identify` at its default threshold: `python -m tests.bench.identification BACKEND XVECTORS...`.

Each XVECTORS is what `subtools extract` made of one kind of speech. Stores of 20 speakers are drawn from it, and all
other speakers are the strangers. BACKEND should not have been fitted on them; `{}` in it stands for XVECTORS' name.
"""

import logging
import sys
from pathlib import Path

import numpy as np

from subtools.backend.backend import Backend
from subtools.backend.vectors import read_vectors
from subtools.features.conditions import Conditions
from subtools.kaldi.tables import read_table
from subtools.tasks.speaker.model.embedding import MIN_SPEECH
from subtools.tasks.speaker.recognition.gallery import Gallery
from subtools.tasks.speaker.recognition.store import Contents, Entry
from subtools.tasks.speaker.recognition.thresholds import search_threshold

SPEAKERS, DRAWS = 20, 100


def errors(backend, folder, recordings):
    """For each drawn store, in percent: strangers named, the same by the calibration alone, and enrolled missed."""
    vectors, utt2spk = read_vectors(str(folder)), read_table(folder / "xvector.utt2spk")
    vectors = vectors.take(np.flatnonzero(vectors.measured()[:, 0] >= MIN_SPEECH))
    facts = zip(vectors.keys, vectors.seconds(), vectors.measured(), strict=True)
    entries = [Entry(utt2spk[key], "", key, seconds, str(Conditions(*row))) for key, seconds, row in facts]
    everyone = Contents(vectors.model, entries, vectors.matrix)
    speakers, rng = np.array([entry.speaker for entry in entries]), np.random.default_rng(0)
    for _ in range(DRAWS):
        names = rng.choice(list(everyone.speakers), SPEAKERS, replace=False)
        rows = [row for name in names for row in rng.permutation(everyone.speakers[name])[:recordings]]
        gallery = Gallery(everyone.take(rows), backend)
        best, scores = map(np.array, zip(*(top[0] for top in gallery.best(vectors, 1)), strict=True))
        is_stranger = ~np.isin(speakers, names)
        is_member = ~is_stranger & ~np.isin(np.arange(len(speakers)), rows)
        is_named = scores >= search_threshold(gallery, None, None)
        unaided = scores >= backend.far_threshold(backend.thresholds["far_rate"] / SPEAKERS)
        is_missed = ~is_named | (best != speakers)
        yield 100 * np.array([is_named[is_stranger].mean(), unaided[is_stranger].mean(), is_missed[is_member].mean()])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print("| Speech | Recordings each | Strangers named % | In the 90th percentile's store | Unaided | Misses % |")
    print("|-|-|-|-|-|-|")
    for folder in map(Path, sys.argv[2:]):
        backend = Backend.load(Path(sys.argv[1].replace("{}", folder.name)))
        for recordings in (1, 3):
            found = np.array(list(errors(backend, folder, recordings)))
            named, unaided, missed = found.mean(0)
            worst = np.percentile(found[:, 0], 90)
            print(f"| {folder.name} | {recordings} | {named:.1f} | {worst:.1f} | {unaided:.1f} | {missed:.0f} |")
