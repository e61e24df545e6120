import json

import numpy as np
import pytest
from scipy.cluster import hierarchy

from subtools.backend.transforms import unit_length
from subtools.diarization import ahc
from subtools.diarization.clustering import by_appearance, cluster
from subtools.diarization.options import METHODS, ClusterOptions
from subtools.diarization.pieces import Pieces
from tests.support import arrays, lines, run_tool, save_arrays, write_lines


def talk(speakers, turns=2, windows=8, shared=0.0):
    rng = np.random.default_rng(0)
    truth = np.tile(np.arange(speakers), turns).repeat(windows)
    voices = rng.standard_normal((speakers, 128)) + shared * rng.standard_normal(128)
    vectors = voices[truth] + 0.8 * rng.standard_normal((len(truth), 128))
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


@pytest.mark.parametrize("speakers", [1, 2, 3])
def test_voices_that_share_most_of_their_sound_stay_apart(speakers):
    pieces, truth = talk(speakers, shared=1.2)  # a cosine of 0.6 between strangers
    assert (cluster(pieces, ClusterOptions()).labels == truth).all()


def test_a_given_count_goes_to_people_before_an_odd_piece():
    pieces, truth = talk(2, shared=1.8)
    pieces.embeddings[5] = np.random.default_rng(1).standard_normal(128)
    pieces.clear = np.where(np.arange(len(truth)) == 5, 0.5, pieces.clear)
    assert cluster(pieces, ClusterOptions()).labels.max() == 0
    assert np.delete(cluster(pieces, ClusterOptions(num_speakers=2)).labels == truth, 5).all()


def test_one_recording_is_not_centred_on_its_own_speakers():
    pieces, truth = talk(1, windows=30)
    keys = [f"w{row:02}" for row in range(len(truth))]
    write_lines("segments", [f"{key} a {start} {end}" for key, (start, end) in zip(keys, pieces.spans, strict=True)])
    scp = save_arrays("x", dict(zip(keys, pieces.embeddings, strict=True)))
    run_tool("cluster-segments", scp, "segments", "out.rttm")
    assert len(lines("out.rttm")) == 1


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


@pytest.mark.parametrize(("options", "most"), [([], 2.5), (["--method=vbx"], 7.1), (["--num-speakers=4"], 4.5)])
def test_the_example_of_vbx(shared, options, most):
    folder = shared / "data/diarization/vbx"
    vectors, steps = arrays(folder / "xvectors.ark"), np.load(folder / "transform.npz")
    matrix = unit_length(unit_length(np.stack([*vectors.values()]) - steps["mean1"]) @ steps["lda"] - steps["mean2"])
    scp = save_arrays("x", dict(zip(vectors, matrix, strict=True)))
    run_tool("cluster-segments", *options, "--plda", folder / "plda", scp, folder / "segments", "out")
    result = run_tool("score-diarization", "--json", "--collar=0.25", "--skip-overlap=true", folder / "ref.rttm", "out")
    assert json.loads(result.out)["der"] <= most
