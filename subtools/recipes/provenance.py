"""What a run's results depend on besides its command and its data: the code, the packages and the machine."""

import importlib.metadata
import json
import os
import platform
import re
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from subtools.system import installation
from subtools.system.processes import core_count

# The only variables that are recorded, as any other may hold a secret.
VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "SUBTOOLS_ALLOW_PIPES", "NVIDIA_TF32_OVERRIDE")


def variables() -> dict[str, str]:
    return {name: os.environ[name] for name in VARIABLES if name in os.environ}


def circumstances() -> dict[str, Any]:
    """The facts that a repetition cannot bring back, but can compare."""
    return {"machine": _machine(), **_software()}


@cache
def _software() -> dict[str, Any]:
    """Our version and commit, and the versions of Python and of every installed package."""
    packages: dict[str, str] = {}
    for package in importlib.metadata.distributions():
        # Only the head: parsing each package's whole description would take ten times as long.
        head = dict(re.findall(r"(?m)^(Name|Version): (.*)", (package.read_text("METADATA") or "")[:1000])[:2])
        if len(head) == 2:
            packages.setdefault(head["Name"].lower(), head["Version"])  # the first on the path is the one in use
    return {
        "subtools": installation.__version__,
        "commit": _checkout_commit() or _installed_commit(),
        "python": platform.python_version(),
        "packages": dict(sorted(packages.items())),
    }


def head_commit(folder: Path) -> str | None:
    """The commit of the git checkout that holds `folder`.

    It does not ask for edits: `git status` runs programs that the checkout names, and that may be a stranger's.
    """
    return _output("git", "-C", str(folder), "rev-parse", "--verify", "HEAD") or None


def _checkout_commit() -> str | None:
    """The commit of the checkout that subtools runs from, with -dirty if its tracked files have been edited."""
    file = Path(installation.__file__)
    git, commit = ["git", "--no-optional-locks", "-C", str(file.parent)], head_commit(file.parent)
    if not commit or not _output(*git, "ls-files", "--", file.name):  # as in a .venv inside someone's checkout
        return None
    return f"{commit}-dirty" if _output(*git, "status", "--porcelain", "--untracked-files=no") else commit


def _installed_commit() -> str | None:
    """What pip noted of `pip install git+URL`."""
    with suppress(importlib.metadata.PackageNotFoundError):
        origin = json.loads(importlib.metadata.distribution("subtools").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None


def _machine() -> dict[str, Any]:
    cpu = None
    with suppress(OSError):
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "system": platform.platform(),
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": core_count(),
        "gpus": _output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader").splitlines(),
    }


def _output(*command: str) -> str:
    """What a program prints. Nothing if it fails or is not installed."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
