"""What `subtools doctor` reports: the codecs, optional packages and schedulers that are installed."""

import importlib.metadata
import platform
import shutil
import sys
from collections.abc import Callable

from subtools.system.installation import (
    DISTRIBUTIONS,
    EXTRAS,
    __version__,
    absent,
    horovod_command,
    install_command,
)


def examine(devices: Callable[[], dict[str, str]]) -> dict[str, dict[str, str]]:
    """Facts under headings. A heading whose probe failed has the one fact `broken`. `devices` is torch's probe."""
    report = {"subtools": {"version": __version__, "python": f"{platform.python_version()} ({sys.executable})"}}
    for name, probe in {"devices": devices, "codecs": _codecs, "extras": _extras, "schedulers": _schedulers}.items():
        try:
            report[name] = probe()
        except Exception as error:  # a broken installation fails in many ways, and this is the tool to say how
            report[name] = {"broken": f"{type(error).__name__}: {error}"}
    return report


def _codecs() -> dict[str, str]:
    import av
    import soundfile

    formats = [name.lower() for name in ("WAV", "FLAC", "OGG", "NIST", "AIFF") if name in soundfile.available_formats()]
    decoders = [name for name in ("aac", "alac", "mp3", "opus", "amrnb", "wmav2") if name in av.codecs_available]
    return {
        "libsndfile": f"{soundfile.__libsndfile_version__}: {', '.join(formats)}",
        "PyAV": f"{av.__version__}: {', '.join(decoders)}",
        "sph2pipe": shutil.which("sph2pipe") or "not on PATH; only shorten-coded SPHERE needs it",
    }


def _extras() -> dict[str, str]:
    facts = {}
    for name, packages in (EXTRAS | {"horovod": ("horovod",)}).items():
        if missing := absent(packages):
            facts[name] = f"not installed: {horovod_command() if name == 'horovod' else install_command(missing)}"
        else:
            facts[name] = ", ".join(
                f"{package} {_version(DISTRIBUTIONS.get(package, package))}" for package in packages
            )
    return facts


def _version(package: str) -> str:
    # onnxruntime also comes under other names, such as onnxruntime-gpu.
    return next((found.version for found in importlib.metadata.distributions(name=package)), "of another build")


def _schedulers() -> dict[str, str]:
    commands = {"slurm": ("sbatch", "squeue", "scancel"), "sge": ("qsub", "qstat", "qdel")}
    facts = {}
    for name, needed in commands.items():
        missing = [command for command in needed if not shutil.which(command)]
        facts[name] = f"{missing[0]} is not on PATH" if missing else str(shutil.which(needed[0]))
    return facts
