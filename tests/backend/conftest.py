from itertools import combinations

import numpy as np
import pytest

from tests.support import save_arrays, write_lines

DIM = 20


def speakers(name, count, rng, mixing, shift=0.0):
    """Writes <name>.scp with its utt2spk, spk2utt and trials. Speakers have 2 to 7 vectors."""
    vectors = {}
    for number in range(count):
        voice = rng.normal(size=DIM) * np.linspace(1.5, 0.2, DIM)
        for take in range(rng.integers(2, 8)):
            vectors[f"{name}{number:03d}-{take}"] = (voice + rng.normal(size=DIM)) @ mixing + 1 + shift
    save_arrays(name, vectors)
    write_lines(f"{name}.utt2spk", [f"{key} {key[:-2]}" for key in vectors])
    groups = {key[:-2]: [other for other in vectors if other[:-2] == key[:-2]] for key in vectors}
    write_lines(f"{name}.spk2utt", [f"{speaker} {' '.join(keys)}" for speaker, keys in groups.items()])
    pairs = list(combinations(list(vectors)[:120], 2))
    write_lines(f"{name}.pairs", map(" ".join, pairs))
    write_lines(f"{name}.trials", [f"{a} {b} {'target' if a[:-2] == b[:-2] else 'nontarget'}" for a, b in pairs])


@pytest.fixture
def vectors():
    """The sets train, dev and test of one domain, and other of a second."""
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(DIM, DIM)) / 4 + np.eye(DIM)
    for name, count in (("train", 150), ("dev", 30), ("test", 30)):
        speakers(name, count, rng, mixing)
    speakers("other", 80, rng, mixing * np.linspace(0.7, 2, DIM), shift=1.5)
