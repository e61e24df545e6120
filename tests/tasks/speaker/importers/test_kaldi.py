"""Kaldi's x-vector models, made, run and scored by Kaldi's own programs."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from subtools.errors import SubtoolsError
from subtools.kaldi.nnet3 import read_nnet3
from tests.support import arrays, assert_scores, refusal, run_tool, save_arrays, table, write_lines
from tests.tasks.publishers import assert_close, slow

NNET = "recipe/exp/xvector_nnet_1a"
MFCC = "--sample-frequency=16000 --low-freq=20 --high-freq=7600 --num-mel-bins=30 --num-ceps=30 --snip-edges=false"
VAD = "--vad-energy-threshold=5.5 --vad-energy-mean-scale=0.5 --vad-proportion-threshold=0.12 --vad-frames-context=2"


def config(third=(-3, 0, 3)):
    lines, last, dim = ["input-node name=input dim=30"], "input", 30

    def add(name, kind, settings, source=None):
        nonlocal last
        lines.append(f"component name={name} type={kind}Component {settings}")
        lines.append(f"component-node name={name} component={name} input={source or last}")
        last = name

    def unit(number, width, source, inputs):
        add(f"tdnn{number}.affine", "NaturalGradientAffine", f"input-dim={inputs} output-dim={width}", source)
        add(f"tdnn{number}.relu", "RectifiedLinear", f"dim={width} self-repair-scale=1e-05")
        add(f"tdnn{number}.batchnorm", "BatchNorm", f"dim={width} target-rms={0.5 if number == 2 else 1}")

    for number, (offsets, width) in enumerate(
        [(range(-2, 3), 16), ((-2, 0, 2), 16), (third, 16), ([0], 16), ([0], 20)]
    ):
        parts = ", ".join(f"Offset({last}, {offset})" if offset else last for offset in offsets)
        unit(number + 1, width, f"Append({parts})" if len(offsets) > 1 else last, dim * len(offsets))
        dim = width
    add("stats-extraction-0-10000", "StatisticsExtraction", "input-dim=20 include-variance=true")
    add("stats-pooling-0-10000", "StatisticsPooling", "input-dim=41 right-context=10000 output-stddevs=true")
    unit(6, 12, f"Round({last}, 1)", 40)
    unit(7, 12, None, 12)
    add("output.affine", "NaturalGradientAffine", "input-dim=12 output-dim=5")
    add("output.log-softmax", "LogSoftmax", "dim=5")
    return [*lines, f"output-node name=output input={last} objective=linear"]


def make_network(kaldi, output="tdnn6.affine", trained=True, **form):
    """NNET/final.raw in binary, and text.raw."""
    rng = np.random.default_rng(0)

    def statistics(match):
        mean, variance = (" ".join(map(str, rng.uniform(0.05, 1, match[1].count("0")))) for _ in range(2))
        return f"<Count> 100 <StatsMean>  [ {mean} ]\n<StatsVar>  [ {variance} ]"

    write_lines("nnet.config", config(**form))
    text = kaldi("nnet3-init --binary=false nnet.config -")
    if trained:
        text = re.sub(r"<Count> 0 <StatsMean>  \[([ 0]*)\]\n<StatsVar>  \[[ 0]*\]", statistics, text)
    write_lines("text.raw", [text])
    write_lines(f"{NNET}/extract.config", [f"output-node name=output input={output}"])
    kaldi(f"nnet3-copy text.raw {NNET}/final.raw")


def xvectors(kaldi, features, chunk_size=10000):
    kaldi(
        f"nnet3-xvector-compute --use-gpu=no --min-chunk-size=25 --chunk-size={chunk_size} "
        f"'nnet3-copy --nnet-config={NNET}/extract.config {NNET}/final.raw - |' '{features}' ark,scp:k.ark,k.scp"
    )
    return arrays("k.ark")


@pytest.mark.parametrize("output", ["tdnn6.affine", slow("tdnn7.affine"), slow("tdnn6.batchnorm")])
def test_embeddings_are_those_of_nnet3_xvector_compute(kaldi, output):
    make_network(kaldi, output)
    write_lines(f"{NNET}/max_chunk_size", ["200"])
    rng = np.random.default_rng(1)
    save_arrays("data/feats", {f"u{frames:03}": rng.normal(0, 3, (frames, 30)) for frames in (4, 24, 26, 200, 410)})
    theirs = xvectors(kaldi, "scp:data/feats.scp", chunk_size=200)
    assert "cosine scores" in run_tool("import-model", "auto", NNET, "model").err
    run_tool("extract", "--nj", 1, "--unrecorded", "normalized", "model", "data", "out")
    ours = arrays("out/xvector.scp")
    assert list(ours) == list(theirs)
    for key in theirs:
        assert_close(ours[key], theirs[key], 1e-3)


def test_text_and_binary_forms_read_alike_and_damage_is_refused(kaldi):
    make_network(kaldi)
    kaldi(f"nnet3-copy --binary=false {NNET}/final.raw - | sed 's/$/\\r/' > windows.raw")
    binary, text = read_nnet3(Path(NNET, "final.raw")), read_nnet3(Path("windows.raw"))
    assert binary.nodes == text.nodes
    assert len(binary.components) == 25
    for name, (kind, fields) in binary.components.items():
        assert (kind, fields.keys()) == (text.components[name].kind, text.components[name].fields.keys())
        for tag in (tag for tag, value in fields.items() if value is not None):
            np.testing.assert_allclose(float_array(fields[tag]), float_array(text.components[name].fields[tag]), 1e-5)
    assert "xvector-kaldi on 30-dimensional mfcc at 16000 Hz" in run_tool("import-model", "auto", "text.raw", "m").out
    for whole in (Path(NNET, "final.raw").read_bytes(), Path("text.raw").read_bytes()):
        for length in range(20, len(whole) - 3, len(whole) // 40):
            Path("cut.raw").write_bytes(whole[:length])
            with pytest.raises(SubtoolsError, match="is damaged"):
                read_nnet3(Path("cut.raw"))


def float_array(value):
    return np.asarray(value, float)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"trained": False}, "tdnn1.batchnorm has no statistics"),
        ({"third": (-1, 0, 1)}, "tdnn3.affine is AffineComponent at [-1, 0, 1]"),
        ({"output": "tdnn5.relu"}, "tdnn5.relu, is not one or two layers after a pooling"),
        ({"output": "tdnn9.affine"}, "'tdnn9.affine' is missing"),
    ],
)
def test_other_networks_are_refused(kaldi, form, message):
    make_network(kaldi, **form)
    assert message in refusal("import-model", "kaldi", "recipe", "model")
    assert not Path("model").exists()


@pytest.mark.parametrize("recipe", ["voxceleb", slow("sre16")])
def test_scores_from_audio_are_those_of_kaldis_pipeline(kaldi, speech, recipe):
    make_network(kaldi)
    options = MFCC
    if recipe == "sre16":  # its archive has conf/
        options = MFCC.replace("7600", "3700")
        write_lines("recipe/conf/mfcc.conf", options.split())
    kaldi(f"compute-mfcc-feats --dither=0 {options} scp:{speech}/wav.scp ark:mfcc.ark")
    kaldi(f"compute-vad {VAD} ark:mfcc.ark ark:vad.ark")
    kaldi(
        "apply-cmvn-sliding --center=true --cmn-window=300 ark:mfcc.ark ark:- | "
        "select-voiced-frames ark:- ark:vad.ark ark:in.ark"
    )
    real = np.array(list(xvectors(kaldi, "ark:in.ark").values()))

    rng, speakers = np.random.default_rng(0), range(20)
    centres = real.mean(0) + rng.normal(0, real.std(0), (20, 12))
    save_arrays("train", {f"s{s:02}-{n}": rng.normal(centres[s], real.std(0)) for s in speakers for n in range(5)})
    write_lines("utt2spk", [f"s{s:02}-{n} s{s:02}" for s in speakers for n in range(5)])
    write_lines("spk2utt", [" ".join([f"s{s:02}", *(f"s{s:02}-{n}" for n in range(5))]) for s in speakers])
    folder = f"{NNET}/xvectors_train" if recipe == "voxceleb" else "recipe/exp/xvectors_sre_combined"
    mean, plda = f"{folder}/mean.vec", f"{folder}/plda"

    def prepared(scp):
        return (
            f"'ark:ivector-subtract-global-mean {mean} scp:{scp} ark:- | transform-vec {folder}/transform.mat "
            "ark:- ark:- | ivector-normalize-length ark:- ark:- |'"
        )

    kaldi(f"mkdir {folder} && ivector-mean scp:train.scp {mean}")
    kaldi(
        f"ivector-compute-lda --dim=6 'ark:ivector-subtract-global-mean scp:train.scp ark:- |' "
        f"ark:utt2spk {folder}/transform.mat"
    )
    kaldi(f"ivector-compute-plda ark:spk2utt {prepared('train.scp')} {plda}")
    if recipe == "sre16":
        major = "recipe/exp/xvectors_sre16_major"
        mean, plda = f"{major}/mean.vec", f"{major}/plda_adapt"
        kaldi(f"mkdir {major} && ivector-mean scp:k.scp {mean}")
        kaldi(f"ivector-adapt-plda {folder}/plda {prepared('k.scp')} {plda}")
    keys = list(table("k.scp"))
    write_lines("trials", [f"{a} {b}" for a in keys for b in keys if a < b])
    kaldi(f"ivector-plda-scoring --normalize-length=true {plda} {prepared('k.scp')} {prepared('k.scp')} trials theirs")

    told = run_tool("import-model", "auto", shutil.make_archive("0007", "gztar", ".", "recipe"), "model").out
    assert "its back end is submean, lda, sqrtnorm, plda" in told
    run_tool("extract", "--nj", 1, "--detect-speech=false", "model", speech, "out")
    run_tool("score", "--backend", "model/backend", "trials", "out/xvector.scp", "out/xvector.scp", "ours")
    assert_scores("ours", "theirs", 0.01)
    first, second, score = Path("theirs").read_text().split()[:3]
    pair = speech / f"{first}.wav", speech / f"{second}.wav"
    verified = run_tool("verify", "--json", "--detect-speech=false", "model", *pair).out
    assert json.loads(verified)["score"] == pytest.approx(float(score), abs=0.01)
    write_lines(mean, ["[ 1 2 3 ]"])
    assert "do not fit embeddings of 12 dimensions" in refusal("import-model", "auto", "recipe", "other")


@pytest.mark.slow
def test_a_model_with_its_back_end_is_imported_and_used_without_kaldiio(kaldi, speech):
    make_network(kaldi)
    write_lines(f"{NNET}/mean.vec", [f"[ {'0 ' * 12}]"])
    write_lines(f"{NNET}/transform.mat", ["[", "1 0 " * 6, "0 1 " * 6 + "]"])
    write_lines(f"{NNET}/plda", ["<Plda>  [ 0 0 ]", "[", "1 0", "0 1 ]", "[ 2 1 ]", "</Plda> "])
    script = "import sys; sys.modules['kaldiio'] = None; from subtools.cli.main import main\n"
    script += "sys.exit(main(['import-model', 'auto', 'recipe', 'model']) or main(['verify', 'model', *sys.argv[1:]]))"
    done = subprocess.run([sys.executable, "-c", script, *sorted(speech.glob("*.wav"))[:2]], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"plda" in done.stdout, done.stderr
    assert b"score" in done.stdout, done.stderr
