"""Programs that use several threads, which the other tests turn off."""

import os
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

from subtools.system.threads import cores_are_shared
from tests.support import ROOT, log_rows, noise, run_tool, write_audio

pytestmark = pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs Linux and two cores")


def run(program, *arguments):
    """Runs a program with the libraries' own numbers of threads, and gives the words that it prints."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True) as child:
        try:
            printed, _ = child.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            raise
    assert child.returncode == 0
    return printed.split()


POOL = """
import gc, multiprocessing, sys
import numpy, subtools

folder, files = sys.argv[1], [sys.argv[2] + "/a.flac", sys.argv[2] + "/b.flac", "c.m4a"]
model = subtools.load_model(folder, detect_speech=False)

def work(name):
    gc.collect()
    store = subtools.SpeakerStore(name, model)
    store.enroll(name, files[0])
    store.identify(files[1])
    assert model.diarize(files[0], num_speakers=1, segmentation="windows").speakers
    if "torch" in sys.modules:
        sys.modules["torch"].ones(10**6).sum()  # surely large enough for its threads
    return [*model.embed(files * 3).ravel(), model.compare(*files[:2]).score]

expected = work("parent")
model.embed(files)  # leaves garbage of FFmpeg's
with multiprocessing.get_context("fork").Pool(2) as pool:
    found = pool.map(work, ["a", "b"])
    pool.close()
    pool.join()
numpy.testing.assert_allclose([*found, work("later")], [expected] * 3, atol=1e-4)
print(*subtools.SpeakerStore("b", model).speakers())
"""


@pytest.mark.parametrize("model", ["model", "exported"])
def test_a_forked_pool_uses_the_model_that_its_parent_has_used(model):
    write_audio("c.m4a", noise(1))
    fixtures = ROOT / "tests/fixtures/format1"
    assert run(POOL, fixtures / model, fixtures) == ["b"]


WAITING = """
import resource, time, numpy, threadpoolctl, torch
from subtools.system import threads

def sleeps():
    '''How often threads went to sleep, in 200 short pauses of torch's work.'''
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range(200):
        torch.ones(10**5)
        sum(range(10**4))
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before

def blas_threads():
    return max(found["num_threads"] for found in threadpoolctl.threadpool_info() if found["user_api"] == "blas")

torch.set_num_threads(2)
threads.cores_are_shared = lambda _: True
usual = blas_threads()
with threads.polite_openmp(), threads.one_blas_thread():
    print(sleeps(), blas_threads())
print(blas_threads() == usual)
"""


def test_idle_threads_sleep_on_shared_cores_though_torch_and_numpy_were_imported_first():
    sleeps, blas_threads, restored = run(WAITING)
    assert int(sleeps) > 100
    assert blas_threads == "1"
    assert restored == "True"


def test_each_step_of_a_cpu_training_asks_whether_the_cores_are_shared(tiny, monkeypatch):
    monkeypatch.setattr("subtools.system.threads.gnu_openmp", lambda: [Mock(num_threads=2)])
    monkeypatch.setattr("subtools.system.threads.cores_are_shared", asked := Mock(return_value=False))
    run_tool("train", "--config", tiny / "tiny.yaml", "--set=train.epochs=1", tiny / "egs", "model")
    assert asked.call_count >= len(log_rows("model")) > 1


def test_another_busy_process_is_noticed():
    with subprocess.Popen(["bash", "-c", "echo; while :; do :; done"], stdout=subprocess.PIPE) as busy:
        busy.stdout.readline()
        shared = cores_are_shared()
        busy.kill()
    assert shared
