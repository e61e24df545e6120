"""A program that holds a lock for a recipe's shell, until that ends in any way or the lock's file is emptied.

usage: lock_keeper.py PID SIZE < LOCKED_FILE
It imports nothing of subtools, so that it starts at once and stays small.
"""

import os
import sys
import time
from contextlib import suppress


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        return b"\nState:\tZ" not in status.read()  # a zombie has ended
    return True


if __name__ == "__main__":
    recipe, size = map(int, sys.argv[1:])
    while _is_running(recipe) and os.fstat(0).st_size >= size:
        time.sleep(0.1)
