import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

from subtools.backend import normalization
from subtools.backend.backend import Backend
from subtools.backend.calibration import fit_calibration
from subtools.backend.transforms import coral, fit_steps
from subtools.kaldi.trials import Pairs
from tests.support import arrays, assert_scores, lines, refusal, run_tool, save_arrays, scores, table, write_lines

pytestmark = pytest.mark.usefixtures("vectors")
TRAIN, TEST = ("train.scp", "train.utt2spk", "b"), ("test.trials", "test.scp", "test.scp")
DEV = ("--dev", "dev.scp", "--dev-trials", "dev.trials")


def measured(trials="test.trials", path="scores"):
    return json.loads(run_tool("metrics", "--json", trials, path).out)


@pytest.mark.parametrize("kind", ["whiten", "pca"])
def test_whitening(kind):
    x = np.stack(list(arrays("train.scp").values()))
    (step,), white = fit_steps([kind], x, None, 0)
    np.testing.assert_allclose(white.T @ white / (len(x) - 1), np.eye(20), atol=1e-4)
    assert np.allclose(step.array, step.array.T) == (kind == "whiten")


def test_coral_gives_the_other_domains_moments_and_helps_there():
    rng = np.random.default_rng(0)
    source, target = (
        rng.normal(size=(50_000, 3)) @ (rng.normal(size=(3, 3)) / 3 + np.eye(3)) + shift for shift in (0, 5)
    )
    moved = coral(source, target)
    np.testing.assert_allclose(np.cov(moved.T), np.cov(target.T), atol=0.01)
    np.testing.assert_allclose(moved.mean(0), target.mean(0), atol=1e-3)
    eers = []
    for options in ([], ["--adaptation", "coral", "--adapt", "other.scp"]):
        run_tool("train-backend", "--scorer", "plda", *options, *TRAIN)
        run_tool("score", "--backend", "b", "other.trials", "other.scp", "other.scp", "scores")
        eers.append(measured("other.trials")["eer"])
    assert eers[1] < eers[0]


@pytest.mark.parametrize("scorer", ["cosine", "plda"])
@pytest.mark.parametrize("options", [["--score-norm=snorm"], ["--top-n=9"], ["--top-n=9", "--cross-select"]], ids=str)
@pytest.mark.parametrize("models", [False, True])
def test_score_normalisation_against_a_loop(scorer, options, models, monkeypatch):
    monkeypatch.setattr(normalization, "_SCORES_AT_ONCE", 1000)  # several blocks
    enrolment = ["--enroll-map", "test.spk2utt"] * models
    lefts, rights = list(table("test.spk2utt" if models else "test.utt2spk"))[:25], list(table("test.utt2spk"))[5:40]
    cohort = list(table("dev.utt2spk"))

    def scored(first, second, sources, *more):
        run_tool(
            "score",
            "--backend",
            "b",
            *more,
            write_lines("pairs", [f"{a} {b}" for a in first for b in second]),
            *sources,
            "s",
        )
        return np.array(list(scores("s").values())).reshape(len(first), len(second))

    run_tool("train-backend", "--scorer", scorer, *TRAIN)
    raw = scored(lefts, rights, TEST[1:], *enrolment)
    left, right = (
        scored(lefts, cohort, ("test.scp", "dev.scp"), *enrolment),
        scored(cohort, rights, ("dev.scp", "test.scp")).T,
    )
    expected = np.empty_like(raw)
    for (i, j), value in np.ndenumerate(raw):
        tops = [np.argsort(-row)[: 9 if "--top-n=9" in options else None] for row in (left[i], right[j])]
        tops = tops[::-1] if "--cross-select" in options else tops
        expected[i, j] = np.mean(
            [(value - kept.mean()) / kept.std(ddof=1) for kept in (left[i][tops[0]], right[j][tops[1]])]
        )
    run_tool("train-backend", "--scorer", scorer, "--cohort", "dev.scp", *options, *TRAIN)
    np.testing.assert_allclose(scored(lefts, rights, TEST[1:], *enrolment), expected, atol=1e-3)


