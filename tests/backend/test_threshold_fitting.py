import numpy as np
import pytest
from scipy import stats

from subtools.backend.backend import Backend
from subtools.backend.threshold_fitting import chance_limit, fit_thresholds
from subtools.errors import SubtoolsError
from subtools.metrics.roc import Roc


def roc_of(strangers, count):
    scores = np.r_[strangers.rvs(count, random_state=0), np.full(10, 50)]
    return Roc(scores, scores == 50)


@pytest.mark.parametrize("strangers", [stats.norm(-4, 2.5), stats.logistic(-4, 1.3)])
@pytest.mark.parametrize("rate", [1e-2, 1e-3, 1e-4, 1e-6])
def test_any_rate_gets_a_threshold_that_keeps_it(strangers, rate):
    backend = Backend(thresholds=fit_thresholds(roc_of(strangers, 50_000), 0.01))
    assert strangers.sf(backend.far_threshold(rate)) < 2 * rate
    assert backend.far_threshold(rate) < strangers.isf(rate) + 1.5 * strangers.std()


def test_a_rate_too_low_to_count_is_extrapolated():
    assert stats.norm.sf(fit_thresholds(roc_of(stats.norm(), 500), 1e-5)["far"]) < 4e-5


def test_rates_that_cannot_be_kept_are_refused():
    with pytest.raises(SubtoolsError, match="subtools calibrate"):
        Backend().far_threshold(0.01)
    with pytest.raises(SubtoolsError, match="between 0 and 1"):
        Backend().far_threshold(1)


def test_misses_are_read_from_the_targets_quantiles():
    assert Backend(target_quantiles=(0, 4, 6)).misses_at(5) == 0.75
    assert Backend().misses_at(5) is None


def test_the_chance_limit_ignores_a_few_targets():
    scores = np.r_[stats.norm.rvs(size=20_000, random_state=0), np.full(100, 30)]
    assert chance_limit(scores, 0.001) == pytest.approx(3.09, abs=0.15)
