"""The engines that can run a network's graph on a CPU, and the measurement that chooses among them."""

import math
import os
import platform
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.files import digest
from subtools.inference import openvino_runner
from subtools.inference.embedder import Embedder, Runner

# Each one's graph, and its precision in OpenVINO. Winograd's tiles save products, but cost passes over memory.
ENGINES = {
    "onnxruntime-tiled": ("tiled", None),
    "onnxruntime": ("direct", None),
    "openvino": ("direct", "f32"),
    "openvino-bfloat16": ("direct", "bf16"),
}
USUAL, BFLOAT16 = "onnxruntime-tiled", "openvino-bfloat16"
LONG = 300  # frames. In bfloat16, a shorter piece of real speech can fall under a cosine of 0.999 to float32.
_TIMED = {"short": 150, "long": 600}  # frames
_ROUNDS, _PATIENCE = range(4), 1.5  # two rounds at least, and more within these seconds
_TOO_QUICK = 0.01  # seconds for a long piece, at which reading the audio takes longer
_LEAST_GAIN = 1.03
# Of 1 - cosine on synthetic speech. With CAM++, the worst real recording has about twice the usual error.
_USUAL_ERROR, _WORST_ERROR = 4e-4, 1e-3


class ByLength(Embedder):
    """One engine for short pieces, and one for those of LONG frames or more."""

    def __init__(self, short: Embedder, long: Embedder) -> None:
        self._short, self._long, self.threads = short, long, short.threads

    def _run(self, pieces: Sequence[Array]) -> Array:
        return (self._long if len(pieces[0]) >= LONG else self._short)._run(pieces)

    @contextmanager
    def _one_thread_each(self) -> Iterator[Runner]:
        with self._short._one_thread_each() as short, self._long._one_thread_each() as long:
            yield lambda pieces: (long if len(pieces[0]) >= LONG else short)(pieces)


def machine() -> str:
    """A fingerprint of what the engines' speed depends on. Unlike machines may share a cache."""
    from importlib.metadata import version

    facts = [platform.machine(), version("onnxruntime"), openvino_runner.is_usable() and version("openvino")]
    with suppress(OSError):
        facts += re.findall(r"(?m)^(?:model name|flags|Features|CPU part).*", Path("/proc/cpuinfo").read_text())[:2]
    return digest([*facts, *map(os.environ.get, ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"))])


def fastest(open_engine: Callable[[str], Embedder], bins: int, speech: Callable[[], list[Array]]) -> dict[str, str]:
    """The names of the engines for "short" and "long" pieces. `speech` gives features to check the accuracy on."""
    engines = {USUAL: open_engine(USUAL)}
    if _seconds(engines, _TIMED["long"], bins, range(1))[USUAL] < _TOO_QUICK:
        return dict.fromkeys(_TIMED, USUAL)
    engines["onnxruntime"] = open_engine("onnxruntime")
    if openvino_runner.is_usable():
        noise = [np.random.default_rng(0).standard_normal((_TIMED["short"], bins), np.float32)]
        for name in (BFLOAT16, "openvino") if openvino_runner.has_bfloat16() else ("openvino",):
            with suppress(RuntimeError):  # it lacks an operator on this processor
                engine, features = open_engine(name), speech() if name == BFLOAT16 else noise
                if is_accurate(engine(features), engines[USUAL](features)):
                    engines[name] = engine
                    break  # each takes seconds to open
    choice = {}
    for kind, length in _TIMED.items():
        allowed = {name: engine for name, engine in engines.items() if name != BFLOAT16 or length >= LONG}
        seconds = _seconds(allowed, length, bins, _ROUNDS)
        seconds[USUAL] /= _LEAST_GAIN  # it is open already
        choice[kind] = min(seconds, key=seconds.__getitem__)
    return choice


def is_accurate(found: Array, exact: Array) -> bool:
    errors = 1 - np.vecdot(found, exact) / (np.linalg.norm(found, axis=1) * np.linalg.norm(exact, axis=1))
    return bool(np.median(errors) <= _USUAL_ERROR and errors.max() <= _WORST_ERROR)


def _seconds(engines: dict[str, Embedder], length: int, bins: int, rounds: range) -> dict[str, float]:
    """Each engine's best processor time, which other jobs disturb less than the clock's.

    It is the mean for a new length and for one seen before, as OpenVINO compiles its kernels for each length.
    """
    best, started = {name: [math.inf, math.inf] for name in engines}, time.process_time()
    for turn in rounds:
        features = [np.random.default_rng(turn).standard_normal((length + 8 * turn + 1, bins), np.float32)]
        for name, engine in engines.items():
            for repeat in range(2):
                before = time.process_time()
                engine(features)
                best[name][repeat] = min(best[name][repeat], (time.process_time() - before) / len(features[0]))
        if turn and time.process_time() > started + _PATIENCE:
            break
    return {name: length * sum(times) / 2 for name, times in best.items()}
