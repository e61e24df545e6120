"""Scoring against Kaldi's programs, at the size of VoxCeleb1-E."""

import kaldiio
import numpy as np

from tests.bench.measuring import in_child, measure, shell_lines, show

VECTORS, TRIALS, DIM, SPEAKERS, COHORT = 145_000, 580_000, 192, 1250, 6000
SCORE = "subtools score {} pairs x.scp x.scp ours"
# Kaldi is given its fastest input: archives, and for the cosine, vectors that have unit length already.
ROWS = {
    "cosine": (SCORE.format(""), "ivector-compute-dot-products pairs ark:x.ark ark:x.ark theirs", 1e-5),
    "PLDA": (SCORE.format("--plda plda"), "ivector-plda-scoring plda ark:x.ark ark:x.ark pairs theirs", 1e-3),
}


def generate(folder):
    rng = np.random.default_rng(0)
    speaker = np.sort(rng.integers(SPEAKERS, size=VECTORS))
    keys = [f"id{10000 + who}-{n // 7:011d}-{n % 7:05d}" for n, who in enumerate(speaker)]
    matrix = (rng.normal(size=(SPEAKERS, DIM))[speaker] + 1.5 * rng.normal(size=(VECTORS, DIM))).astype(np.float32)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    kaldiio.save_ark(str(folder / "x.ark"), dict(zip(keys, matrix, strict=True)), scp=str(folder / "x.scp"))
    kaldiio.save_ark(str(folder / "cohort.ark"), {f"c{n}": rng.standard_normal(DIM, np.float32) for n in range(COHORT)})
    (folder / "utt2spk").write_text("".join(f"{key} {key[:7]}\n" for key in keys))
    groups = np.split(np.array(keys), np.flatnonzero(np.diff(speaker)) + 1)
    (folder / "spk2utt").write_text("".join(f"{group[0][:7]} {' '.join(group)}\n" for group in groups))
    # As in VoxCeleb1-E, each utterance is enrolled in four trials in a row.
    pairs = zip(np.arange(TRIALS) // 4, rng.integers(VECTORS, size=TRIALS), strict=True)
    (folder / "pairs").write_text("".join(f"{keys[a]} {keys[b]}\n" for a, b in pairs))
    with open(folder / "many.trials", "w") as trials, open(folder / "many.scores", "w") as scores:
        for first in range(0, 100_000, 1000):
            enroll = np.arange(first, first + 1000).repeat(100)
            test = (enroll + np.tile(np.arange(1, 101) ** 2, 1000)) % VECTORS
            names = [f"{keys[a]} {keys[b]}" for a, b in zip(enroll.tolist(), test.tolist(), strict=True)]
            same = speaker[enroll] == speaker[test]
            values = (rng.normal(size=len(same)) + 4 * same).tolist()
            trials.writelines(
                f"{name} {'target' if is_same else 'nontarget'}\n" for name, is_same in zip(names, same, strict=True)
            )
            scores.writelines([f"{name} {value:.7g}\n" for name, value in zip(names, values, strict=True)][::-1])


def compare(folder, tolerance):
    ours, theirs = (np.loadtxt(folder / name, usecols=2) for name in ("ours", "theirs"))
    assert len(ours) == TRIALS, np.abs(ours - theirs).max()
    assert np.abs(ours - theirs).max() < tolerance, np.abs(ours - theirs).max()


def run(folder, options):
    in_child(generate, folder)
    measure("ivector-compute-plda ark:spk2utt scp:x.scp plda", folder)
    for title, (ours, theirs, tolerance) in ROWS.items():
        timings = shell_lines([ours, theirs], folder, options.rounds)
        in_child(compare, folder, tolerance)
        show(f"{title} scoring of 580,000 trials", theirs.split()[0], *timings)
    measure("subtools train-backend --cohort cohort.ark x.scp utt2spk backend", folder)
    lines = {
        "AS-norm of those trials with 6,000 cohort vectors": SCORE.format("--backend backend"),
        "Metrics of 10 million trials": "subtools metrics many.trials many.scores",
    }
    return ["{}: {:.1f} s and {:.2f} GB.".format(title, *measure(line, folder, True)) for title, line in lines.items()]
