from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from subtools.kaldi.trials import Pairs
from subtools.metrics import breakdown

IDS = [f"s{speaker}-{take}" for speaker in range(14) for take in range(5)]
SPEAKER = {key: key.split("-")[0] for key in IDS}
PAIRS = list(combinations(IDS, 2))
LABELS = np.array([SPEAKER[a] == SPEAKER[b] for a, b in PAIRS])
TRIALS = Pairs(IDS, *np.array(list(combinations(range(len(IDS)), 2))).T, LABELS * 1.0)
SCORES = 2 * LABELS + np.random.default_rng(0).normal(size=len(PAIRS))


def errors(groups, scores=SCORES):
    return {group.name: group for group in breakdown.group_errors(TRIALS, scores, 1.0, groups)}


def assert_group(group, belongs):
    rows = [(score, label) for pair, score, label in zip(PAIRS, SCORES, LABELS, strict=True) if belongs(*pair)]
    missed, accepted = [s < 1 for s, label in rows if label], [s >= 1 for s, label in rows if not label]
    assert (group.targets, group.nontargets) == (len(missed), len(accepted))
    assert group.misses == (pytest.approx(100 * np.mean(missed)) if missed else None)
    assert group.false_accepts == pytest.approx(100 * np.mean(accepted))


def test_groups_hold_the_trials_that_their_names_say():
    seconds = {key: str(1.5 + at % 7) for at, key in enumerate(IDS)}
    found = errors(breakdown.by_duration(TRIALS, seconds))
    assert list(found) == ["1 to 2 s", "2 to 4 s", "4 to 8 s"]
    assert_group(found["2 to 4 s"], lambda a, b: 2 <= min(float(seconds[a]), float(seconds[b])) < 4)

    gender = {key: "fm"[int(SPEAKER[key][1:]) % 2] for key in IDS}
    found = errors(breakdown.by_table(TRIALS, gender))
    assert_group(found["f with m"], lambda a, b: gender[a] != gender[b])
    assert_group(found["both m"], lambda a, b: gender[a] == gender[b] == "m")
    assert found["f with m"].eer is None

    room = {key: f"room {at % 4}" for at, key in enumerate(IDS[:-3])}  # three have none
    found = errors(breakdown.by_table(TRIALS, room))
    assert_group(found["test room 2"], lambda a, b: room.get(b) == "room 2")
    assert_group(found["different"], lambda a, b: a in room and b in room and room[a] != room[b])

    found = errors(breakdown.by_table(TRIALS, {key: str(at) for at, key in enumerate(IDS)}))
    assert_group(found["test 51.75 to 69"], lambda a, b: IDS.index(b) >= 52)
    assert sum(group.targets + group.nontargets for group in found.values()) == len(PAIRS)


def test_a_bad_speaker_comes_first_and_a_bad_file_only_once():
    scores = SCORES - 5 * np.array([SPEAKER[a] == SPEAKER[b] == "s9" for a, b in PAIRS])
    assert next(iter(errors(breakdown.worst_speakers(TRIALS, scores, 1.0, SPEAKER), scores))) == "s9"
    scores = SCORES + 9 * np.array(["s3-1" in pair for pair in PAIRS])
    rows = breakdown.worst_trials(TRIALS, scores, SPEAKER, 8, targets=False)
    assert scores[rows[0]] == scores[~LABELS].max()
    assert len(rows) == 8
    assert not LABELS[rows].any()
    assert set(Counter(key for row in rows for key in PAIRS[row]).values()) == {1}
