import os

# Before numpy and torch are imported: several test processes share the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["SUBTOOLS_PRECISION"] = "fp32"  # exact on every processor, with no timing of engines

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from subtools.jobs import local
from tests.support import missing, run_tool, write_lines
from tests.warm_jobs import CONTEXT, PRELOADED, WarmFork

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--pretend-gpu", action="store_true", help="run tests/test_cuda.py on tests/pretend_gpu.py")


def pytest_configure(config):
    if config.option.pretend_gpu:
        import tests.pretend_gpu  # noqa: F401

        CONTEXT.set_forkserver_preload([*PRELOADED, "tests.pretend_gpu"])  # for the jobs
    # Only `-m cuda` sees a GPU. The other tests expect the CPU's exact results, and any number of ranks.
    if not config.option.markexpr.startswith("cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not item.config.option.pretend_gpu:
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU, and -m cuda")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patch:
        on_real_gpu = item.get_closest_marker("cuda") and not item.config.option.pretend_gpu
        if item.path.parent.name not in ("jobs", "cluster") and not on_real_gpu:
            patch.setattr(local, "can_fork", lambda: True)
            patch.setattr(local, "Fork", WarmFork)
        return (yield)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SUBTOOLS_ALLOW_PIPES", "")  # the default, and back to it after a tool's --allow-pipes
    monkeypatch.setenv("SUBTOOLS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SUBTOOLS_OFFLINE", "true")  # so that no test can reach a hub
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state-home"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def any_command(isolated, monkeypatch):
    """Lets tables run any command, for the tests that steer a job with one."""
    monkeypatch.setenv("SUBTOOLS_ALLOW_PIPES", "true")


@pytest.fixture(scope="session")
def shared():
    root = Path(os.environ.get("SUBTOOLS_TEST_DATA", "/nonexistent")).resolve()
    if not (root / "data" / "librispeech").is_dir():
        missing("SUBTOOLS_TEST_DATA does not name the folder of real recordings")
    return root


@pytest.fixture(scope="session")
def kaldi():
    """Runs a shell line with Kaldi's programs on PATH, and gives its output."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("SUBTOOLS_KALDI", ""), os.environ["PATH"]])
    if not shutil.which("compute-fbank-feats", path=path):
        missing("Kaldi is neither in SUBTOOLS_KALDI nor on PATH")

    def run(line):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line], capture_output=True, env=os.environ | {"PATH": path}
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    return run


@pytest.fixture(scope="session")
def speech(shared, tmp_path_factory):
    """A data directory of real speech as 16-bit WAV, which Kaldi reads too."""
    import soundfile

    folder = tmp_path_factory.mktemp("speech")
    files = sorted((shared / "data" / "librispeech" / "test").rglob("*.flac"))[::60]
    for file in files:
        soundfile.write(folder / f"{file.stem}.wav", *soundfile.read(file, dtype="int16"))
    write_lines(folder / "wav.scp", [f"{file.stem} {folder / file.stem}.wav" for file in files])
    write_lines(folder / "utt2spk", [f"{file.stem} {file.stem.split('-')[0]}" for file in files])
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small generated corpus with features, both kinds of egs, and their experiment. Tests do not change it."""
    root = tmp_path_factory.mktemp("tiny")
    config = Path(__file__).with_name("tiny.yaml")
    run_tool("generate-corpus", "--config", config, root)
    for part in ("train", "dev", "test"):
        run_tool("make-features", "--config", config, "--nj", 1, root / part)
    run_tool("normalize-features", "--config", config, "--nj", 1, root / "train", root / "nosil")
    run_tool("make-egs", "--config", config, root / "nosil", root / "egs")
    run_tool("make-egs", "--config", config, "--type", "wav", root / "train", root / "wav_egs")
    shutil.copy(config, root)
    return root


@pytest.fixture(scope="session")
def model(tiny):
    run_tool("train", "--config", tiny / "tiny.yaml", "--set", "model.fc1=true", tiny / "egs", tiny / "model")
    return tiny / "model"


@pytest.fixture(scope="session")
def campplus(tmp_path_factory):
    """The directory of the real CAM++, with its shipped calibration."""
    weights = Path(os.environ.get("SUBTOOLS_TEST_WEIGHTS", ""), "campplus_cn_en_common.pt")
    if not weights.is_file():
        missing("SUBTOOLS_TEST_WEIGHTS does not name a folder with the trained CAM++")
    folder = tmp_path_factory.mktemp("campplus")
    with pytest.MonkeyPatch.context() as patch:  # the import also fills the cache, which must not be the user's
        patch.setenv("SUBTOOLS_CACHE", str(folder / "cache"))
        run_tool("import-model", "auto", weights, folder / "model")
    return folder / "model"
