import json
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subtools.kaldi.trials import Pairs
from subtools.metrics.intervals import bootstrap, speakers_of
from subtools.metrics.measures import average_cost
from subtools.metrics.roc import Costs, Roc
from tests.support import refusal, run_tool, write_lines

tied = st.lists(st.integers(-6, 6).map(lambda n: n / 2), min_size=1, max_size=25)
costs = st.builds(Costs, st.sampled_from([0.01, 0.3, 0.5]), st.sampled_from([1, 10]), st.sampled_from([1, 2]))


def roc_of(targets, nontargets):
    return Roc(np.array([*targets, *nontargets]), np.arange(len(targets) + len(nontargets)) < len(targets))


def rates(targets, nontargets, threshold):
    return np.mean([score < threshold for score in targets]), np.mean([score >= threshold for score in nontargets])


@given(tied, tied, costs)
def test_against_brute_force(targets, nontargets, cost):
    roc, points = roc_of(targets, nontargets), [rates(targets, nontargets, t) for t in np.arange(-3.25, 3.5, 0.5)]
    crossings = [
        np.interp(0, [m0 - f0, m1 - f1], [m0, m1]) for (m0, f0), (m1, f1) in pairwise(points) if m0 - f0 < 0 <= m1 - f1
    ]
    assert [roc.eer()] == pytest.approx([100 * crossing for crossing in crossings], abs=1e-9)
    weights = cost.p_target * cost.c_miss, (1 - cost.p_target) * cost.c_fa
    assert roc.min_dcf(cost) == pytest.approx(min(np.dot(weights, point) for point in points) / min(weights), abs=1e-9)
    actual = rates(targets, nontargets, np.log(weights[1] / weights[0]))
    assert roc.act_dcf(cost) == pytest.approx(np.dot(weights, actual) / min(weights), abs=1e-9)
    bits = np.mean([np.log2(1 + np.exp(-s)) for s in targets]) + np.mean([np.log2(1 + np.exp(s)) for s in nontargets])
    assert roc.cllr() == pytest.approx(bits / 2)
    miss, false_accept = rates(targets, nontargets, roc.far_threshold(0.2))
    assert false_accept <= 0.2
    assert miss == min(m for m, f in points if f <= 0.2)
    miss, false_accept = rates(targets, nontargets, roc.eer_threshold())
    assert abs(miss - false_accept) == pytest.approx(min(abs(m - f) for m, f in points), abs=1e-9)


@given(tied, tied)
def test_min_cllr_against_the_min_max_formula(targets, nontargets):
    levels = sorted({*targets, *nontargets})
    mass = np.array([[side.count(level) / len(side) for level in levels] for side in (targets, nontargets)])
    bits = 0
    for at in range(len(levels)):
        p = max(
            min(mass[0, i:j].sum() / mass[:, i:j].sum() for j in range(at + 1, len(levels) + 1)) for i in range(at + 1)
        )
        bits += sum(-weight * np.log2(q) for weight, q in zip(mass[:, at], (p, 1 - p), strict=True) if weight)
    assert roc_of(targets, nontargets).min_cllr() == pytest.approx(bits / 2, abs=1e-9)


@pytest.mark.parametrize("strangers", [0, 5])
def test_cavg_against_nists_formula(strangers):
    rng = np.random.default_rng(0)
    truth = np.array([0] * 4 + [1] * 9 + [2] * 6 + [3] * strangers)
    scores = np.round(rng.normal(size=(3, len(truth))) + 2 * (truth == np.arange(3)[:, None]) - 0.7, 1)
    model, test = np.indices(scores.shape).reshape(2, -1)
    trials = Pairs(list(map(str, range(3 + len(truth)))), model, test + 3, (model == truth[test]) * 1.0)

    def cavg(threshold):
        accepted = [{n: (scores[t, truth == n] >= threshold).mean() for n in set(truth)} for t in range(3)]
        return np.mean([0.5 * (1 - row.pop(t)) + 0.5 * np.mean(list(row.values())) for t, row in enumerate(accepted)])

    assert average_cost(trials, scores.ravel()) == pytest.approx(
        {"cavg": cavg(0), "min_cavg": min(map(cavg, scores.flat))}
    )


