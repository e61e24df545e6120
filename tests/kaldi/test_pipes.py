import gzip
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from subtools.kaldi.rows import RowReader
from subtools.kaldi.writer import encode
from tests.support import audio_dir, refusal, run_tool, save_arrays, table, wait_until, write_audio, write_lines

pytestmark = pytest.mark.usefixtures("any_command")


def has_ended(pid_file):
    state = subprocess.run(["ps", "-o", "stat=", "-p", Path(pid_file).read_text().strip()], capture_output=True)
    return state.stdout.strip()[:1] in (b"", b"Z")


@pytest.mark.parametrize(
    "command", ["sleep 600 & echo $! > pid; wait", "cat one.mat; exec >&-; sleep 600 & echo $! > pid; wait"]
)
def test_a_silent_command_is_given_up_with_all_that_it_started(command, monkeypatch):
    monkeypatch.setenv("SUBTOOLS_PIPE_TIMEOUT", "1")
    Path("one.mat").write_bytes(encode(np.eye(2)))
    write_lines("p.scp", [f"a {command} |"])
    said = refusal("show-archive", "p.scp")
    assert "a: " in said
    assert "was silent for 1 s" in said
    assert "SUBTOOLS_PIPE_TIMEOUT" in said
    wait_until(lambda: has_ended("pid"))


def test_a_slow_command_is_named_and_waited_for(monkeypatch):
    monkeypatch.setattr("subtools.kaldi.pipes.WARN_AFTER", 0.01)
    Path("one.mat").write_bytes(encode(np.eye(2)))
    write_lines("p.scp", ["slow sleep 0.5; cat one.mat |"])
    result = run_tool("show-archive", "p.scp")
    assert result.out.startswith("slow 2x2")
    assert "p.scp:1: `sleep 0.5; cat one.mat |` has been silent" in result.err


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, opening a named pipe waits for its writer")
def test_a_named_pipe_is_read_and_given_up_without_a_writer(monkeypatch):
    os.mkfifo("fifo")
    write_lines("p.scp", ["a fifo"])
    threading.Thread(target=Path("fifo").write_bytes, args=[encode(np.eye(2))], daemon=True).start()
    assert run_tool("show-archive", "p.scp").out.startswith("a 2x2")
    monkeypatch.setenv("SUBTOOLS_PIPE_TIMEOUT", "0.1")
    assert "`fifo` was silent" in refusal("show-archive", "p.scp")


def test_a_killed_tool_leaves_no_command_behind():
    write_lines("p.scp", ["a sleep 600 & echo $! > new; mv new pid; wait |"])
    with subprocess.Popen(["subtools", "show-archive", "p.scp"]) as tool:
        wait_until(Path("pid").exists, tool)
        tool.send_signal(signal.SIGKILL)
    wait_until(lambda: has_ended("pid"))


@pytest.mark.slow
def test_a_jobs_silent_pipe_is_named_on_the_terminal_and_in_its_log():
    held = f"until [ -e go ]; do sleep 0.1; done; cat {write_audio('a.wav')} |"
    audio_dir("d", {"held": held, "plain": "a.wav"})
    with subprocess.Popen(["subtools", "compute-durations", "--nj=1", "d"], stderr=subprocess.PIPE, text=True) as tool:
        said = tool.stderr.readline()
        Path("go").touch()
        tool.stderr.read()
    assert "job 1: held: `until" in said
    assert "held: `until" in Path("d/log/compute-durations.1.log").read_text()
    assert list(table("d/utt2dur")) == ["held", "plain"]


def test_gzipped_archives_are_read_and_single_numbers_are_named():
    save_arrays("v", {"a": [1, 2], "b": [3, 4]})
    Path("v.ark.gz").write_bytes(packed := gzip.compress(Path("v.ark").read_bytes()))
    assert run_tool("show-archive", "v.ark.gz").out == run_tool("show-archive", "v.ark").out
    Path("cut.ark.gz").write_bytes(packed[:-12])
    assert "ended before" in refusal("show-archive", "cut.ark.gz")
    assert "gunzip" in refusal("show-archive", write_lines("gz.scp", ["a v.ark.gz:2"]))
    Path("lengths.ark").write_bytes(b"u1 \0B\4\144\0\0\0u2 \0B\4\144\0\0\0")
    assert "single number, as feat-to-len writes" in refusal("show-archive", "lengths.ark")


def test_readers_leave_half_of_the_limit_on_open_files(monkeypatch):
    monkeypatch.setattr("resource.getrlimit", lambda _: (24, 24))
    readers, before = [RowReader() for _ in range(3)], len(os.listdir("/dev/fd"))
    for number in range(30):
        location = table(save_arrays(f"m{number}", {"u": np.full((3, 2), number)}))["u"]
        assert all((reader.read(location, range(2)) == number).all() for reader in readers)
    assert len(os.listdir("/dev/fd")) - before <= 12
