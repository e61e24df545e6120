"""Starts the jobs of `run_tool` from a process that has imported torch, which saves each of them seconds.

They are still processes of their own. The tests of jobs and queues, and every recipe, start theirs as users do.
"""

import multiprocessing
import os
from multiprocessing.connection import Connection

from subtools.cli.main import main
from subtools.jobs.forking import Fork

CONTEXT = multiprocessing.get_context("forkserver")
PRELOADED = ["torch", "tests.warm_jobs", "subtools.cli.recipes", "subtools.tasks.speaker.model.extraction"]
CONTEXT.set_forkserver_preload(PRELOADED)


class WarmFork(Fork):
    def __init__(self, call, output, environment):
        with Connection(os.dup(output)) as log:  # as a connection, a descriptor can be sent to another process
            self._process = CONTEXT.Process(target=run, args=([*map(str, call.args)], log, environment))
            self._process.start()
        self.pid = self._process.pid


def run(arguments, log, environment):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for number in (1, 2):
        os.dup2(log.fileno(), number)
    raise SystemExit(main(["run-job", *arguments]))
