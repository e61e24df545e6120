"""Tools for getting started with an installation."""

import importlib.metadata
import json
import platform
import shlex
import shutil
import sys
from pathlib import Path

from subtools import __version__
from subtools.cli.parsing import Parser
from subtools.files.atomic import new_directory, write_text
from subtools.system.installation import DISTRIBUTIONS, EXTRAS, absent, bundled, horovod_command, install_command
from subtools.system.processes import core_count

_PATH_SH = """\
# shellcheck shell=bash
# `. ./path.sh` puts the tools on PATH: those of the active environment, or else of the one that made this recipe.
command -v subtools >/dev/null || export PATH={folder}:$PATH
command -v subtools >/dev/null || {{ echo "path.sh: activate an environment that has subtools" >&2 && false; }}
"""


def new_recipe(argv: list[str]) -> None:
    """Make a recipe of your own, which runs wherever subtools is installed: `cd DIR && bash run.sh`.

    Example:
      subtools new-recipe --from librispeech mine
    """
    parser = Parser(new_recipe)
    parser.positional("dir", "the folder to make")
    names = sorted(path.parent.name for path in bundled("egs").glob("*/run.sh"))
    parser.option("--from", "the recipe to start from", default="quickstart", choices=names, dest="source")
    args = parser.parse(argv)
    recipe = bundled("egs") / args.source
    helpers = ["options.sh", "recipe.sh"]
    if "speaker.sh" in (recipe / "run.sh").read_text():
        helpers.append("speaker.sh")
    with new_directory(args.dir) as target:
        files = {path.relative_to(recipe): path for part in ("*.sh", "conf/*", "local/*") for path in recipe.glob(part)}
        files |= {Path("utils", name): bundled("utils") / name for name in helpers}
        for name, path in files.items():
            write_text(target / name, path.read_text().replace("/../../utils/", "/utils/"))
        for path in bundled("conf").glob("*.conf"):  # to be edited here
            if not (target / "conf" / path.name).exists():
                shutil.copyfile(path, target / "conf" / path.name)
        (target / "run.sh").chmod(0o755)
        write_text(target / "path.sh", _PATH_SH.format(folder=shlex.quote(str(_scripts()))))
        write_text(target / ".gitignore", "/data/\n/exp/\n/downloads/\n")
    print(f"cd {shlex.quote(str(args.dir))} && bash run.sh    # its settings are in conf/experiment.yaml")


def _scripts() -> Path:
    """The folder of the `subtools` command; with `pip install --user`, it is not that of Python."""
    command = Path(sys.argv[0]).absolute()
    return command.parent if command.name == "subtools" else Path(sys.executable).parent


def doctor(argv: list[str]) -> int:
    """Report the devices, codecs, extras and schedulers that are here. It fails only if something required is broken.

    Example:
      subtools doctor
    """
    parser = Parser(doctor)
    parser.json_option()
    args = parser.parse(argv)
    report = {"subtools": {"version": __version__, "python": f"{platform.python_version()} ({sys.executable})"}}
    probes = {"devices": _devices, "codecs": _codecs, "extras": _extras, "schedulers": _schedulers}
    for name, probe in probes.items():
        try:
            report[name] = probe()
        except Exception as error:  # a broken installation fails in many ways, and this is the tool to say how
            report[name] = {"broken": f"{type(error).__name__}: {error}"}
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        for name, facts in report.items():
            print(name, *(f"  {key:<15} {value}" for key, value in facts.items()), sep="\n")
    return int(any("broken" in facts for facts in report.values()))


def _devices() -> dict[str, str]:
    import torch

    from subtools.nnet.devices import driver_fault

    facts = {"torch": str(torch.__version__), "cpu": f"{core_count()} cores, {torch.backends.cpu.get_cpu_capability()}"}
    usable = torch.cuda.device_count() if torch.cuda.is_available() else 0  # it also counts those behind an old driver
    for index in range(usable):
        gpu = torch.cuda.get_device_properties(index)
        facts[f"cuda:{index}"] = f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB"
    if not torch.version.cuda and not usable:
        facts["cuda"] = "none; this torch is built for the CPU alone"
    elif not usable:
        facts["cuda"] = driver_fault() or "no GPU is visible"
    backends = ("gloo", "nccl") if torch.distributed.is_available() else ()
    found = [name for name in backends if torch.distributed.is_backend_available(name)]
    return facts | {"ddp": ", ".join(found) or "not available"}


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
