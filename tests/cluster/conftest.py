import os
import shutil
import subprocess

import pytest

from tests.cluster import daemons
from tests.support import missing


def require(*programs):
    if absent := [program for program in ("ip", "nsenter", "unshare", *programs) if not shutil.which(program)]:
        missing(f"{absent[0]} is not installed")
    if os.geteuid() or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        missing("private schedulers and network namespaces need root")


@pytest.fixture(scope="session")
def slurm():
    require("slurmctld", "slurmd", "munged", "sbatch")
    with daemons.slurm() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def sge():
    require("qsub", "/usr/lib/gridengine/sge_qmaster", "/usr/lib/gridengine/sge_execd")
    with daemons.grid_engine() as cluster:
        yield cluster


@pytest.fixture
def two_hosts():
    """At 10.98.0.1 and 10.98.0.2, joined by a cable whose ends are called wire."""
    require()
    with daemons.host() as first, daemons.host() as second:
        first.run("ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", second.name)
        for number, host in enumerate((first, second), 1):
            host.run("ip", "address", "add", f"10.98.0.{number}/24", "dev", "wire")
            host.run("ip", "link", "set", "wire", "up")
            host.env["GLOO_SOCKET_IFNAME"] = "wire"
        yield first, second
