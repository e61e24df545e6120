"""Closed sets of classes, as docs/languages.md has them, and features that Kaldi made."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import subtools
from tests.support import ROOT, arrays, lines, make_dir, refusal, run_tool, sets, table, write_audio, write_lines


def test_accuracy_confusions_and_cavg_of_a_worked_example():
    truth = {"a": "de", "b": "de", "c": "en", "d": "en", "e": "fr"}
    data = make_dir("data", utt2spk=[f"{key} {name}" for key, name in truth.items()])
    run_tool("make-trials", "--classes", write_lines("spk2utt", ["de x", "en y"]), data, "trials")
    assert len(lines("trials")) == 10
    assert {"de a target", "en a nontarget", "de e nontarget"} < set(lines("trials"))
    scores = {"de": [2, -1, -2, -2, 1], "en": [-2, 1, 2, 2, -1]}
    write_lines("scores", [f"{name} {key} {x}" for name in scores for key, x in zip(truth, scores[name], strict=True)])
    record = json.loads(run_tool("metrics", "--json", "--cavg=true", "trials", "scores").out)
    assert record["accuracy"] == 75
    assert record["confusion"] == {"de": {"de": 1, "en": 1}, "en": {"de": 0, "en": 2}}
    assert record["cavg"] == pytest.approx((0.5 * 0.5 + 0.25 * 1 + 0.25 * 0.5) / 2)
    assert re.search(r"\nen +0 +2\n", run_tool("metrics", "--cavg=true", "trials", "scores").out)
    assert "two classes" in refusal("make-trials", "--classes", write_lines("one", ["de x"]), data, "trials")


@pytest.mark.slow
def test_the_guide_tells_generated_languages_apart():
    rng, time = np.random.default_rng(0), np.arange(24000) / 16000
    for part, count in (("train", 12), ("test", 4)):
        for name, rhythm in {"slow": 2, "medium": 5, "fast": 12}.items():
            for take in range(count):
                samples = (
                    rng.normal(size=len(time)) * (1.1 + np.sin(2 * np.pi * rhythm * time + rng.uniform(0, 6))) / 10
                )
                write_audio(f"languages/{part}/{name}/{part}{take}.wav", samples)
    small = sets("model.channels=16", "egs={chunk_size: 100, valid_utts: 0}", "loader.batch_size=8")
    recipe, *tools = re.search(r"(?s)```bash\n(.*?)```", (ROOT / "docs/languages.md").read_text())[1].split(
        "\nsubtools "
    )
    subprocess.run(["bash", ROOT / "run.sh", *shlex.split(recipe)[2:], *small], check=True)
    said = [run_tool(*shlex.split(call.replace("\\\n", ""))).out for call in tools][-1]
    assert float(re.search(r"accuracy (.*)%", said)[1]) > 80


def test_a_model_trained_on_declared_features_of_kaldi_starts_from_audio(kaldi, speech, tiny):
    data = make_dir("data", wav_scp=lines(speech / "wav.scp"), utt2spk=lines(speech / "utt2spk"))
    write_lines("mfcc.conf", ["--num-ceps=20", "--high-freq=-400"])
    write_lines("other.conf", ["--num-ceps=20", "--high-freq=6000"])
    kaldi(
        "compute-mfcc-feats --config=mfcc.conf scp:data/wav.scp ark:- | apply-cmvn-sliding --cmn-window=300 "
        "--center=true ark:- ark:- | copy-feats --compress=true ark:- ark,scp:$PWD/feats.ark,data/feats.scp"
    )
    assert "--normalized true" in refusal("declare-features", "--config=mfcc.conf", data)
    assert "other features" in refusal("declare-features", "--config=other.conf", "--normalized=true", data)
    assert "20 columns" in refusal("declare-features", "--config=mfcc80.conf", data)
    assert not Path("data/frontend.json").exists()
    assert "the audio agrees" in run_tool("declare-features", "--config=mfcc.conf", "--normalized=true", data).out
    options = ["--config", tiny / "tiny.yaml", *sets("train.epochs=1", "egs={valid_utts: 0, limit_utts: 1}")]
    run_tool("make-egs", *options, data, "egs")
    run_tool("train", *options, "egs", "model")
    run_tool("extract", "--nj=1", "model", data, "out")
    stored = np.stack(list(arrays("out/xvector.scp").values()))
    heard = subtools.load_model("model", detect_speech=False).embed(list(table(data / "wav.scp").values()))
    assert np.linalg.norm(heard - stored) < 0.2 * np.linalg.norm(stored - stored.mean(0))
