import numpy as np
import pytest

from subtools.backend.cross_validation import DevelopmentSet, cross_validated, error_rates, fit_decisions, outcomes
from subtools.backend.settings import BackendSettings
from subtools.backend.vectors import Vectors


def corpus(count, seed, offset=0.5):
    """All pairs among four recordings each of some speakers, whose vectors are not centred."""
    rng, speakers = np.random.default_rng(seed), np.arange(4 * count) // 4
    matrix = rng.normal(size=(count, 40))[speakers] + rng.normal(size=(4 * count, 40)) + offset
    conditions = np.column_stack([rng.uniform(3, 6, 4 * count), np.tile([8000, 30], (4 * count, 1))])
    vectors = Vectors("", [str(row) for row in range(4 * count)], matrix.astype("f"), conditions=conditions)
    kinds, is_copy = np.full(4 * count, "all"), np.zeros(4 * count, bool)
    return DevelopmentSet(vectors, speakers, kinds, is_copy, *np.triu_indices(4 * count, 1))


def test_every_trial_is_held_out_with_both_of_its_speakers():
    dev = corpus(12, 0)
    covered = np.zeros(len(dev.left), bool)
    for rest, trials in dev.held_out():
        assert {str(row) for row in np.r_[dev.left[trials], dev.right[trials]]}.isdisjoint(rest.vectors.keys)
        covered |= trials
    assert covered.all()


@pytest.mark.parametrize(("rate", "most"), [(0.01, 0.015), (0.001, 0.004)])
def test_twelve_speakers_give_a_threshold_that_holds_on_others(rate, most):
    others = corpus(80, 99)
    backends = [fit_decisions(corpus(12, seed), BackendSettings(far=rate)) for seed in range(8)]
    accepted = [outcomes(others, backend).accepted[~others.is_target].mean() for backend in backends]
    assert rate / 20 < np.mean(accepted) < most


def test_cross_validation_foretells_the_errors_on_other_speakers():
    dev, others, settings = corpus(60, 0), corpus(150, 1), BackendSettings(far=0.05)
    foretold = error_rates(dev, cross_validated(dev, settings), np.ones(len(dev.left), bool))
    accepted = outcomes(others, fit_decisions(dev, settings)).accepted
    assert foretold["false_accepts"][1] < 100 * accepted[~others.is_target].mean() < foretold["false_accepts"][2]
    assert foretold["misses"][1] < 100 * (~accepted[others.is_target]).mean() < foretold["misses"][2]
