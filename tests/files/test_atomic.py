import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from subtools.files.atomic import write_text
from subtools.files.locks import locked

IS_FREE = "import fcntl; fcntl.lockf(open('d/.lock', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


def is_free():
    return subprocess.run([sys.executable, "-S", "-c", IS_FREE], capture_output=True).returncode == 0


def test_a_lock_excludes_threads_under_any_name_of_the_directory():
    write_text(Path("d/count"), "0")
    Path("link").symlink_to("d")

    def add(name):
        with locked(Path(name)):
            count = int(Path("d/count").read_text())
            time.sleep(0.005)
            write_text(Path("d/count"), str(count + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, ["d", "link"] * 8))
    assert Path("d/count").read_text() == "16"


def test_a_lock_excludes_processes_until_its_outermost_block_ends():
    with locked(Path("d")):
        with locked(Path("d")):
            pass
        assert not is_free()
    assert is_free()
