import json
import os
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from tests.support import arrays, audio_dir, lines, noise, refusal, run_tool, sets, table, write_audio, write_lines


@pytest.fixture
def data():
    return audio_dir(
        "data", {f"u{seed}": write_audio(f"{seed}.wav", noise(0.5 + seed / 4, seed=seed)) for seed in range(5)}
    )


def test_features_do_not_depend_on_the_jobs_even_with_dither(data):
    results = []
    for options in (["--dither", 1, "--nj", 1], ["--dither", 1, "--nj", 3], ["--nj", 1]):
        run_tool("make-features", *options, data)
        results.append(np.concatenate(list(arrays("data/feats.scp").values())))
    np.testing.assert_array_equal(results[0], results[1])
    assert 0 < np.abs(results[0] - results[2]).mean() < 0.01
    assert lines("data/log/make-features.3.log")[0].startswith("# ")


def test_odd_audio_gives_finite_features_or_a_listed_skip():
    files = {f"n{count}": write_audio(f"{count}.wav", noise(count / 16000)) for count in (0, 7, 399, 400)}
    files["zeros"] = write_audio("zeros.wav", np.zeros(48000))
    files["nan"] = write_audio("nan.wav", np.full(8000, np.nan), subtype="FLOAT")
    data = audio_dir("data", files | {"gone": "gone.wav", "fine": write_audio("fine.wav")})
    error = refusal("make-features", data)
    assert "5 of 8 utterances" in error
    assert "--max-bad" in error
    assert "gone.wav" in error
    assert not Path("data/feats.scp").exists()
    assert "skipped 5 of 8" in run_tool("make-features", "--with-vad", "--max-bad", 0.7, data).err
    assert set(arrays("data/feats.scp")) == {"n400", "zeros", "fine"}
    assert all(np.isfinite(features).all() for features in arrays("data/feats.scp").values())
    run_tool("normalize-features", "--max-bad", 0.8, data, "out")
    reasons = table("out/log/normalize-features.skipped")
    assert set(table("out/utt2spk")) == {"n400", "fine"}
    assert "no voiced frame" in reasons["zeros"]
    assert "7 samples" in reasons["n7"]
    write_audio("gone.wav")
    run_tool("make-features", "--max-bad", 0.7, data)
    assert "gone" not in table("data/log/make-features.skipped")


def stored(data):
    """A directory's tables, with the values behind its scp files."""
    files = [path for path in (*Path(data).glob("[!.]*"), *Path(data).glob("log/*.skipped")) if path.is_file()]
    return {
        path.name: {key: x.tolist() for key, x in arrays(path).items()}
        if path.name in ("feats.scp", "vad.scp")
        else lines(path)
        for path in files
    }


@pytest.mark.parametrize(
    "changes",
    [
        [],
        ["features.compress=true", "features.options.dither=1", "features.cmn_options.cmn_window=20"],
        ["features.vad=false", "features.cmn_options.norm_vars=true"],
    ],
)
def test_one_pass_stores_what_the_separate_tools_do(changes):
    bursts = noise(1.5) * (np.arange(24000) // 4000 % 2).astype(np.int16)
    files = {f"u{size}": write_audio(f"{size}.wav", bursts[:size]) for size in (9000, 16000, 24000)}
    files |= {"zeros": write_audio("zeros.wav", np.zeros(8000)), "gone": "gone.wav"}
    options = [*sets("max_bad=0.5", *changes), "--nj", 2]
    run_tool("make-features", *options, audio_dir("apart", files, utt2gender=[f"{key} f" for key in files]))
    run_tool("normalize-features", *options, "apart", "apart_nosil")
    audio_dir("once", files, utt2gender=[f"{key} f" for key in files])
    run_tool("make-features", *options, "--normalized", "once_nosil", "once")
    assert stored("once") == stored("apart")
    assert stored("once_nosil") == stored("apart_nosil")
    assert ("zeros" in table("once_nosil/utt2gender")) == ("features.vad=false" in changes)
    assert sorted(os.listdir("once/data")) == sorted(os.listdir("apart/data"))  # so that neither is stored twice
    assert all(place.startswith(f"{Path.cwd()}/once_nosil/") for place in table("once_nosil/feats.scp").values())


def test_one_pass_keeps_the_raw_features_if_the_rest_is_refused():
    data = audio_dir("data", {"fine": write_audio("fine.wav"), "zeros": write_audio("zeros.wav", np.zeros(8000))})
    assert "also the input" in refusal("make-features", "--normalized", data, data)
    write_lines("notes/plan.txt", ["mine"])
    assert "holds other files" in refusal("make-features", "--normalized", "notes", data)
    assert "no voiced frame" in refusal("make-features", "--nj", 1, "--normalized", "out", data)
    assert len(table("data/vad.scp")) == 2
    assert not Path("out/feats.scp").exists()
    run_tool("normalize-features", "--nj", 1, "--max-bad", 0.5, data, "out")


def test_new_features_retire_what_described_the_old(data):
    run_tool("make-features", "--with-vad", "--nj", 1, data)
    run_tool("subset-data", data, "copy")
    run_tool("make-features", "--num-mel-bins", 30, "--nj", 1, data)
    assert not Path("data/vad.scp").exists()
    assert Path("data/.backup/1/vad.scp").exists()
    assert json.loads(Path("data/frontend.json").read_text())["features"]["num_mel_bins"] == 30
    assert {x.shape[1] for x in arrays("copy/feats.scp").values()} == {23}


def test_refusals(data):
    assert "make-features" in refusal("compute-vad", data)
    assert "no FFT bin" in refusal("make-features", "--num-mel-bins", 200, data)
    assert "unknown option --num-ceps" in refusal("make-features", "--num-ceps", 20, data)
    assert "did you mean fbank80.conf" in refusal("make-features", "--config", "fbank8.conf", data)
    assert "forbid resampling" in refusal(
        "make-features", "--config", "fbank40_8k.conf", "--allow-downsample=false", data
    )
    run_tool("make-features", "--type", "mfcc", "--config", "mfcc23_8k.conf", "--nj", 1, data)
    assert "compute-vad" in refusal("normalize-features", data, "out")
    run_tool("normalize-features", "--vad", "false", "--nj", 1, data, "out")
    assert "normalised already" in refusal("normalize-features", "out", "again")


def test_picture_shows_the_vad(tiny):
    run_tool("plot-features", tiny / "test", "test0000-000", "with.png")
    run_tool("plot-features", tiny / "test" / "feats.scp", "test0000-000", "without.png")
    green = [
        (np.abs(imread(name)[..., :3] * 255 - (42, 127, 98)).max(2) < 2).sum() for name in ("with.png", "without.png")
    ]
    assert green[0] > 1000
    assert green[1] == 0
    assert "has no nobody" in refusal("plot-features", tiny / "test", "nobody", "x.png")
