from itertools import combinations

import pytest

from tests.support import make_dir, refusal, run_tool, table, write_lines

KEYS = [f"{speaker}-{session}-{take}" for speaker in "abcde" for session in range(3) for take in range(2)]
GENDERS = dict(zip("abcde", "mfmff", strict=True))


@pytest.fixture
def data():
    # Session 0 of a and of b is one call.
    sessions = [f"{key} {key[:3].replace('b-0', 'a-0')}" for key in KEYS]
    genders = [" ".join(pair) for pair in GENDERS.items()]
    return make_dir("data", utt2spk=[f"{key} {key[0]}" for key in KEYS], utt2session=sessions, spk2gender=genders)


@pytest.mark.parametrize("same_gender", [False, True])
@pytest.mark.parametrize("same_session", [False, True])
def test_without_a_bound_the_trials_are_all_allowed_pairs(data, same_gender, same_session):
    session = table("data/utt2session")
    expected = [
        f"{a} {b} {'target' if a[0] == b[0] else 'nontarget'}"
        for a, b in combinations(KEYS, 2)
        if (same_session or session[a] != session[b]) and (not same_gender or GENDERS[a[0]] == GENDERS[b[0]])
    ]
    options = [f"--same-gender={same_gender}", f"--same-session={same_session}"]
    assert run_tool("make-trials", *options, data, "-").out.splitlines() == expected


def test_the_draw_is_bounded_and_seeded(data):
    draws = [
        run_tool("make-trials", "--max-trials", 40, "--seed", seed, data, "-").out.splitlines() for seed in (1, 1, 2)
    ]
    assert draws[0] == draws[1] != draws[2]
    assert 35 <= len(set(draws[0])) == len(draws[0]) <= 40
    assert sum(line.endswith(" target") for line in draws[0]) == 20


def test_one_session_for_each_speaker(data):
    write_lines("data/utt2session", [f"{key} {key[0]}" for key in KEYS])
    assert "will be too low" in run_tool("make-trials", data, "trials").err
    assert "--same-session true" in refusal("make-trials", "--same-session", "false", data, "trials")
