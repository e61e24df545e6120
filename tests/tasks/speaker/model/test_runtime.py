"""What runs a model on the CPU, and the cache of its graphs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import subtools
from subtools.inference import engines
from subtools.inference.torch_runner import TorchEmbedder
from subtools.nnet import graphs
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.network import load_network
from subtools.tasks.speaker.model.runtime import open_embedder
from tests.support import needs, refusal, run_tool, table

FEATURES = [
    np.random.default_rng(at).standard_normal((length, 24), np.float32) for at, length in enumerate((9, 70, 70))
]
WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = None; from subtools.cli.main import main; sys.exit(main(sys.argv[1:]))"
)


@pytest.fixture
def measuring(monkeypatch):
    """The default precision, with the engines timed even for a tiny network."""
    needs("openvino")
    monkeypatch.delenv("SUBTOOLS_PRECISION", raising=False)
    monkeypatch.setattr(engines, "_TOO_QUICK", 0)


def opened(model, **options):
    return open_embedder(ModelDescription(Path(model)), "final", "near", False, None, trusted=False, **options)


def assert_right(model, embedder):
    description = ModelDescription(Path(model))
    wanted = TorchEmbedder(load_network(description, description.params()), "near")(FEATURES)
    np.testing.assert_allclose(embedder(FEATURES), wanted, atol=1e-4 * np.abs(wanted).max())


def test_after_its_first_use_a_model_answers_without_torch(model, tiny):
    a, b = list(table(tiny / "test/wav.scp").values())[:2]
    run_tool("enroll", "--detect-speech", "false", model, "store", "Ann", a)
    for call in (["verify", model, a, b], ["identify", model, "store", b], ["diarize", model, a, "out.rttm"]):
        done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *call], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_processes_that_start_at_once_agree_and_leave_one_graph(model, tiny):
    call = [sys.executable, "-m", "subtools", "verify", model, *list(table(tiny / "test/wav.scp").values())[:2]]
    processes = [subprocess.Popen(call, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    (answer,) = {process.communicate()[0] for process in processes}
    assert "score" in answer
    assert len(list(Path("cache/graphs").glob("*/tiled.*.onnx"))) == 1


def test_a_cache_that_cannot_be_written_is_done_without(model, measuring):
    Path("cache").write_text("a file, where even root cannot make a folder")
    assert_right(model, opened(model))


@pytest.mark.parametrize("kept", [0, 1000])
def test_a_damaged_graph_is_written_again(model, kept):
    opened(model)
    (file,) = Path("cache/graphs").glob("*/tiled.*.onnx")
    whole = file.read_bytes()
    for graph in file.parent.glob("*.onnx"):  # also the one that is optimised for this machine
        graph.write_bytes(whole[:kept])
    assert_right(model, opened(model))
    assert file.read_bytes() == whole


def test_new_weights_get_a_new_graph(model):
    opened(shutil.copytree(model, "own"))
    weights = torch.load("own/final.params")
    weights["fc2.affine.weight"] *= -1
    Path("own/final.params").unlink()
    torch.save(weights, "own/final.params")
    assert_right("own", opened("own"))


def test_a_graph_that_differs_from_its_network_is_not_used(model, monkeypatch):
    write = graphs.write_graph
    monkeypatch.setattr(graphs, "write_graph", lambda network, bins, _, **kind: write(network, bins, "far", **kind))
    assert_right(model, opened(model))


def test_features_that_are_not_finite_give_no_embedding(model):
    assert np.isnan(opened(model)([np.full((30, 24), np.nan, np.float32)])).all()


def test_the_engines_are_timed_once_for_a_kind_of_machine_and_never_for_fp32(model, measuring, monkeypatch):
    def choices():
        return list(Path("cache/graphs").glob("*/engines.*.json"))

    opened(model, precision="fp32")
    assert not choices()
    opened(model)
    (choice,) = choices()
    choice.write_text(json.dumps({"short": "openvino", "long": "onnxruntime"}))
    assert isinstance(opened(model), engines.ByLength)
    assert_right(model, opened(model))
    monkeypatch.setenv("DNNL_MAX_CPU_ISA", "ALL")
    opened(model)
    assert len(choices()) == 2


def test_an_unknown_precision_is_refused(model, tiny, monkeypatch):
    with pytest.raises(subtools.SubtoolsError, match="auto or fp32, not 'int8'"):
        subtools.load_model(model, precision="int8")
    monkeypatch.setenv("SUBTOOLS_PRECISION", "half")
    assert "SUBTOOLS_PRECISION" in refusal("extract", model, tiny / "test", "out")
