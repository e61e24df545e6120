import json

import kaldiio
import numpy as np
import pytest
from scipy.linalg import subspace_angles

from tests.support import assert_scores, lines, run_tool, table, write_lines

pytestmark = pytest.mark.usefixtures("vectors")
TEST = ("test.trials", "test.scp", "test.scp")


def kaldi_scores(kaldi, plda, out, vectors="scp:test.scp"):
    kaldi(f"ivector-plda-scoring {plda} '{vectors}' '{vectors}' test.pairs {out}")
    return out


def test_cosine(kaldi):
    run_tool("score", *TEST, "ours")
    kaldi("ivector-normalize-length --scaleup=false scp:test.scp ark:n.ark")
    kaldi("ivector-compute-dot-products test.pairs ark:n.ark ark:n.ark theirs")
    assert_scores("ours", "theirs", 1e-5)


@pytest.mark.parametrize("binary", ["true", "false"])
def test_kaldis_whole_back_end_in_our_scorer(kaldi, binary):
    chain = "ivector-subtract-global-mean mean.vec scp:{}.scp ark:- |"
    kaldi(f"ivector-mean --binary={binary} scp:train.scp mean.vec")
    kaldi(f"ivector-compute-lda --binary={binary} --dim=12 'ark:{chain.format('train')}' ark:train.utt2spk lda.mat")
    chain += " transform-vec lda.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |"
    kaldi(f"ivector-compute-plda --binary={binary} ark:train.spk2utt 'ark:{chain.format('train')}' plda")
    files = ("--plda", "plda", "--mean", "mean.vec", "--transform", "lda.mat", "--length-norm", "sqrtnorm")
    run_tool("score", *files, *TEST, "ours")
    assert_scores("ours", kaldi_scores(kaldi, "plda", "theirs", f"ark:{chain.format('test')}"), 1e-3)


def test_enrolment_from_several_utterances(kaldi):
    kaldi("ivector-compute-plda ark:train.spk2utt scp:train.scp plda")
    kaldi("ivector-mean ark:test.spk2utt scp:test.scp ark:means.ark ark,t:counts")
    write_lines("pairs", [f"{speaker} {key}" for speaker in table("test.spk2utt") for key in table("dev.utt2spk")])
    kaldi("ivector-plda-scoring --num-utts=ark:counts plda ark:means.ark scp:dev.scp pairs theirs")
    run_tool("score", "--plda", "plda", "--enroll-map", "test.spk2utt", "pairs", "test.scp", "dev.scp", "ours")
    assert_scores("ours", "theirs", 1e-3)


def test_our_training_and_adaptation_give_kaldis_scores(kaldi):
    plda = ("--transforms", "none", "--scorer", "plda", "train.scp", "train.utt2spk")
    kaldi("ivector-compute-plda ark:train.spk2utt scp:train.scp plda")
    run_tool("train-backend", *plda, "plain")
    run_tool("score", "--backend", "plain", *TEST, "ours")
    assert_scores("ours", kaldi_scores(kaldi, "plda", "theirs"), 1e-3)
    kaldi("ivector-adapt-plda --within-covar-scale=0.7 --between-covar-scale=0.3 plda scp:other.scp adapted")
    run_tool("train-backend", "--adapt", "other.scp", *plda, "both")
    run_tool("score", "--backend", "both", *TEST, "ours")
    assert_scores("ours", kaldi_scores(kaldi, "adapted", "theirs"), 1e-3)
    kaldi("ivector-adapt-plda --mean-diff-scale=0.5 plda scp:other.scp adapted")
    scales = ("--mean-diff-scale=0.5", "--within-covar-scale=0.3", "--between-covar-scale=0.7")
    run_tool("adapt-plda", *scales, "plda", "other.scp", "by_us")
    assert_scores(kaldi_scores(kaldi, "by_us", "ours"), kaldi_scores(kaldi, "adapted", "theirs"), 1e-3)


def test_kaldi_scores_with_our_back_end(kaldi):
    options = ("--transforms", "submean-lda-whiten-norm", "--lda-dim", 12, "--scorer", "plda")
    run_tool("train-backend", *options, "train.scp", "train.utt2spk", "b")
    run_tool("score", "--backend", "b", *TEST, "ours")
    chain = (
        "ark:ivector-subtract-global-mean b/1.submean.vec scp:test.scp ark:- | transform-vec b/2.lda.mat ark:- ark:- |"
    )
    chain += " transform-vec b/3.whiten.mat ark:- ark:- | ivector-normalize-length --scaleup=false ark:- ark:- |"
    assert_scores("ours", kaldi_scores(kaldi, "b/plda", "theirs", chain), 1e-3)


def test_lda_is_kaldis_up_to_signs(kaldi):
    run_tool("train-backend", "--transforms", "lda", "--lda-dim", 8, "train.scp", "train.utt2spk", "b")
    kaldi("ivector-compute-lda --dim=8 --total-covariance-factor=0.1 scp:train.scp ark:train.utt2spk lda.mat")
    ours, theirs = kaldiio.load_mat("b/1.lda.mat"), kaldiio.load_mat("lda.mat")
    assert subspace_angles(ours[:, :-1].T, theirs[:, :-1].T).max() < 1e-4
    np.testing.assert_allclose(np.abs(ours), np.abs(theirs), atol=1e-4)


def test_eer_is_kaldis_to_within_a_trial(kaldi):
    run_tool("score", *TEST, "scores")
    write_lines(
        "labelled",
        [f"{s.split()[2]} {t.split()[2]}" for s, t in zip(lines("scores"), lines("test.trials"), strict=True)],
    )
    ours = json.loads(run_tool("metrics", "--json", "test.trials", "scores").out)
    assert ours["eer"] == pytest.approx(float(kaldi("compute-eer labelled")), abs=100 / ours["targets"])
