import os
import signal
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subtools.errors import SubtoolsError
from subtools.jobs.job_array import ArrayTask, inert, kaldi_tasks
from subtools.jobs.queues.queueconf import QueueConf
from subtools.jobs.queues.queued import Queue
from subtools.jobs.queues.schedulers import Slurm
from tests.support import arrays, audio_dir, lines, refusal, run_tool, wait_until, write_audio, write_lines


def test_an_array_with_kaldis_conventions():
    command = ["echo", "task  JOB", "--flag", "|", "tr", "a-z", "A-Z"]
    run_tool("submit", "local", "--mem", "4G", "JOB=2:3", "log/a.JOB.log", *command)
    log = lines("log/a.3.log")
    assert log[0] == '# echo "task  3" --flag | tr a-z A-Z'
    assert log[3] == "TASK  3 --FLAG"
    assert log[4].startswith("# Ended (code 0)")
    assert sorted(os.listdir("log")) == ["a.2.log", "a.3.log"]


def test_a_failure_names_its_log_and_shows_its_end():
    error = refusal("submit", "local", "JOB=1:3", "JOB.log", "echo", "trouble", "JOB;", "test", "JOB", "!=", "2")
    assert "1 of 3 jobs failed" in error
    assert "2.log" in error
    assert "trouble 2" in error
    assert "must contain JOB" in refusal("submit", "local", "JOB=1:3", "one.log", "true")


@settings(max_examples=40)
@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])) | st.just("JOB $(x) `y` \"'"))
def test_text_stays_text_through_a_kaldi_runner(text):
    (task,) = kaldi_tasks(["JOB=1:1", "log", "printf", "%s", inert(text)])
    assert subprocess.check_output(["bash", "-c", task.command]).decode() == text


def test_another_runner_as_cmd():
    data = audio_dir("data", {key: write_audio(f"{key}.wav").name for key in "abc"})
    run_tool("make-features", "--nj", 2, "--cmd", "env subtools submit local --max-jobs-run 1", data)
    assert list(arrays("data/feats.scp")) == ["a", "b", "c"]
    assert "check cmd.sh" in refusal("make-features", "--cmd", "no-such-runner.pl", data)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_tool_leaves_no_job_and_a_rerun_does_only_what_is_left(number, any_command):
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
    assert list(arrays("data/feats.scp")) == ["fast", "slow"]
    assert lines("runs") == ["ran"]


def test_a_rerun_does_the_unfinished_tasks_and_a_finished_array_runs_anew():
    call = ["submit", "local", "JOB=1:3", "--max-jobs-run=1", "JOB.log", "echo", "JOB", ">>ran;", "test", "-e", "okJOB"]
    Path("ok1").touch()
    assert "2 of 3 jobs failed" in refusal(*call)
    Path("ok2").touch(), Path("ok3").touch()
    run_tool(*call)
    run_tool(*call)
    assert "".join(lines("ran")) == "123" + "23" + "123"
    Path("ok3").unlink()
    refusal(*call)
    assert "had finished" not in refusal(*call, "-a", "other")
    assert "had finished" not in refusal(*call[:2], "--resume=false", *call[2:], "-a", "other")


def test_kaldis_queue_conf():
    text = ["command qsub -l arch=*64*  # a note", "option mem=* -l mem_free=$0,ram_free=$0", "option mem=0  # none"]
    conf = QueueConf(write_lines("q.conf", [*text, "default gpu=0", "option gpu=0 -q all.q", "option gpu=* -q 'g q'"]))
    assert (conf.command, conf.defaults) == (["qsub", "-l", "arch=*64*"], {"gpu": "0"})
    assert conf.words({"mem": "$(x) 2G", "gpu": "0"}) == ["-l", "mem_free=$(x) 2G,ram_free=$(x) 2G", "-q", "all.q"]
    assert conf.words({"mem": "0", "gpu": "2"}) == ["-q", "g q"]
    assert "did you mean --mem?" in refusal("submit", "sge", "--config", "q.conf", "--meme", "1G", "a.log", "true")
    assert "allows --nodes to be 1, not 2" in refusal("submit", "sge", "--nodes", 2, "a.log", "true")
    write_lines("conf/slurm.conf", ["command sbatch", "opton mem=* $0"])
    assert "slurm.conf:2: expected" in refusal("submit", "slurm", "a.log", "true")


class Forgetful(Slurm):
    """Its task has left the queue, and its status shows only at the third look, as on a slow file system."""

    def __init__(self, task):
        self.task, self.looks = task, 0

    def states(self, job):
        self.looks += 1
        if self.looks == 3:
            self.task.record.write_text(f"{self.task.mark} 0")
        return {}

    def cancel_command(self, name):
        return ["true"]


@pytest.mark.parametrize("lag", [0, 600])
def test_a_status_that_shows_late_counts_within_the_lag(lag):
    task = ArrayTask(Path("a.log"), "true")
    queue = Queue(Forgetful(task), ["sh", "-c", "echo 12"], 1, None, False, lag)
    with nullcontext() if lag else pytest.raises(SubtoolsError, match="without a status"):
        queue.run([task])
    assert task.status() == (0 if lag else None)
