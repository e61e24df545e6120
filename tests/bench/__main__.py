"""The benchmarks: `python -m tests.bench [GROUP...]`, on Linux, with Kaldi and the real recordings of the tests."""

import argparse
import compileall
import importlib
import os
import platform
import re
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import subtools

COMPARISONS = ("front_end", "chunks", "loading", "training", "extraction", "int8", "start", "scoring")
OTHERS = ("rates", "pipeline", "scale", "long_audio", "speech_detection", "diarization", "retrieval")
ON_GPU = ("pipeline", "training")  # on generated data
NETWORKS = ("ResNet34", "ECAPA-512", "CAM++", "ERes2NetV2", "ReDimNet2-B2")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(COMPARISONS + OTHERS)} (default: up to rates)")
    parser.add_argument(
        "--device", default="cpu", choices=["cpu", "cuda"], help="cuda runs the GPU's tests, training and pipeline"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes")
    parser.add_argument("--networks", nargs="+", default=NETWORKS, choices=NETWORKS, help="for extraction")
    parser.add_argument("--released", type=Path, help="a checkout of the release before, for start")
    options = parser.parse_args()
    options.data = Path(os.environ.get("SUBTOOLS_TEST_DATA", "")).resolve() / "data"
    if unknown := set(options.groups) - {*COMPARISONS, *OTHERS}:
        parser.error(f"there is no group {min(unknown)}")
    on_gpu = options.device == "cuda"
    if on_gpu and set(options.groups) - {*ON_GPU}:
        parser.error(f"only {' and '.join(ON_GPU)} run on a GPU")
    if not on_gpu and not (options.data / "librispeech").is_dir():
        parser.error("SUBTOOLS_TEST_DATA does not name the folder of real recordings")
    compileall.compile_dir(Path(subtools.__file__).parent, quiet=1)  # as an installation does
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{processor[1] if processor else platform.machine()}, {len(os.sched_getaffinity(0))} cores; "
        f"device {options.device}; Python {platform.python_version()}, "
        f"torch {version('torch')}, onnxruntime {version('onnxruntime')}, openvino {version('openvino')}\n"
    )
    groups, notes = options.groups or (ON_GPU if on_gpu else [*COMPARISONS, "rates"]), []
    if on_gpu and not options.groups:
        tests = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-n4", "-m", "cuda", "tests/test_cuda.py"]
        status = subprocess.call(tests, cwd=Path(__file__).parents[2])
        notes.append(f"The GPU's tests {'FAILED, as listed above' if status else 'passed'}.")
    if set(groups) & set(COMPARISONS):
        print("| Work | Baseline | Times as fast | Seconds, ours / its | Peak GB, ours / its |\n" + "|-" * 5 + "|")
    with tempfile.TemporaryDirectory() as name:
        for group in groups:
            notes += importlib.import_module(f"tests.bench.{group}").run(Path(name), options) or []
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
