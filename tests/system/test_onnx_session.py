"""Sessions of ONNX Runtime after a fork, and beside other processes."""

import subprocess
import sys

import numpy as np
import pytest

from subtools.errors import SubtoolsError
from subtools.system.onnx_session import OnnxSession

onnx = pytest.importorskip("onnx")

FORKING = """
import gc, os, pathlib, signal, sys
import numpy as np
from subtools.system.onnx_session import OnnxSession

session, ones = OnnxSession(pathlib.Path(sys.argv[1]), threads=4), np.ones((512, 512), np.float32)
session(ones)
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
signal.alarm(30)
print(session(ones)[0, 0])
del session
gc.collect()
"""


@pytest.fixture
def squaring(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> square (float[N, N] x) => (float[N, N] y) { y = MatMul(x, x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "square.onnx")
    return tmp_path / "square.onnx"


def test_a_forked_child_can_run_and_drop_a_threaded_session(squaring):
    done = subprocess.run([sys.executable, "-c", FORKING, squaring], capture_output=True, text=True, check=True)
    assert done.stdout == "512.0\n"


def test_waiting_threads_do_not_spin(squaring):
    options = OnnxSession(squaring, threads=2)._session.get_session_options()
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_a_session_outlives_its_file(squaring):
    session = OnnxSession(squaring, threads=2)
    squaring.write_bytes(b"other")
    assert session.with_threads(1)(np.full((2, 2), 3, np.float32)).tolist() == [[18, 18], [18, 18]]
    with pytest.raises(SubtoolsError, match=r"square\.onnx is damaged"):
        OnnxSession(squaring)
