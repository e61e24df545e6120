"""From samples to embeddings through the API, against the plain model in ONNX Runtime and OpenVINO."""

import json
import os
import sys
import time
from itertools import count
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import soundfile

import subtools
from subtools.features.frontend import Frontend
from tests.bench.measuring import functions, in_child, measure, show, without_mallopt

RATE = 16000
UTTERANCES, FEWER, WINDOWS = (2.1, 5, 10, 19.8), (2.1, 7), (1.5,) * 20  # seconds
OLDER_PROCESSOR = {"OPENBLAS_CORETYPE": "Haswell", "ONEDNN_MAX_CPU_ISA": "AVX2"}


def real_campplus(folder):
    """Its directory. The import also puts it in the folder's cache, under its name."""
    if not (folder / "CAM++").exists():
        weights = Path(os.environ["SUBTOOLS_TEST_WEIGHTS"], "campplus_cn_en_common.pt").absolute()
        measure(f"SUBTOOLS_CACHE=cache subtools import-model auto {weights} CAM++", folder)
    return folder / "CAM++"


def over_speech(embed, data, lengths):
    """The work of one turn. Its lengths are new, as in service, where a runtime cannot keep a plan for each."""
    files, turns = sorted((data / "librispeech/test").rglob("*.flac"))[:8], count()
    speech = np.concatenate([soundfile.read(file, dtype="float32")[0] for file in files])

    def work():
        extra = 0.03 * next(turns)
        return embed([speech[1600 * at :][: round((seconds + extra) * RATE)] for at, seconds in enumerate(lengths)])

    return work


def ours(model, data, lengths):
    loaded = subtools.load_model(model, device="cpu", detect_speech=False)  # the rivals detect none either
    return over_speech(lambda clips: loaded.embed(clips, RATE), data, lengths)


def in_onnx_runtime(graph):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options)
    return lambda x: session.run(None, {"features": x})[0]


def in_openvino(graph):
    """In the precision that it chooses, which is bfloat16 where the processor has that."""
    sys.modules["openvino_telemetry"] = None
    import openvino

    model = openvino.Core().compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": 1})
    return lambda x: model(x)[0]


RUNTIMES = {"ONNX Runtime": in_onnx_runtime, "OpenVINO": in_openvino}


def rival(runtime, model, data, lengths):
    """It gets its features from our front end."""
    run, frontend = RUNTIMES[runtime](f"{model}.onnx"), Frontend.load(model / "config")

    def embed(clip):
        return run(np.ascontiguousarray(frontend.normalize(frontend.extract([clip * 32768]).features).T[None]))

    return over_speech(lambda clips: np.concatenate([embed(clip) for clip in clips]), data, lengths)


def write_model(name, folder):
    from tests.bench.rivals import write_model_and_plain_graph

    write_model_and_plain_graph(name, folder / name, real_campplus(folder))


def least_cosine(a, b):
    return min(np.vecdot(a, b) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)))


def compare(work, model, lengths, options):
    in_child(subtools.load_model, model)  # the first use, so that its memory does not count
    given = model, options.data, lengths
    sides = [(ours, *given), *((rival, runtime, *given) for runtime in RUNTIMES)]
    fast, *others = functions([(without_mallopt, *side) for side in sides], options.rounds)
    assert least_cosine(fast.result, others[0].result) > 0.999
    # OpenVINO gives the plain CAM++ no embedding for less than 2 s, and is quick about it.
    right = [pair for pair in zip(RUNTIMES, others, strict=True) if least_cosine(pair[1].result, fast.result) > 0.5]
    name, theirs = min(right, key=lambda pair: median(pair[1].seconds))
    show(work, name, fast, theirs)
    return sum(lengths) / median(fast.seconds)


def run(folder, options):
    notes = []
    for name in options.networks:
        in_child(write_model, name, folder)
        started = time.time()
        with patch.dict(os.environ, SUBTOOLS_CACHE=str(folder / "cache"), SUBTOOLS_PRECISION="auto"):
            rate = compare(f"{name} extraction, 2 to 20 s", folder / name, UTTERANCES, options)
            (choice,) = (path for path in folder.glob("cache/graphs/*/engines.*") if path.stat().st_mtime > started)
            if name == "CAM++":
                compare("the same, 20 windows of 1.5 s", folder / name, WINDOWS, options)
            with patch.dict(os.environ, OLDER_PROCESSOR):
                compare("the same, 2 and 7 s, with OpenBLAS and oneDNN held to AVX2", folder / name, FEWER, options)
        notes.append(f"{name} extracts {rate:.0f} times real time on one core, by {json.loads(choice.read_text())}.")
    return notes
