import errno
import fcntl
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from subtools.files.atomic import write_text
from subtools.files.locks import locked


def is_free():
    with open("d/.lock") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.mark.parametrize("fault", [None, errno.ENOSYS, errno.ENOLCK])
def test_threads_take_turns_under_any_name_and_on_a_file_system_without_locks(fault, monkeypatch):
    def refuse(*_):
        raise OSError(fault, os.strerror(fault))

    def add(name):
        with locked(Path(name)):
            count = int(Path("d/count").read_text())
            time.sleep(0.005)
            write_text(Path("d/count"), str(count + 1))

    if fault:
        monkeypatch.setattr(fcntl, "flock", refuse)
    write_text(Path("d/count"), "0")
    Path("link").symlink_to("d")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, ["d", "link"] * 8))
    assert Path("d/count").read_text() == "16"
    assert Path("d/.lock").exists()


def test_a_lock_holds_until_its_outermost_block_ends():
    with locked(Path("d")):
        with locked(Path("d")):
            pass
        assert not is_free()
    assert is_free()


def test_a_forked_child_waits_its_turn():
    def write():
        with locked(Path("d")):
            Path("d/child").touch()

    with locked(Path("d")):
        child = multiprocessing.get_context("fork").Process(target=write, daemon=True)
        child.start()
        child.join(0.3)
        assert not Path("d/child").exists()
    child.join(60)
    assert Path("d/child").exists()


HOLDER = """
import os, pathlib, time
from subtools.files.locks import locked
with locked(pathlib.Path("d")):
    if not os.fork():
        print(os.getpid(), flush=True)
    time.sleep(120)
"""


def test_a_worker_that_outlives_its_killed_parent_does_not_keep_the_lock():
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        was_free = is_free()
        parent.kill()
    free = is_free()
    os.kill(worker, signal.SIGKILL)
    assert not was_free
    assert free
