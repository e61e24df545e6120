"""A private Slurm and a private Grid Engine, each in a network namespace of its own that has only loopback.

So their ports clash with nothing, and nothing outside can reach them. Both need root.
"""

import os
import re
import secrets
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import wait_until, write_lines

ARRAY_LIMIT = 4


class Host:
    """A network namespace, with the environment for commands in it."""

    def __init__(self, name):
        self.name, self.env = name, {}

    def start(self, *command, **options):
        words = ["nsenter", f"--net=/run/netns/{self.name}", *map(str, command)]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        return subprocess.Popen(words, env=os.environ | self.env, **options)

    def run(self, *command, fails=False):
        with self.start(*command) as process:
            try:
                out, err = process.communicate(timeout=900)
            finally:
                process.terminate()
        assert fails is None or bool(process.returncode) == fails, out + err
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def daemon(self, *command):
        with tempfile.NamedTemporaryFile() as said:  # not a pipe, which the daemon would keep open
            assert self.start(*command, stdout=said, stderr=said).wait() == 0, Path(said.name).read_text()

    def pids(self):
        return [*map(int, subprocess.check_output(["ip", "netns", "pids", self.name]).split())]

    def kill_all(self):
        for pid in self.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@contextmanager
def host():
    made = Host(f"subtools-test-{secrets.token_hex(4)}")
    subprocess.run(["ip", "netns", "add", made.name], check=True)
    try:
        made.run("ip", "link", "set", "lo", "up")
        yield made
    finally:
        made.kill_all()
        subprocess.run(["ip", "netns", "delete", made.name], check=True)


@contextmanager
def slurm():
    """Two nodes, n1 and n2, on this one machine."""
    with tempfile.TemporaryDirectory(prefix="slurm", ignore_cleanup_errors=True) as name, host() as cluster:
        home = Path(name)
        home.chmod(0o755)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmUser": "root",
            "AuthInfo": f"socket={home}/munge,cred_expire=5",  # a requeued job waits for this long
            "StateSaveLocation": home / "state",
            "SlurmdSpoolDir": home / "spool.%n",
            "SlurmctldPidFile": home / "controller.pid",
            "SlurmdPidFile": home / "%n.pid",
            "SlurmctldLogFile": home / "controller.log",
            "SlurmdLogFile": home / "%n.log",
            "ProctrackType": "proctrack/linuxproc",
            "MailProg": "/bin/true",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SchedulerParameters": "batch_sched_delay=0,sched_interval=1,bf_interval=1",
            "SlurmdParameters": "config_overrides",
            "MaxArraySize": ARRAY_LIMIT + 1,
        }
        nodes = [
            f"NodeName=n{n} NodeHostname=localhost NodeAddr=127.0.0.1 Port={7000 + n} CPUs=4 RealMemory=8000"
            for n in (1, 2)
        ]
        lines = [
            *(f"{key}={value}" for key, value in settings.items()),
            *nodes,
            "PartitionName=all Nodes=ALL Default=YES",
        ]
        cluster.env["SLURM_CONF"] = str(write_lines(home / "slurm.conf", lines))
        # The daemons resolve names only where some address other than 127.0.0.1 is set.
        cluster.run("ip", "address", "add", "10.99.0.1/32", "dev", "lo")
        cluster.run("mungekey", "--create", f"--keyfile={home}/key")
        files = [f"--{kind}-file={home}/{kind}" for kind in ("key", "pid", "log", "seed")]
        cluster.daemon("munged", f"--socket={home}/munge", *files)
        cluster.daemon("slurmctld")
        for node in ("n1", "n2"):
            cluster.daemon("slurmd", "-N", node)
        wait_until(
            lambda: cluster.run("sinfo", "--noheader", "--format=%t %D", fails=None).stdout.split() == ["idle", "2"]
        )
        yield cluster


def _changed(text, **values):
    for name, value in values.items():
        text = re.sub(rf"(?m)^{name}\s(.*\\\n)*.*$", f"{name} {value}", text)
    return text


@contextmanager
def grid_engine():
    with tempfile.TemporaryDirectory(prefix="sge", ignore_cleanup_errors=True) as name, host() as cluster:
        home, programs, defaults = Path(name), Path("/usr/lib/gridengine"), Path("/usr/share/gridengine")
        cluster.env = {"SGE_ROOT": name, "SGE_CELL": "default", "SGE_QMASTER_PORT": "6444", "SGE_EXECD_PORT": "6445"}
        common, spool = home / "default/common", home / "spool"
        for folder in (common, spool / "spooldb", spool / "execd", spool / "qmaster/job_scripts"):
            folder.mkdir(parents=True)
        for link in ("bin", "lib", "util", "utilbin"):
            (home / link).symlink_to(Path("/var/lib/gridengine", link))

        def shipped(file, **values):
            return _changed((defaults / file).read_text().replace("/var/spool/gridengine", str(spool)), **values)

        (common / "bootstrap").write_text(shipped("default-bootstrap", admin_user="none"))
        write_lines(common / "act_qmaster", ["localhost"])
        write_lines(common / "host_aliases", [f"localhost {socket.gethostname()}"])
        values = {
            "min_uid": 0,
            "min_gid": 0,
            "mailer": "/bin/true",
            "load_report_time": "0:0:2",
            "max_aj_tasks": ARRAY_LIMIT,
        }
        (home / "global").write_text(shipped("default-configuration", **values))
        cluster.run(programs / "spoolinit", "berkeleydb", "libspoolb", spool / "spooldb", "init")
        resources = defaults / "util/resources"
        for kind, source in (
            ("configuration", home / "global"),
            ("complexes", resources / "centry"),
            ("usersets", resources / "usersets"),
            ("managers", "root"),
        ):
            cluster.run(programs / "spooldefaults", kind, source)
        cluster.daemon(programs / "sge_qmaster")
        wait_until(lambda: cluster.run("qconf", "-sh", fails=None).returncode == 0)
        cluster.run("qconf", "-as", "localhost")

        def configure(show, change, **values):
            (home / "change").write_text(_changed(cluster.run("qconf", show).stdout, **values))
            cluster.run("qconf", change, home / "change")

        configure("-ssconf", "-Msconf", schedule_interval="0:0:1", flush_submit_sec=1, flush_finish_sec=1)
        configure("-sq", "-Aq", qname="all.q", hostlist="localhost", slots=4, load_thresholds="NONE", pe_list="NONE")
        cluster.daemon(programs / "sge_execd")
        yield cluster
