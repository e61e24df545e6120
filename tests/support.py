"""What many tests need: running a tool, and making small files."""

import csv
import io
import os
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import av
import kaldiio
import numpy as np
import pytest
import soundfile

from subtools.cli.main import main
from subtools.system.installation import absent

ROOT = Path(__file__).resolve().parent.parent
# Each further task's folder in fixtures/format1, the tool that runs its model, and that tool's data.
FURTHER_FIXTURES = [
    ("asr", "decode-asr", "data/test"),
    ("audio_text", "embed-audio-text", "data/test"),
    ("active_speaker", "detect-speakers", "data/test"),
    ("vision_language", "predict-regions", "data"),
]


class Result(NamedTuple):
    out: str
    err: str


def run_tool(*arguments, fails=False):
    """Runs a tool in this process. An exception that would be a traceback fails the test."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", "surrogateescape", write_through=True), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as end:
            status = end.code
    assert bool(status) == fails, err.getvalue()
    return Result(out.buffer.getvalue().decode(errors="replace"), err.getvalue())


def missing(what):
    (pytest.fail if os.environ.get("SUBTOOLS_REQUIRE_ALL") else pytest.skip)(what)


def needs(*packages):
    if lacking := absent(packages):
        missing(f"{', '.join(lacking)} is not installed")


def log_rows(model):
    with open(Path(model, "log/train.csv")) as stream:
        return [{k: v for k, v in row.items() if k not in ("seconds", "data_wait")} for row in csv.DictReader(stream)]


def refusal(*arguments):
    return run_tool(*arguments, fails=True).err


def sets(*changes):
    return [f"--set={change}" for change in changes]


def write_lines(path, lines):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def lines(path):
    return Path(path).read_text().splitlines()


def table(path):
    return {key: value for key, _, value in (line.partition(" ") for line in lines(path))}


def make_dir(path, **tables):
    """A data directory; wav_scp stands for wav.scp."""
    for name, rows in tables.items():
        write_lines(Path(path, name.replace("_scp", ".scp").replace("_ctm", ".ctm")), rows)
    return Path(path)


def arrays(path):
    """An archive or scp, through the second reader."""
    return dict(kaldiio.load_scp_sequential(str(path)) if str(path).endswith(".scp") else kaldiio.load_ark(str(path)))


def save_arrays(stem, entries):
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    entries = {key: np.asarray(value, np.float32) for key, value in entries.items()}
    kaldiio.save_ark(str(Path(f"{stem}.ark").absolute()), entries, scp=f"{stem}.scp")
    return Path(f"{stem}.scp")


def tone(seconds=1.0, rate=16000, hertz=440):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def noise(seconds=1.0, rate=16000, seed=0):
    return np.random.default_rng(seed).integers(-8000, 8000, round(seconds * rate)).astype(np.int16)


def write_audio(path, samples=None, rate=16000, **options):
    """Through libsndfile, or FFmpeg for what that cannot write."""
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = noise(0.3) if samples is None else samples
    if path.suffix not in (".m4a", ".webm"):
        with open(path, "wb") as stream:
            soundfile.write(stream, samples, rate, **{"format": path.suffix[1:].upper()} | options)
        return path
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("aac" if path.suffix == ".m4a" else "libopus", rate=rate, layout="mono")
        scaled = samples / np.float32(32768) if samples.dtype == np.int16 else samples
        frame = av.AudioFrame.from_ndarray(scaled[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def audio_dir(path, locations, **tables):
    """A data directory in which each utterance is its own speaker."""
    rows = {"wav_scp": [f"{k} {v}" for k, v in locations.items()], "utt2spk": [f"{key} {key}" for key in locations]}
    return make_dir(path, **rows | tables)


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None
        time.sleep(0.005)


def scores(path):
    return {(a, b): float(value) for a, b, value in map(str.split, lines(path))}


def assert_scores(ours, theirs, tolerance):
    ours, theirs = (scores(side) if isinstance(side, str) else side for side in (ours, theirs))
    assert list(ours) == list(theirs)
    np.testing.assert_allclose(list(ours.values()), list(theirs.values()), atol=tolerance, rtol=0)