def test_a_cohort_of_speaker_means_from_a_data_directory():
    write_lines("data/utt2spk", lines("train.utt2spk")[:40])
    said = run_tool("train-backend", "--transforms", "none", "--cohort", "data", *TRAIN).err
    cohort, vectors = Backend.load(Path("b")).cohort, arrays("train.scp")
    assert "capped" in said
    assert cohort.top_n == len(cohort.vectors) == len(set(table("data/utt2spk").values()))
    np.testing.assert_allclose(
        cohort.vectors[0], np.mean([x for key, x in vectors.items() if "000-" in key], 0), atol=1e-6
    )


def test_a_cohort_of_identical_vectors_gives_finite_scores():
    said = run_tool("train-backend", "--cohort", save_arrays("same", dict.fromkeys("abcde", np.ones(20))), *TRAIN).err
    run_tool("score", "--backend", "b", *TEST, "scores")
    assert "top 300 are capped" in said
    assert "all the same" in said
    assert np.isfinite(list(scores("scores").values())).all()


@pytest.mark.parametrize(
    ("options", "explained"),
    [
        (["--transforms=lda"], "LDA keeps 2 dimensions"),
        (["--scorer=plda"], "drawn towards a sphere"),
        (["--scorer=plda", "--plda-iterations=500"], "drawn towards a sphere"),
        (["--transforms=submean-whiten"], "drawn towards a sphere"),
        (["--transforms=lda-submean-whiten-norm", "--scorer=plda"], "LDA keeps 2 dimensions"),
    ],
)
def test_three_speakers_in_192_dimensions(options, explained):
    rng = np.random.default_rng(0)
    voices = dict(zip("abc", rng.normal(size=(3, 192)), strict=True))
    save_arrays(
        "few",
        {f"{name}{take}": voice + rng.normal(size=192) / 2 for name, voice in voices.items() for take in range(2)},
    )
    write_lines("few.utt2spk", [f"{key} {key[0]}" for key in table("few.scp")])
    assert explained in run_tool("train-backend", *options, "few.scp", "few.utt2spk", "b").err
    run_tool("score", "--backend", "b", write_lines("pairs", ["a0 a1", "a0 b1"]), "few.scp", "few.scp", "scores")
    same, different = scores("scores").values()
    assert np.isfinite([same, different]).all()
    assert same > different


def labelled(labels):
    count = len(labels)
    return Pairs(list(map(str, range(count + 1))), np.arange(count), np.full(count, count), labels * 1.0)


@pytest.mark.parametrize("prior", [0.5, 0.05])
def test_calibration_finds_the_true_ratio_and_the_optimum(prior):
    rng = np.random.default_rng(0)
    labels = rng.random(100_000) < 0.2
    inputs = np.column_stack([rng.normal(3 * labels + 1, 2), rng.normal(labels, 1), np.full(len(labels), 7.0)])
    fitted = fit_calibration(inputs, labelled(labels), prior)
    # Independent normals: the ratio is the sum of (m1 - m0) / variance * (x - (m0 + m1) / 2).
    np.testing.assert_allclose([*fitted.weights, fitted.offset], [0.75, 1, 0, -0.75 * 2.5 - 0.5], atol=0.05)

    def cost(w):
        odds = inputs[:, :2] @ w[:2] + w[2] + np.log(prior / (1 - prior))
        return prior * np.log1p(np.exp(-odds[labels])).mean() + (1 - prior) * np.log1p(np.exp(odds[~labels])).mean()

    np.testing.assert_allclose([*fitted.weights[:2], fitted.offset], minimize(cost, np.zeros(3), tol=1e-9).x, atol=2e-3)


