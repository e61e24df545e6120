import os
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subtools.jobs.tasks import inert, kaldi_tasks
from tests.support import arrays, audio_dir, lines, refusal, run_tool, wait_until, write_audio


def test_an_array_with_kaldis_conventions():
    run_tool(
        "submit",
        "local",
        "--mem",
        "4G",
        "JOB=2:3",
        "log/a.JOB.log",
        "echo",
        "task  JOB",
        "--flag",
        "|",
        "tr",
        "a-z",
        "A-Z",
    )
    log = lines("log/a.3.log")
    assert log[0] == '# echo "task  3" --flag | tr a-z A-Z'
    assert log[3] == "TASK  3 --FLAG" and log[4].startswith("# Ended (code 0)")
    assert sorted(os.listdir("log")) == ["a.2.log", "a.3.log"]


def test_a_failure_names_its_log_and_shows_its_end():
    error = refusal("submit", "local", "JOB=1:3", "JOB.log", "echo", "trouble", "JOB;", "test", "JOB", "!=", "2")
    assert "1 of 3 jobs failed" in error and "2.log" in error and "trouble 2" in error
    assert "must contain JOB" in refusal("submit", "local", "JOB=1:3", "one.log", "true")


@settings(max_examples=40)
@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])) | st.just("JOB $(x) `y` \"'"))
def test_text_stays_text_through_a_kaldi_runner(text):
    (task,) = kaldi_tasks(["JOB=1:1", "log", "printf", "%s", inert(text)])
    assert subprocess.check_output(["bash", "-c", task.command]).decode() == text


def test_another_runner_as_cmd():
    data = audio_dir("data", {key: write_audio(f"{key}.wav").name for key in "abc"})
    run_tool("make-features", "--nj", 2, "--cmd", "subtools submit local --max-jobs-run 1", data)
    assert list(arrays("data/feats.scp")) == ["a", "b", "c"]
    assert "check cmd.sh" in refusal("make-features", "--cmd", "no-such-runner.pl", data)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_tool_leaves_no_job_and_a_rerun_does_only_what_is_left(number):
    write_audio("a.wav")
    slow = "echo $PPID > job; while [ ! -e go ] && kill -0 $PPID; do sleep 0.05; done; cat a.wav |"
    data = audio_dir("data", {"fast": "echo ran >> runs; cat a.wav |", "slow": slow})
    with subprocess.Popen(["subtools", "make-features", "--nj", "2", data]) as process:
        wait_until(lambda: list(data.glob(".*/1/report.json")) and Path("job").exists() and lines("job"), process)
        process.send_signal(number)
    state = ["ps", "-o", "stat=", "-p", lines("job")[0]]
    wait_until(lambda: subprocess.run(state, capture_output=True).stdout.strip()[:1] in (b"", b"Z"))
    assert not Path("data/feats.scp").exists()
    Path("go").touch()
    assert "1 of 2 jobs had finished" in run_tool("make-features", "--nj", 2, data).err
    assert list(arrays("data/feats.scp")) == ["fast", "slow"] and lines("runs") == ["ran"]
