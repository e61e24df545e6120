from itertools import combinations

import numpy as np
import pytest

from subtools.kaldi.trials import Pairs
from subtools.metrics.intervals import bootstrap
from subtools.metrics.paired import paired_bootstrap
from subtools.metrics.roc import Costs, Roc


def all_pairs(count, takes):
    speaker = np.arange(takes * count) // takes
    enroll, test = np.array(list(combinations(range(len(speaker)), 2))).T
    return Pairs(list(map(str, range(len(speaker)))), enroll, test, (speaker[enroll] == speaker[test]) * 1.0), speaker


def systems(rng, trials, speaker, gains):
    """Scores with effects of speakers, recordings and trials, of which the systems share some and have their own."""
    same, first, second = trials.values == 1, speaker[trials.enroll], speaker[trials.test]

    def effects():
        easy, (common, recording) = rng.normal(size=speaker.max() + 1), rng.normal(size=(2, len(speaker)))
        of_speakers = np.where(same, easy[first], 0.4 * (common[first] + common[second]))
        return (
            of_speakers + 0.3 * (recording[trials.enroll] + recording[trials.test]) + 0.6 * rng.normal(size=len(same))
        )

    shared = effects()
    return [shared + 0.5 * effects() + same * (2.5 + gain) for gain in gains]


def verdicts(count, takes, gains, rounds, draws=60):
    rng, (trials, speaker) = np.random.default_rng(0), all_pairs(count, takes)
    found = []
    for _ in range(rounds):
        baseline, *others = systems(rng, trials, speaker, gains)
        found.append(
            [one["eer"].verdict for one in paired_bootstrap(trials, baseline, others, speaker, Costs(), draws)]
        )
    return np.array(found)


def test_systems_that_are_equally_good_are_told_apart_one_time_in_twenty():
    # At a true rate of 5%, the count lies in this range 99 times in 100.
    assert 3 <= (verdicts(16, 5, (0, 0), 200, draws=40) != "not clearly different").sum() <= 18


@pytest.mark.slow
@pytest.mark.parametrize(("count", "takes", "gains"), [(5, 8, (0, 0)), (40, 3, (0, 0)), (16, 5, (0, 0, 0, 0))])
def test_the_level_holds_for_few_speakers_for_many_and_for_several_systems(count, takes, gains):
    assert (verdicts(count, takes, gains, 200, draws=40) != "not clearly different").any(1).sum() <= 18


def test_a_true_difference_is_found_in_its_direction():
    assert (verdicts(40, 4, (0, 1.1, -1.1), 10) == ["better", "worse"]).mean() >= 0.9


def test_pairing_finds_a_difference_that_separate_intervals_hide():
    rng, (trials, speaker) = np.random.default_rng(0), all_pairs(20, 8)
    (baseline,) = systems(rng, trials, speaker, [0])
    better = baseline + 0.4 * trials.values
    found, same = paired_bootstrap(trials, baseline, [better, 2 * baseline + 1], speaker, Costs(), 200)
    eers = [Roc(scores, trials.values == 1).eer() for scores in (baseline, better)]
    assert found["eer"].value == pytest.approx(eers[1] - eers[0])
    assert found["eer"].verdict == "better"
    assert found["eer"].p < 0.05
    assert bootstrap(trials, baseline, speaker, [Costs()], 200)["eer"][0] < eers[1]
    assert [(one.value, one.p, one.verdict) for one in same.values()] == [(0, 1, "not clearly different")] * 2
    assert paired_bootstrap(trials, baseline, [better], speaker % 3, Costs(), 20) is None
