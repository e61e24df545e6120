import json

import numpy as np
import pytest
from scipy.cluster import hierarchy

from subtools.backend.transforms import unit_length
from subtools.diarization import ahc
from subtools.diarization.clustering import by_appearance, cluster
from subtools.diarization.options import METHODS, ClusterOptions
from subtools.diarization.pieces import Pieces
from tests.support import arrays, run_tool, save_arrays


def talk(speakers, turns=2, windows=8):
    rng = np.random.default_rng(0)
    truth = np.tile(np.arange(speakers), turns).repeat(windows)
    vectors = rng.standard_normal((speakers, 128))[truth] + 0.8 * rng.standard_normal((len(truth), 128))
    return Pieces.of_windows(1.5 * (np.arange(len(truth))[:, None] + np.array([0, 1])), vectors), truth


def test_ahc_is_scipys_average_linkage():
    vectors = unit_length(np.random.default_rng(0).standard_normal((60, 5)))
    theirs = hierarchy.fcluster(hierarchy.linkage(vectors, "average", "cosine"), 7, "maxclust")
    assert (by_appearance(ahc.Dendrogram(vectors, np.ones(60)).labels(7)) == by_appearance(theirs)).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("speakers", [1, 2, 10])
def test_the_speakers_are_found(method, speakers):
    pieces, truth = talk(speakers)
    assert (cluster(pieces, ClusterOptions(method=method)).labels == truth).all()


def test_a_set_too_large_for_one_matrix_keeps_a_label_for_each_person(monkeypatch):
    monkeypatch.setattr(ahc, "MOST_EXACT", 30)
    pieces, truth = talk(5, turns=10)
    assert (cluster(pieces, ClusterOptions()).labels == truth).all()


@pytest.mark.parametrize("method", METHODS)
def test_counts_are_obeyed_or_a_warning_says_why_not(method):
    pieces, _ = talk(3)
    for name, count in (("num_speakers", 1), ("num_speakers", 5), ("min_speakers", 4), ("max_speakers", 2)):
        labels, warnings = cluster(pieces, ClusterOptions(method=method, **{name: count}))
        assert len(set(labels)) == count
        assert bool(warnings) == (count != 1)
    for size in (1, 2):
        few = pieces.take(np.arange(size))
        assert cluster(few, ClusterOptions(method=method)).labels.tolist() == [0] * size
        assert "too few for 3" in cluster(few, ClusterOptions(3, method=method)).warnings[0]


@pytest.mark.parametrize(("options", "most"), [(["--method=vbx"], 7.1), (["--num-speakers=4"], 4.5)])
def test_the_example_of_vbx(shared, options, most):
    folder = shared / "data/diarization/vbx"
    vectors, steps = arrays(folder / "xvectors.ark"), np.load(folder / "transform.npz")
    matrix = unit_length(unit_length(np.stack([*vectors.values()]) - steps["mean1"]) @ steps["lda"] - steps["mean2"])
    scp = save_arrays("x", dict(zip(vectors, matrix, strict=True)))
    run_tool("cluster-segments", *options, "--plda", folder / "plda", scp, folder / "segments", "out")
    result = run_tool("score-diarization", "--json", "--collar=0.25", "--skip-overlap=true", folder / "ref.rttm", "out")
    assert json.loads(result.out)["der"] <= most
