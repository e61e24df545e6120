"""CORAL, CORAL+, LIP and CIP against their definitions, which are written out here with SciPy's matrix roots."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import inv, sqrtm

from subtools.backend.backend import Backend
from subtools.backend.plda_adaptation import METHODS
from subtools.backend.vectors import write_origin
from subtools.kaldi.objects import read_plda, write_plda
from tests.backend.conftest import DIM
from tests.support import arrays, assert_scores, lines, refusal, run_tool, save_arrays, table, write_lines

PLDA = ("--scorer=plda", "train.scp", "train.utt2spk")
LABELS = ("--utt2spk", "other.utt2spk")
TEST = ("test.trials", "test.scp", "test.scp")


@pytest.fixture(autouse=True)
def models(vectors):
    """The out-of-domain file `plda`, and the in-domain one `own`."""
    for name, part in (("plda", "train"), ("own", "other")):
        run_tool("train-backend", "--transforms=none", "--scorer=plda", f"{part}.scp", f"{part}.utt2spk", part)
        shutil.copy(f"{part}/plda", name)


def model(path):
    """The mean, and the covariances within and between speakers."""
    mean, transform, psi = read_plda(Path(path))
    within = inv(transform.T @ transform)
    return mean, within, within @ transform.T @ np.diag(psi) @ transform @ within


def root(covariance):
    found = sqrtm(covariance + 1e-13 * np.eye(DIM)).real
    return (found + found.T) / 2


def excess(x, y):
    values, vectors = np.linalg.eigh(inv(root(y)) @ x @ inv(root(y)))
    return root(y) @ vectors @ np.diag(np.maximum(values - 1, 0)) @ vectors.T @ root(y)


FORMULAS = {
    "coral": lambda o, s, i: s,
    "coral+": lambda o, s, i: o + 0.8 * excess(s, o),
    "lip": lambda o, s, i: 0.4 * o + 0.6 * i,
    "lip-reg": lambda o, s, i: i + 0.4 * excess(o, i),
    "cip": lambda o, s, i: 0.5 * s + 0.5 * i,
    "cip-reg": lambda o, s, i: i + 0.5 * excess(s, i),
}


def defined(method, scp, own="own"):
    x = np.stack(list(arrays(scp).values()), dtype=float)
    (old_mean, *old), (own_mean, *new) = model("plda"), model(own)
    recolouring = root((x - old_mean).T @ (x - old_mean) / len(x)) @ inv(root(sum(old)))
    covariances = (FORMULAS[method](o, recolouring @ o @ recolouring.T, i) for o, i in zip(old, new, strict=True))
    return x.mean(0) if "coral" in method else own_mean, *covariances


def adapted(method, scp, *labels):
    run_tool("adapt-plda", "--method", method, *([] if "coral" in method else labels), "plda", scp, "new")
    return model("new")


def assert_same_model(found, expected):
    np.testing.assert_allclose(np.vstack(found), np.vstack(expected), atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_kaldis_models_are_adapted_as_defined_and_kaldi_scores_with_the_result(kaldi, method):
    kaldi("ivector-compute-plda --binary=false ark:train.spk2utt scp:train.scp plda")
    kaldi("ivector-compute-plda ark:other.spk2utt scp:other.scp own")
    assert_same_model(adapted(method, "other.scp", *LABELS), defined(method, "other.scp"))
    kaldi("ivector-plda-scoring new scp:test.scp scp:test.scp test.pairs theirs")
    run_tool("score", "--plda=new", *TEST, "ours")
    assert_scores("ours", "theirs", 1e-3)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "coral"])
def test_the_definitions_hold_for_fewer_vectors_than_dimensions(method):
    write_lines("few.scp", lines("other.scp")[:9])
    assert_same_model(adapted(method, "few.scp", "--in-domain-plda=own"), defined(method, "few.scp"))


def test_coral_from_few_vectors_keeps_a_share_of_the_models_variance():
    write_lines("few.scp", lines("other.scp")[:5])
    assert "span only 5 of 20" in run_tool("adapt-plda", "--method=CORAL", "plda", "few.scp", "new").err
    expected = 0.8 * sum(model("plda")[1:]) + 0.2 * sum(defined("coral", "few.scp")[1:])
    np.testing.assert_allclose(sum(model("new")[1:]), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["lip-reg", "cip-reg"])
def test_a_singular_model_gives_the_limit_of_the_definition(method):
    mean, transform, psi = read_plda(Path("own"))
    for name, least in (("singular", 0), ("nearly", 1e-7)):
        write_plda(Path(name), mean, transform, np.where(np.arange(DIM) < 4, psi, least))
    assert_same_model(adapted(method, "other.scp", "--in-domain-plda=singular"), defined(method, "other.scp", "nearly"))


def test_vectors_without_a_label_count_for_the_recolouring_alone():
    write_lines("some.utt2spk", lines("other.utt2spk")[:200])
    run_tool("train-backend", "--transforms=none", "--scorer=plda", "other.scp", "some.utt2spk", "some")
    assert_same_model(adapted("cip", "other.scp", "--utt2spk=some.utt2spk"), defined("cip", "other.scp", "some/plda"))


def test_the_weight_is_that_of_the_first_model():
    assert_same_model(adapted("lip", "other.scp", *LABELS, "--weight=1")[1:], model("plda")[1:])


@pytest.mark.parametrize("method", [["--method=aplda"], ["--method=cip", *LABELS]])
def test_a_back_end_keeps_its_transforms_and_cohort_and_loses_its_calibration(kaldi, method):
    options = ("--transforms=lda-sqrtnorm", "--lda-dim=12", "--score-norm=snorm", "--dev=dev.scp")
    run_tool("train-backend", *options, "--dev-trials=dev.trials", *PLDA, "old")
    assert "thresholds of old do not suit" in run_tool("adapt-plda", *method, "old", "other.scp", "new").err
    kaldi("transform-vec old/1.lda.mat scp:other.scp ark:- | ivector-normalize-length ark:- ark:ready.ark")
    assert not run_tool("adapt-plda", *method, "old/plda", "ready.ark", "file").err
    assert_same_model(model("new/plda"), model("file"))
    assert Backend.load(Path("new")).describe() == "lda, sqrtnorm, plda, snorm"
    run_tool("score", "--backend=new", *TEST, "scores")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("--method=lip plda other.scp new", "needs either --utt2spk or --in-domain-plda"),
        ("--method=lip --utt2spk=other.utt2spk --in-domain-plda=own plda other.scp new", "needs either"),
        ("--utt2spk=other.utt2spk plda other.scp new", "--utt2spk has no effect with --method aplda"),
        ("--method=coral --mean-diff-scale=0 plda other.scp new", "--mean-diff-scale has no effect"),
        ("--weight=0.5 plda other.scp new", "--weight has no effect"),
        ("--method=coral+ --weight=nan plda other.scp new", "from 0 to 1"),
        ("--method=lip --utt2spk=train.utt2spk plda other.scp new", "train.utt2spk has none of the keys"),
        ("--method=lip --utt2spk=other.spk2utt plda other.scp new", "other.spk2utt:1: expected one word"),
        ("--method=lip --utt2spk=other.scp plda other.scp new", "other.scp: PLDA needs two speakers or more"),
        ("--method=lip --in-domain-plda=other.scp plda other.scp new", "other.scp is not a Kaldi PLDA model"),
        ("--method=lip --in-domain-plda=small plda other.scp new", "small has 3 dimensions"),
        ("--method=coral small other.scp new", "has 3 dimensions and the vectors 20"),
        ("--method=coral plda one.scp new", "at least two"),
        ("cosine other.scp new", "has no PLDA to adapt"),
        ("train other.scp train/", "is also an input"),
    ],
)
def test_a_mistake_is_named(call, message):
    write_plda(Path("small"), np.zeros(3), np.eye(3), np.ones(3))
    write_lines("one.scp", lines("other.scp")[:1])
    Backend(dim=DIM).save(Path("cosine"))
    assert message in refusal("adapt-plda", *call.split())
    assert not Path("new").exists()


def test_a_back_end_refuses_the_vectors_of_another_model():
    write_origin(Path(), "first:near")
    run_tool("train-backend", *PLDA, "old")
    write_origin(Path(), "second:near")
    assert "Use one model for all" in refusal("adapt-plda", "old", "other.scp", "new")


def test_shuffled_labels_and_missing_transforms_draw_a_warning():
    speakers = table("other.utt2spk")
    shuffled = np.random.default_rng(0).permutation(list(speakers.values()))
    write_lines("shuffled", map(" ".join, zip(speakers, shuffled, strict=True)))
    call = ("adapt-plda", "--method=lip", "plda")
    assert "check its labels" in run_tool(*call, "--utt2spk=shuffled", "other.scp", "new").err
    save_arrays("unit", {key: x / np.linalg.norm(x) for key, x in arrays("train.scp").items()})
    run_tool("train-backend", "--scorer=plda", "unit.scp", "train.utt2spk", "unit")
    assert "the same transforms" in run_tool("adapt-plda", "unit/plda", "other.scp", "new").err