def test_separable_trials_give_a_finite_calibration():
    labels = np.arange(20) >= 10
    ratios = fit_calibration(inputs := np.arange(20.0)[:, None], labelled(labels))(inputs)
    assert np.isfinite(ratios).all()
    assert ((ratios > 0) == labels).all()


def test_calibration_and_thresholds_hold_on_other_trials_and_refuse_their_own():
    run_tool("train-backend", *DEV, "--far", 0.05, *TRAIN)
    run_tool("score", "--backend", "b", *TEST, "scores")
    run_tool("score", "--backend", "b", "--calibrated", "false", *TEST, "raw")
    calibrated, raw = measured(), measured(path="raw")
    assert calibrated["cllr"] < calibrated["min_cllr"] + 0.05 < raw["cllr"] - 0.1
    assert calibrated["eer"] == pytest.approx(raw["eer"], abs=0.01)
    thresholds = json.loads(Path("b/backend.json").read_text())["thresholds"]
    accepted = [value >= thresholds["far"] for (a, b), value in scores("scores").items() if a[:-2] != b[:-2]]
    assert np.mean(accepted) == pytest.approx(0.05, abs=0.02)
    a, b = lines("dev.pairs")[7].split()
    assert "fitted on 1 trial of these" in refusal(
        "score", "--backend", "b", write_lines("p", [f"{b} {a}"]), "dev.scp", "dev.scp", "-"
    )


def test_quality_measures_help_where_quality_varies():
    rng, seconds = np.random.default_rng(0), []
    for name in ("dev", "test"):
        lengths = {key: rng.choice([1, 30]) for key in table(f"{name}.scp")}
        save_arrays(name, {key: x + (lengths[key] == 1) * 4 for key, x in arrays(f"{name}.scp").items()})
        seconds += [f"{key} {length}" for key, length in lengths.items()]
    assert "utt2speech" in refusal("train-backend", *DEV, "--quality", "duration", *TRAIN)
    write_lines("utt2speech", seconds)
    found = {}
    for quality in ("", "duration", "norm", "cohort"):
        run_tool("train-backend", "--score-norm=snorm", *DEV, *[f"--quality={quality}"] * bool(quality), *TRAIN)
        run_tool("score", "--backend", "b", *TEST, "scores")
        found[quality] = measured()["cllr"]
    assert max(found["duration"], found["norm"]) < found[""] - 0.01
    assert found["cohort"] != found[""]


def test_fusion_beats_each_system():
    rng = np.random.default_rng(0)
    for name in ("dev", "test"):
        rows = [line.split() for line in lines(f"{name}.trials")]
        for system, scale in (("a", 1), ("b", 50)):
            values = [f"{a} {b} {scale * rng.normal(2 * (label == 'target'))}" for a, b, label in rows]
            write_lines(f"{name}.{system}", values[:: 1 if system == "a" else -1])
    run_tool("train-fusion", "dev.trials", "dev.a", "dev.b", "fusion")
    run_tool("fuse-scores", "fusion", "test.a", "test.b", "scores")
    assert measured()["eer"] == pytest.approx(
        7.9, abs=2
    )  # unit normals that lie 2 * sqrt(2) apart; each alone gives 15.9
    assert "fitted on" in refusal("fuse-scores", "fusion", "dev.a", "dev.b", "scores")
    assert "fuses 2 systems" in refusal("fuse-scores", "fusion", "test.a", "scores")


