"""Other toolkits' bare ONNX files."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from onnx import TensorProto, helper, numpy_helper

import subtools
from tests.support import arrays, refusal, run_tool, write_audio
from tests.tasks.publishers import assert_close

MATRIX = np.random.default_rng(0).standard_normal((80, 6), np.float32)


def graph(source, target, frames="T", **metadata):
    """A network that gives each bin's mean square, times MATRIX."""
    nodes = [
        helper.make_node("Mul", [source, source], ["squares"]),
        helper.make_node("ReduceMean", ["squares"], ["means"], axes=[1], keepdims=0),
        helper.make_node("MatMul", ["means", "matrix"], [target]),
    ]
    inputs = [helper.make_tensor_value_info(source, TensorProto.FLOAT, ["B", frames, 80])]
    outputs = [helper.make_tensor_value_info(target, TensorProto.FLOAT, ["B", 6])]
    made = helper.make_graph(nodes, "net", inputs, outputs, [numpy_helper.from_array(MATRIX, "matrix")])
    model = helper.make_model(made, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, "net.onnx")
    return "net.onnx"


@pytest.mark.parametrize(
    ("toolkit", "names", "metadata", "trainer"),
    [
        ("auto", ("feats", "embs"), {}, "wespeaker"),
        ("auto", ("feature", "embedding"), {}, "3d-speaker"),
        ("onnx", ("x", "embedding"), {"framework": "3d-speaker", "sample_rate": "16000"}, "3d-speaker"),
        ("auto", ("feats", "embs"), {"framework": "wespeaker", "normalize_samples": "0"}, "wespeaker"),
        ("3d-speaker", ("input", "output"), {}, "3d-speaker"),
    ],
)
def test_a_graph_gets_its_trainers_front_end(speech, kaldi, toolkit, names, metadata, trainer):
    samples, rate = soundfile.read(min(speech.glob("*.wav")), dtype="int16")
    write_audio("a.wav", np.pad(samples, 4000), rate)  # silence, where the floors differ
    window, floor = {"wespeaker": ("hamming", -np.inf), "3d-speaker": ("povey", np.log(128))}[trainer]
    kaldi(f"echo a a.wav | compute-fbank-feats --dither=0 --num-mel-bins=80 --window-type={window} scp:- ark:k.ark")
    features = np.maximum(arrays("k.ark")["a"], floor)
    run_tool("import-model", toolkit, graph(*names, **metadata), "model")
    model = subtools.load_model("model", detect_speech=False)
    assert model.dim == 6
    assert_close(model.embed("a.wav"), features.var(0) @ MATRIX, 1e-4)
    assert json.loads(run_tool("info", "--json", "model").out)["imported"]["toolkit"] == trainer


def test_graphs_that_cannot_be_used_are_refused():
    def refused(source, toolkit="auto"):
        told = refusal("import-model", toolkit, source, "model")
        assert not Path("model").exists()
        return told

    assert "front end of nemo's graphs is not known" in refused(graph("audio_signal", "embs", framework="nemo"))
    assert "does not say which features it takes" in refused(graph("input", "output"))
    assert "that wespeaker trained it" in refused(graph("feats", "embs", framework="wespeaker"), "3d-speaker")
    assert "fails on 123 frames" in refused(graph("feats", "embs", frames=200))


def test_a_graph_is_imported_and_run_without_torch_or_kaldiio(speech):
    graph("feats", "embs")
    script = "import sys; sys.modules.update(torch=None, kaldiio=None); from subtools.cli.main import main\n"
    script += (
        "sys.exit(main(['import-model', 'auto', 'net.onnx', 'model']) or main(['verify', 'model', *sys.argv[1:]]))"
    )
    done = subprocess.run([sys.executable, "-c", script, *sorted(speech.glob("*.wav"))[:2]], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"score" in done.stdout, done.stderr
