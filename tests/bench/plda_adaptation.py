"""The table of PLDA adaptations in docs/scoring.md: `python -m tests.bench.plda_adaptation WORK_DIR`.

It needs SUBTOOLS_TEST_DATA. The vectors of `campplus` are kept in WORK_DIR, for the next run.
"""

import logging
import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

from subtools.backend.backend import Backend
from subtools.backend.plda import train_plda
from subtools.backend.plda_adaptation import METHODS, adapt
from subtools.backend.scoring import Scorer
from subtools.backend.transforms import Step, apply_steps, fit_steps
from subtools.backend.vectors import Vectors
from subtools.metrics.roc import Roc
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.published import resolve_model

SETS = ("telephone", "languages", "children", "emotions")
PIECE = 3 * 16000
HALVINGS = 10  # each half is tested in turn
# Trials stay within a gender on the telephone, and within a language.
GROUPS = {"telephone": lambda speaker: speaker[0], "languages": lambda speaker: speaker.rpartition("_")[0]}


def clips(name):
    """(speaker, audio) for each clip of a set of voices, or for each piece of the audiobooks."""
    data = Path(os.environ["SUBTOOLS_TEST_DATA"], "data")
    if name in SETS:
        return [(path.parent.name, path) for path in sorted(data.glob(f"voices/{name}/*/*"))]
    found = []
    for path in sorted(data.glob("librispeech/train/*/*/*.flac")):
        samples = soundfile.read(path, dtype="float32")[0]
        found += [(path.parts[-3], samples[end - PIECE : end]) for end in range(PIECE, len(samples), PIECE)]
    return found


def embedded(name, work):
    """A set's vectors, and their speakers."""
    file = work / f"{name}.npz"
    if not file.exists():
        speakers, sounds = zip(*clips(name), strict=True)
        vectors = LoadedModel(resolve_model("campplus")).embed(sounds, None if name in SETS else 16000, None)
        np.savez(file, vectors=vectors.matrix, speakers=speakers)
    return tuple(np.load(file).values())


def numbered(names):
    return np.unique(names, return_inverse=True)[1]


def backends(steps, plda, vectors, speakers):
    """Each row's back end, from an out-of-domain one and labelled in-domain vectors."""
    transformed = apply_steps(steps, vectors)
    own = train_plda(transformed, numbered(speakers))
    models = {
        "no adaptation": plda,
        "the mean alone": plda.adapted(transformed, 1, 0, 0),
        "`aplda`": plda.adapted(transformed, 1, 0.7, 0.3),
        **{
            f"`{name}`": adapt(plda, transformed, how, own if how.supervised else None) for name, how in METHODS.items()
        },
        "in-domain PLDA alone": own,
    }
    cosines = {
        "plain cosine": Backend(),
        "cosine, less the in-domain mean": Backend([Step("submean", vectors.mean(0))]),
    }
    return {name: Backend(steps, model) for name, model in models.items()} | cosines


def halves(speakers):
    """For each split, which clips are for testing."""
    rng, names = np.random.default_rng(0), np.unique(speakers)
    for _ in range(HALVINGS):
        is_chosen = np.isin(speakers, rng.permutation(names)[::2])
        yield from (is_chosen, ~is_chosen)


def error_rates(name, vectors, speakers, steps, plda):
    """By row, the EER of each split of a set, for an out-of-domain `plda` behind its `steps`."""
    found = defaultdict(list)
    groups = numbered([GROUPS.get(name, lambda _: "")(speaker) for speaker in speakers])
    everyone = Vectors(name, list(map(str, range(len(vectors)))), vectors)
    for is_test in halves(speakers):
        left, right = np.nonzero(np.triu(np.outer(is_test, is_test) & (groups[:, None] == groups), 1))
        for row, backend in backends(steps, plda, vectors[~is_test], speakers[~is_test]).items():
            scores = Scorer(backend, everyone, everyone).scores(left, right)
            found[row].append(Roc(scores, speakers[left] == speakers[right]).eer())
    return {row: np.array(rates) for row, rates in found.items()}


def cell(rates, unadapted):
    return f"{rates.mean():.1f} ({(rates < unadapted).sum()}:{(rates > unadapted).sum()})"


def main(work):
    logging.disable(logging.WARNING)  # of too few vectors, in every split
    work.mkdir(parents=True, exist_ok=True)
    vectors, speakers = embedded("audiobooks", work)
    steps, transformed = fit_steps(["submean", "norm"], vectors, numbered(speakers), 0)
    plda = train_plda(transformed, numbered(speakers))
    columns = [error_rates(name, *embedded(name, work), steps, plda) for name in SETS]
    print("| EER % |", " | ".join(SETS), "|\n" + "|-" * (len(SETS) + 1) + "|")
    for row in columns[0]:
        print(f"| {row} |", " | ".join(cell(rates[row], rates["no adaptation"]) for rates in columns), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