def test_identification_ranks_as_scoring_does():
    run_tool("train-backend", "--scorer=plda", "--score-norm=asnorm", "--top-n=50", *DEV, "--far=0.002", *TRAIN)
    models, keys = list(table("test.spk2utt"))[:10], list(table("test.scp"))
    options = ("--backend", "b", "--enroll-map", write_lines("map", lines("test.spk2utt")[:10]))
    run_tool(
        "score",
        *options,
        write_lines("pairs", [f"{model} {key}" for model in models for key in keys]),
        *TEST[1:],
        "scores",
    )
    expected, threshold = scores("scores"), Backend.load(Path("b")).far_threshold(0.002 / 10)
    rows = [
        json.loads(line)
        for line in run_tool("rank-speakers", *options, "--top-k=3", "--json", *TEST[1:]).out.splitlines()
    ]
    for key, row in zip(keys, rows, strict=True):
        best = sorted(models, key=lambda model, key=key: -expected[model, key])[:3]
        assert_scores(
            {top["speaker"]: top["score"] for top in row["top"]}, {name: expected[name, key] for name in best}, 1e-4
        )
        assert row["speaker"] == (best[0] if expected[best[0], key] >= threshold else None)
    assert 20 < sum(row["speaker"] is None for row in rows) < len(rows) - 20
    for option, decision in (
        ("--threshold=2", "<unknown>"),
        ("--top-k=999", "<unknown>"),
        ("--threshold=none", keys[0]),
    ):
        assert run_tool("rank-speakers", option, *TEST[1:]).out.startswith(f"{keys[0]} {decision} {keys[0]} 1 ")


def test_unknown_ids_and_bad_vectors():
    write_lines("pairs", [*lines("test.pairs")[:5], "test000-0 ghost", "phantom test000-0"])
    error = refusal("score", "pairs", *TEST[1:], "scores")
    assert "2 of 7 trials" in error
    assert "ghost" in error
    assert "phantom" in error
    run_tool("score", "--allow-missing", "pairs", *TEST[1:], "scores")
    assert len(lines("scores")) == 5
    assert "also an input" in refusal("score", *TEST, "test.trials")
    for entries, message in (
        ({"a": [1, np.nan], "b": [1, 2]}, "NaN or infinite values: a"),
        ({"a": [1, 2], "b": [1, 2, 3]}, "all of one size"),
        ({"a": np.ones((4, 2)), "b": np.ones((4, 2))}, "expected vectors"),
    ):
        assert message in refusal("score", write_lines("pairs", ["a b"]), save_arrays("bad", entries), "bad.scp", "-")
    Path("test.ark").write_bytes(Path("test.ark").read_bytes()[:-3])
    assert "cut short" in refusal("score", *TEST, "scores")


def test_a_back_end_directory_is_guarded():
    run_tool("train-backend", "--scorer=plda", *TRAIN)
    write_lines("b/notes", ["mine"])
    run_tool("train-backend", *TRAIN)
    assert sorted(path.name for path in Path("b").iterdir()) == ["1.submean.vec", "backend.json", "notes"]
    assert "holds other files" in refusal("train-backend", *TRAIN[:2], write_lines("kaldi/plda", ["x"]).parent)
    small = save_arrays("small", {"a": [1, 2], "b": [2, 1]})
    assert "20 dimensions" in refusal("score", "--backend", "b", write_lines("pairs", ["a b"]), small, small, "-")
    shutil.copytree("b", "newer")
    Path("newer/backend.json").write_text(Path("b/backend.json").read_text().replace('version": 1', 'version": 2'))
    assert "Upgrade subtools" in refusal("score", "--backend", "newer", *TEST, "-")
    Path("b/1.submean.vec").write_bytes(b"\0BDV ")
    assert "1.submean.vec" in refusal("score", "--backend", "b", *TEST, "-")


def test_a_cohort_beside_another_sets_utt2spk_is_unlabelled():
    rng = np.random.default_rng(0)
    save_arrays("x", {f"u{n}": rng.normal(size=4) for n in range(6)})
    save_arrays("cohort", {f"c{n}": rng.normal(size=4) for n in range(5)})
    write_lines("utt2spk", [f"u{n} s{n % 2}" for n in range(6)])
    assert (
        "the cohort has 5 vectors" in run_tool("train-backend", "--cohort", "cohort.ark", "x.scp", "utt2spk", "b").err
    )