def simulated(rng, count):
    """All pairs of four takes of each speaker. Some speakers are harder than others."""
    speaker = np.arange(4 * count) // 4
    enroll, test = np.array(list(combinations(range(len(speaker)), 2))).T
    same = speaker[enroll] == speaker[test]
    scores = rng.normal(size=len(same)) * np.where(same, 0.6, 1) + same * rng.normal(2, 0.8, count)[speaker[enroll]]
    return Pairs(list(map(str, range(len(speaker)))), enroll, test, same * 1.0), scores, speaker


def test_one_resampling_equals_the_metrics_of_the_repeated_trials():
    trials, scores, speaker = simulated(np.random.default_rng(0), 8)
    scores, cost = np.round(scores, 1), Costs(0.3)
    copies = np.random.default_rng(0).multinomial(8, np.full(8, 1 / 8))
    repeats = copies[speaker[trials.enroll]] * np.where(trials.values, 1, copies[speaker[trials.test]])
    roc = Roc(scores.repeat(repeats), trials.values.repeat(repeats) == 1)
    found = {
        name: bounds.flat[0] for name, bounds in bootstrap(trials, scores, speakers_of(trials, None), [cost], 1).items()
    }
    assert found == pytest.approx(
        {"eer": roc.eer(), "cllr": roc.cllr(), "min_dcf": roc.min_dcf(cost), "act_dcf": roc.act_dcf(cost)}
    )


def test_intervals_cover_the_true_eer():
    rng, covered = np.random.default_rng(1), 0
    for _ in range(60):
        trials, scores, speaker = simulated(rng, 25)
        low, high = bootstrap(trials, scores, speaker, [Costs()], 200)["eer"]
        covered += low < 15.866 < high  # unit normals that lie 2 apart
        assert high - low < 20
    assert covered >= 51


def metrics(trials, scores, *options, fails=False):
    return run_tool("metrics", *options, write_lines("trials", trials), write_lines("scores", scores), fails=fails)


@pytest.mark.parametrize("order", [1, -1])
def test_equal_scores_give_50_percent_in_any_order(order):
    trials = [f"a{n} b {'target' if n < 3 else 'nontarget'}" for n in range(10)][::order]
    assert json.loads(metrics(trials, [f"a{n} b 0.5" for n in range(10)], "--json").out)["eer"] == 50


def test_scores_are_joined_by_key_and_costs_are_printed():
    trials, scores = ["a b target", "a c nontarget", "a b target"], ["x y 9", "a c 0.1", "a b 0.9"]
    printed = metrics(trials, scores, "--p-target", 0.05, "--c-miss", 10).out
    assert "EER %    0.000" in printed
    assert "minDCF   0.0000  (p_target 0.05, c_miss 10, c_fa 1)" in printed


@pytest.mark.parametrize(
    ("trials", "scores", "message"),
    [
        (["a b target"], ["a b 1"], "all targets"),
        (["a b target", "a c nontarget"], ["a b 1", "a c NaN"], "scores:2: 'NaN' is not a score"),
        (["a b target", "a c nontarget"], ["a b 1", "c a 0"], "no score for 1 of 2 trials, such as a c"),
        (["a b target", "a c nontarget"], ["a b 1", "a c 0", "a b 2"], "different scores for one trial, a b"),
        (["a b", "a c"], ["a b 1", "a c 0"], "no labels"),
    ],
)
def test_refusals(trials, scores, message):
    assert message in metrics(trials, scores, fails=True).err


def test_swapped_arguments_are_explained():
    metrics(["a b target", "a c nontarget"], ["a b 0.9", "a c 0.1"])
    assert "'0.9' is not a label" in refusal("metrics", "scores", "trials")
