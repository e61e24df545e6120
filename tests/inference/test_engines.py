"""The choice among engines, and OpenVINO as one of them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from subtools.inference import engines, openvino_runner
from subtools.inference.onnx_runner import OnnxEmbedder
from subtools.nnet.graphs import write_graph
from tests.nnet.test_graphs import NETWORKS
from tests.nnet.test_published import trained
from tests.support import needs

IN_A_CHILD = """
import os, pathlib, sys
import numpy as np
from subtools.inference.openvino_runner import OpenVinoEmbedder

embed = OpenVinoEmbedder(pathlib.Path("graph.onnx").read_bytes(), "f32", 2)
features = [np.random.default_rng(0).standard_normal((length, 24), np.float32) for length in range(20, 26)]
before = embed(features)
assert not any(name.startswith("openvino_telemetry") for name in sys.modules)
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
np.testing.assert_allclose(embed(features), before, atol=1e-3)
"""


def graph_of(name):
    return write_graph(trained(NETWORKS[name])[0].float().eval(), 24, "near", tiled=False)


@pytest.mark.parametrize(
    "name", ["campplus", "ecapa-speechbrain", "eres2netv2", "redimnet2", "resnet18", "xvector-kaldi"]
)
def test_openvino_gives_what_onnx_runtime_does(name):
    needs("openvino")
    graph, rng = graph_of(name), np.random.default_rng(0)
    features = [rng.standard_normal((length, 24), np.float32) for length in (1, 7, 50, 50, 203, 200, 401)]
    embed = openvino_runner.OpenVinoEmbedder(graph, "f32", 2)
    embed.unpadded_frames = 100
    wanted = OnnxEmbedder(Path("graph"), graph)(features)
    np.testing.assert_allclose(embed(features), wanted, atol=1e-3 * np.abs(wanted).max())


def test_openvino_sends_no_telemetry_and_a_forked_child_goes_on_without_it():
    needs("openvino")
    Path("graph.onnx").write_bytes(graph_of("xvector"))
    done = subprocess.run([sys.executable, "-c", IN_A_CHILD], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("costs", "turn", "short", "long"),
    [
        ((4, 3, 2, 1), 0.02, "onnxruntime", "openvino-bfloat16"),
        ((4, 3, 2, 1), 0.04, "openvino", "openvino"),  # a cosine of 0.9992 leaves no margin
        ((4, 3, 2, 1), np.nan, "openvino", "openvino"),
        ((2, 1, 3, 4), 0.0, "onnxruntime", "onnxruntime"),
        ((1.02, 1, 1, 1), 0.0, "onnxruntime-tiled", "onnxruntime-tiled"),
    ],
)
def test_the_fastest_engine_that_is_accurate_wins(costs, turn, short, long, monkeypatch):
    clock = [0.0]

    def open_engine(name):
        def embed(features):
            clock[0] += dict(zip(engines.ENGINES, costs, strict=True))[name] * len(features[0]) / 10**4
            angle = turn if name == engines.BFLOAT16 else 0
            return np.array([[np.cos(angle), np.sin(angle)]] * len(features))

        return embed

    monkeypatch.setattr(engines.time, "process_time", lambda: clock[0])
    monkeypatch.setattr(openvino_runner, "is_usable", lambda: True)
    monkeypatch.setattr(openvino_runner, "has_bfloat16", lambda: True)
    assert engines.fastest(open_engine, 2, lambda: [np.ones((300, 2))] * 3) == {"short": short, "long": long}
